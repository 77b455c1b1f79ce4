import asyncio
import csv

import pytest

from streamdiv import read
from streamdiv.cli.commands.replay import command as replay
from streamdiv.core.errors import UserError
from streamdiv.core.times import to_datetime
from streamdiv.daemon.service import Daemon
from streamdiv.detection.settings import DetectionSettings
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.offline.scan import scan
from tests.daemon import helpers


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("with_table", [False, True])
async def test_daemon_alerts_on_replayed_readings_equal_scan_alerts(with_table, mosquitto, tmp_path, capsys):
    readings = helpers.simulate_readings()
    names = [f"{sensor.name}/+#%41" for sensor in readings.sensors]
    cells = zip(readings.time, readings.sensor, readings.values[:, 0], strict=True)
    rows = [(to_datetime(time).isoformat(), names[index], value) for time, index, value in cells]
    file = write_rows(tmp_path / "readings.csv", [("time", "sensor", "wifi_load"), *rows])
    table_rows = [
        (name, f"{sensor.group}/a", sensor.x, sensor.y) for name, sensor in zip(names, readings.sensors, strict=True)
    ]
    table = write_rows(tmp_path / "sensors.csv", [("sensor", "group", "x", "y"), *table_rows]) if with_table else None
    with read(file) as recording:
        expected = helpers.select_anomalies(
            scan(recording, DetectionSettings(window=helpers.WINDOW), read_layout(table)).alerts
        )
    assert expected[-1].status == "resolved"

    async with Daemon(helpers.build_config(tmp_path, mosquitto.url)) as daemon:  # the daemon has no sensors table
        await asyncio.to_thread(replay, [file], broker=mosquitto.url, speed="max", sensors=table)
        await helpers.wait_for_status(daemon, lambda status: status.readings.accepted == len(rows))
        await helpers.wait_until(lambda: len(helpers.read_delivered_alerts(tmp_path)) >= len(expected))
    assert helpers.read_delivered_alerts(tmp_path) == expected
    assert f"Published {len(rows):,} readings" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": "fast"}, "--speed must be a positive number or max"),
        ({"speed": "0"}, "--speed"),
        ({"speed": "nan"}, "--speed"),
        ({"topic": "sensors/#"}, "needs one {sensor}"),
        ({}, "no broker is set"),
    ],
)
def test_replay_validates_options_before_reading_files(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        replay([tmp_path / "absent.csv"], **options)
