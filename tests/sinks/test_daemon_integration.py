import asyncio
import json

from streamdiv.config import Config
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.connection import connect
from tests.sinks.helpers import read_retained_messages, run_http_server, wait_until


async def test_alert_reaches_each_sink_and_is_not_ingested_as_a_reading(mosquitto, tmp_path):
    with run_http_server() as server:
        config = Config.from_keys(
            broker=mosquitto.url,
            topic="{sensor...}",
            window="4m",
            state=tmp_path / "state",
            features={"level": {"valid_range": (0, 10)}},
            dashboard_url="http://gateway.example",
            sinks={
                "mqtt": {"prefix": "plant", "scores": True},
                "homeassistant": {"prefix": "home"},
                "webhook": {"url": server.url},
            },
        )
        async with asyncio.timeout(600), Daemon(config) as daemon, connect(config.messages) as sensor:

            async def publish_readings(minutes):
                for minute in minutes:
                    await sensor.publish_checked("tank", json.dumps({"time": 1_700_000_000 + 60 * minute, "level": 99}))
                while True:
                    status = await daemon.get_status()
                    is_drained = not status.journal.lag_seconds and all(
                        sink.delivered and not sink.pending for sink in status.sinks
                    )
                    if status.readings.accepted > minutes[-1] and is_drained:
                        return status
                    await asyncio.sleep(0.05)

            await publish_readings(range(20))
            status = await publish_readings([20])  # the broker delivers it after the sinks' own messages
            alert = (await wait_until(lambda: server.requests))[0].json
            assert alert["url"] == f"http://gateway.example/#/incident/{alert['id']}"
            assert f"plant/open/default/{alert['id']}" in await read_retained_messages(mosquitto.url, "plant/#")
            assert status.messages > 21
            assert (status.readings.accepted, status.readings.invalid) == (21, 0)
            assert [sensor.name for sensor in await daemon.list_sensors("default")] == ["tank"]
