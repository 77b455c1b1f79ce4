"""A scheduled, repeating mute of one feature, through a running daemon to each kind of sink."""

import json
import time
from typing import get_args

from streamdiv.core.times import DAY, HOUR, SECOND, to_datetime
from streamdiv.daemon.mute_request import MuteRequest
from streamdiv.daemon.service import Daemon
from streamdiv.sinks.settings import AnySinkSettings
from streamdiv.store import incidents, mutes
from tests.daemon.helpers import build_config, wait_for_status
from tests.sinks.helpers import make_alert, read_retained_messages, run_http_server


async def test_scheduled_feature_mute_applies_to_each_kind_of_sink(mosquitto, tmp_path, monkeypatch):
    now = start_time = time.time_ns() // 1000
    monkeypatch.setattr("streamdiv.daemon.async_store.get_wall_time", lambda: now)
    ids = ["beforemute", "duringmute", "otherfeature", "betweenmutes", "duringrepeat"]
    with run_http_server() as server:
        sinks = {
            "mqtt": {},
            "homeassistant": {},
            "webhook": {"url": f"{server.url}/webhook"},
            "alertmanager": {"url": f"{server.url}/alertmanager"},
            "apprise": {"url": f"{server.url}/apprise".replace("http:", "json:")},
        }
        config = build_config(tmp_path, mosquitto.url, sinks=sinks, features={"humidity": {}})
        assert len(config.delivery.get_active_sinks()) == len(get_args(get_args(AnySinkSettings)[0]))

        async def raise_alert(incident_id, **fields):
            alert = make_alert(incident_id, groups=[incident_id], **fields)
            await daemon._store.run_write(lambda t: incidents.record_alert(t, alert, None, mutes.list_active(t, now)))
            daemon._dispatcher.wake_workers()

        async def check_delivered(expected_ids):
            await wait_for_status(
                daemon,
                lambda status: (
                    status.mutes[0].until > to_datetime(now) and not any(sink.pending for sink in status.sinks)
                ),
            )
            await daemon._dispatcher.drain(timeout=60)
            texts = {"jsonl": (tmp_path / "alerts.jsonl").read_text()}
            for name, topic in ("mqtt", "streamdiv/open/#"), ("homeassistant", "streamdiv/homeassistant/#"):
                texts[name] = json.dumps(await read_retained_messages(mosquitto.url, topic))
            for name in "webhook", "alertmanager", "apprise":
                texts[name] = json.dumps([request.json for request in server.requests if name in request.path])
            delivered = {name: [each for each in ids if each in text] for name, text in texts.items()}
            assert delivered == dict.fromkeys(texts, expected_ids)

        async with Daemon(config) as daemon:
            request = {"duration": "2h", "from": to_datetime(now + HOUR), "every": "1d", "feature": "humidity"}
            await daemon.add_mute(MuteRequest.model_validate(request))
            await raise_alert("beforemute")
            now = start_time + HOUR
            await raise_alert("duringmute")
            await raise_alert(
                "otherfeature", features=[{"name": "ph", "change": "lower", "observed": 1, "expected": 7}]
            )
            await check_delivered(["beforemute", "otherfeature"])
            now = start_time + 3 * HOUR
            await check_delivered(ids[:3])
            await raise_alert("betweenmutes")
            now = start_time + DAY + HOUR + SECOND
            await raise_alert("duringrepeat")
            await check_delivered(ids[:4])
            await daemon.remove_mute((await daemon.get_status()).mutes[0].id)
            await daemon.add_mute(MuteRequest.model_validate(request | {"from": to_datetime(now + HOUR)}))
            await check_delivered(ids)
