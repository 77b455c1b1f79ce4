import pickle
import tempfile
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamdiv import Layout, Sensor, UserError, annotate_readings
from streamdiv.cli.main import build_app
from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline import annotation_spool
from streamdiv.offline.annotate import write_annotations
from streamdiv.offline.scan import scan
from streamdiv.simulation import Fault, Scenario, Simulation

YEAR = 365 * DAY
SETTINGS = DetectionSettings(window="20m")
COLUMNS = ["time", "sensor", "feature", "value", "expected", "lower", "upper", "flag", "check"]


@cache
def simulate_readings():
    faults = [
        Fault(kind="offset", groups=[2], start="6h", length="1h", size=6),
        Fault(kind="stuck", groups=[5], sensors=[1], start="8h", length="2h"),
    ]
    return Simulation(Scenario(groups=6, sensors_per_group=2, length="12h", faults=faults)).readings()


@cache
def annotate_simulation():
    table = pd.DataFrame(annotate_readings(simulate_readings(), SETTINGS))
    return table.assign(hour=(table["time"] - table["time"].min()) / pd.Timedelta("1h"))


def test_faults_are_flagged_from_their_onset_and_healthy_values_are_not():
    table = annotate_simulation()
    is_offset = (table["group"] == "group-2") & table["hour"].between(6, 7, inclusive="left")
    is_stuck = (table["sensor"] == "group-5-1") & table["hour"].between(8, 10, inclusive="left")
    assert (table["flag"][is_offset] >= 3).mean() > 0.95
    assert (table["flag"][is_stuck] >= 3).mean() > 0.9
    assert set(table["flag"][table["hour"] < 1]) == {2}
    healthy = table[~table["group"].isin(["group-2", "group-5"]) & (table["hour"] > 4)]
    assert (healthy["flag"] == 1).mean() > 0.99
    assert healthy["value"].between(healthy["lower"], healthy["upper"]).mean() > 0.95
    assert (table["check"].notna() == (table["flag"] == 4)).all()


def test_flags_are_backdated_to_the_onset_for_the_named_sensors_only():
    result = scan([simulate_readings()], SETTINGS, annotate=True)
    alert = next(alert for alert in result.alerts if alert.groups == ["group-5"])
    table = annotate_simulation()
    period = table[table["time"].dt.tz_localize("UTC").between(alert.started, alert.time)]
    assert period["time"].nunique() > 3
    assert ((period["flag"] >= 3) == period["sensor"].isin(alert.sensors)).all()


def test_dropped_values_have_a_row_with_flag_2():
    readings = simulate_readings()
    end = 5 * 60 * 12
    # The last rows are a duplicate, a late reading, an invalid value and an absent one.
    damaged = readings[np.array([*range(end), end - 1, 0, end, end + 1])]
    damaged.values[-3:, 0] = 77, np.inf, np.nan
    table = pd.DataFrame(annotate_readings(damaged, SETTINGS))
    assert len(table) == end + 3
    assert table["flag"][table["value"] == readings.values[end - 1, 0]].tolist() == [1, 2]
    dropped = table[(table["value"] == 77) | table["value"].isna()]
    assert dropped["flag"].tolist() == [2, 2]
    assert dropped["expected"].isna().all()


def test_file_equals_the_python_result_with_sites_aliases_and_small_chunks(tmp_path, monkeypatch):
    readings = simulate_readings()
    readings = replace(readings, sensors=tuple(Sensor(f"'{sensor.name}\"") for sensor in readings.sensors))
    sensors = [Sensor(f"s{n // 2}", f"g{n // 2}", f"site-{n % 2}") for n in range(12)]
    layout = Layout(
        [sensor._replace(name=f"s{n}") for n, sensor in enumerate(sensors)],
        {sensor.name: f"s{n}" for n, sensor in enumerate(readings.sensors)},
    )
    expected = pd.DataFrame(annotate_readings(readings, SETTINGS, layout))

    monkeypatch.setattr(annotation_spool, "_ROWS_PER_CHUNK", 1000)
    result = pickle.loads(pickle.dumps(scan([readings[:999], readings[999:]], SETTINGS, layout, annotate=True)))
    write_annotations(result, readings, layout, tmp_path / "annotated.parquet")
    table = pd.read_parquet(tmp_path / "annotated.parquet")
    assert (list(table)[: len(COLUMNS)], str(table["time"].dt.tz)) == (COLUMNS, "UTC")
    assert table.groupby(["site", "sensor"]).size().tolist() == [720] * 12
    assert table["expected"].notna().mean() > 0.7
    pd.testing.assert_frame_equal(table.assign(time=table["time"].dt.tz_localize(None)), expected, check_dtype=False)


def test_scan_command_writes_the_file_only_with_annotate(tmp_path):
    (tmp_path / "log.csv").write_text("time,sensor,heat\n2026-03-02 10:00,a,1.5\n2026-03-02 10:01,a,2.5\n")
    path = tmp_path / "annotated.parquet"

    def run_scan(*options):
        arguments = ["scan", str(tmp_path / "log.csv"), *options]
        return CliRunner().invoke(build_app(), arguments, catch_exceptions=False).output

    assert path.name in run_scan("--annotate", "--out", str(tmp_path))
    assert pd.read_parquet(path)[["value", "flag"]].to_numpy().tolist() == [[1.5, 2], [2.5, 2]]
    assert path.name not in run_scan("--out", str(tmp_path))
    assert not path.exists()
    with pytest.raises(UserError, match="--annotate needs --out"):
        run_scan("--annotate")


def test_temporary_file_is_deleted_and_a_write_failure_names_the_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    result = scan([simulate_readings()[:500]], SETTINGS, annotate=True)
    assert len(list(tmp_path.iterdir())) == 1
    del result
    assert list(tmp_path.iterdir()) == []

    tmp_path.rmdir()
    with pytest.raises(UserError, match="set TMPDIR"):
        scan([simulate_readings()[:500]], SETTINGS, annotate=True)


@pytest.mark.parametrize(("step", "end_hour"), [(-3 * HOUR - 7 * SECOND, 12), (YEAR, 12), (-YEAR, 5.1), (YEAR, 5.1)])
def test_values_and_flags_survive_a_clock_step(step, end_hour):
    """The site's clock is wrong from hour 5, an hour before the offset fault, until `end_hour`."""
    readings, expected = simulate_readings(), annotate_simulation()
    hours = (readings.time - readings.time[0]) / HOUR
    stepped = replace(readings, time=readings.time + step * ((hours >= 5) & (hours < end_hour)))
    table = pd.DataFrame(annotate_readings(stepped, SETTINGS))
    assert sorted(table["time"].astype("int64")) == sorted(stepped.time)
    assert len(table) == len(expected)

    table["row"] = pd.MultiIndex.from_arrays([stepped.time, stepped.values[:, 0]]).get_indexer(
        pd.MultiIndex.from_arrays([table["time"].astype("int64"), table["value"]])
    )
    assert sorted(table["row"]) == list(range(len(readings)))
    table["hour"] = hours[table["row"]]
    is_offset = (table["group"] == "group-2") & table["hour"].between(6, 7, inclusive="left")
    assert (table["flag"][is_offset] >= 3).mean() > 0.95
    is_fault_time = table["time"].between(*table["time"][is_offset].agg(["min", "max"]))  # also if it occurred twice
    assert (table["flag"][(table["hour"] < 5) & ~is_fault_time] < 3).all()
    assert (table["flag"][~table["group"].isin(["group-2", "group-5"]) & (table["hour"] > 6)] == 1).mean() > 0.99
