import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from streamdiv import read
from streamdiv.cli.commands.simulate import command as simulate
from streamdiv.core.errors import UserError
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.simulation import Simulation, load_scenario


def test_out_writes_the_files_and_prints_the_faults_within_the_length(tmp_path, capsys):
    simulate("demo", output_path=tmp_path / "a.csv", length="9h")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.sensors.csv", "a.truth.csv"]
    assert capsys.readouterr().out.splitlines()[1:] == [
        "2026-03-02 06:40:00  room-05, room-06, room-07: temperature offset of +3 °C for 2h"
    ]


def test_override_is_printed_with_its_values_and_probability(tmp_path, capsys):
    simulate("cold-storage", output_path=tmp_path / "a.parquet", length="1h")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "2026-03-02 00:00:00  aisle-1-1: temperature override with -127 in 30% of readings for 2d"
    ]


def test_start_now_with_healthy_uses_the_current_time_and_omits_faults(tmp_path, capsys):
    simulate("demo", output_path=tmp_path / "a.parquet", start="now", healthy=True)
    assert capsys.readouterr().out == "No faults.\n"
    with read(tmp_path / "a.parquet") as recording:
        assert abs(recording.start - datetime.now(UTC)) < timedelta(minutes=5)


async def test_broker_receives_every_reading_in_order(broker_url):
    expected = Simulation(load_scenario("demo", seed=3).copy_with_length("5m")).readings()
    async with connect(BrokerSettings(broker=broker_url)) as client, asyncio.timeout(60):
        await client.subscribe_checked(["sensors/#"])
        await asyncio.to_thread(simulate, "demo", broker=broker_url, seed=3, length="5m", speed="max")
        messages = [await anext(client.messages) for _ in range(len(expected))]
    sensors = [expected.sensors[index] for index in expected.sensor]
    assert [str(message.topic) for message in messages] == [
        f"sensors/{sensor.group}/{sensor.name}" for sensor in sensors
    ]
    assert [json.loads(message.payload)["humidity"] for message in messages] == expected.values[:, 1].tolist()


def test_broker_from_the_environment_is_not_a_destination(monkeypatch, broker_url):
    monkeypatch.setenv("STREAMDIV_BROKER", broker_url)
    with pytest.raises(UserError, match="--out FILE or --broker URL"):
        simulate("demo", length="1m", speed="max")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": "0"}, "--speed"),
        ({"length": "0s"}, "length must be from 1ms"),
        ({"start": "tomorrow"}, "start"),
        ({"start": "9999-12-31T00:00Z"}, "start"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_option_raises_user_error_and_writes_no_files(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        simulate(output_path=tmp_path / "a.csv", **options)
    assert not list(tmp_path.iterdir())
