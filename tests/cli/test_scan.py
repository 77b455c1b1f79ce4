import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamdiv import Detector, UserError
from streamdiv.cli.main import build_app
from streamdiv.simulation import Fault, Scenario, Simulation

FILES = {"alerts.jsonl", "scores.parquet", "report.html", "incidents.csv", "ranking.csv", "learned"}


def run_scan(*arguments):
    return CliRunner().invoke(build_app(), ["scan", *map(str, arguments)], catch_exceptions=False)


def build_dataframe(readings):
    sensors = pd.DataFrame(readings.sensors).iloc[readings.sensor]
    return pd.DataFrame(
        {
            "time": pd.to_datetime(readings.time, unit="us", utc=True),
            "sensor": sensors["name"].to_numpy(),
            "group": sensors["group"].to_numpy(),
            "temperature (°C)": readings.values[:, 0].round(2),
        }
    )


def read_csv_rows(path, delimiter=","):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines(), delimiter=delimiter))


@pytest.fixture(scope="module")
def table():
    """One day of six groups, with a two-hour offset fault in group 4."""
    fault = Fault(kind="offset", groups=[4], start="16h", length="2h", size=15)
    return build_dataframe(
        Simulation(Scenario(groups=6, sensors_per_group=3, period="1m", length="1d", faults=[fault])).readings()
    )


@pytest.fixture(scope="module")
def scan_result(table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("scan")
    table.to_parquet(directory / "day.parquet")
    return run_scan(directory / "day.parquet", "--window", "30m", "--out", directory / "out"), directory / "out"


def test_scan_prints_the_input_summary_and_incidents(scan_result):
    result, _ = scan_result
    assert "18: group-1-1" in result.stderr
    assert "25,920 readings from 18 sensors in 6 groups, window 30m" in result.stdout
    assert "group-4: temperature" in result.stdout


def test_scan_output_files_are_consistent(scan_result):
    _, output_directory = scan_result
    assert {path.name for path in output_directory.iterdir()} == FILES
    first = next(
        alert for alert in map(json.loads, (output_directory / "alerts.jsonl").open()) if "group-4" in alert["groups"]
    )
    assert (first["schema"], first["status"], first["features"][0]["unit"]) == (1, "firing", "°C")
    scores = pd.read_parquet(output_directory / "scores.parquet")
    assert str(scores["time"].dt.tz) == "UTC"
    assert scores["time"].is_monotonic_increasing
    assert scores["score"].head(6).isna().all()
    assert scores.loc[scores["score"].idxmax(), "group"] == "group-4"
    (row,) = (row for row in read_csv_rows(output_directory / "incidents.csv") if row["id"] == first["id"])
    assert (row["change"], row["outcome"], row["started"][:10]) == ("higher", "recovered", "2026-03-02")
    alerted = [
        row["group"] for row in read_csv_rows(output_directory / "ranking.csv") if float(row["hours_alerted"]) > 1
    ]
    assert alerted == ["group-4"] * 3


def test_scan_writes_a_warm_start_snapshot(scan_result):
    (snapshot,) = (scan_result[1] / "learned").iterdir()
    assert len(Detector.warm_start(snapshot.read_bytes()).sensors) == 18


def test_scan_output_is_independent_of_input_format_and_row_order(table, scan_result, tmp_path):
    options = {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d.%m.%Y %H:%M", "index": False}
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "day.csv", **options)
    run_scan(tmp_path / "day.csv", "--window", "30m", "--out", tmp_path)
    for name in "alerts.jsonl", "scores.parquet":
        assert (tmp_path / name).read_bytes() == (scan_result[1] / name).read_bytes()
    assert "," in read_csv_rows(tmp_path / "incidents.csv", ";")[0]["score"]


def test_scan_escapes_special_characters_in_site_group_and_sensor_names(table, tmp_path):
    table.replace({"group-4": "=cmd|x\x1b[2J", "group-4-1": "@SUM(A1)"}).to_parquet(tmp_path / "day.parquet")
    other = table.assign(sensor="b-" + table["sensor"], group="b-" + table["group"], site="../b")
    other.to_parquet(tmp_path / "other.parquet")
    result = run_scan(
        tmp_path / "day.parquet", tmp_path / "other.parquet", "--window", "30m", "--out", tmp_path / "out"
    )
    assert "Site ../b: 25,920 readings" in result.stdout
    assert "\x1b" not in result.output
    assert len(list((tmp_path / "out" / "learned").iterdir())) == 2
    assert set(pd.read_parquet(tmp_path / "out" / "scores.parquet")["site"]) == {"../b", "default"}
    cells = [
        cell
        for name in ("incidents.csv", "ranking.csv")
        for row in read_csv_rows(tmp_path / "out" / name)
        for cell in row.values()
    ]
    assert "'@SUM(A1)" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


def test_scan_ranks_a_sensor_with_a_standing_difference_first(tmp_path):
    readings = Simulation(Scenario(groups=6, sensors_per_group=3, period="1m", length="1d")).readings()
    attenuated = replace(readings, values=readings.values * np.where(readings.sensor == 7, 0.7, 1)[:, None])
    build_dataframe(attenuated).to_parquet(tmp_path / "day.parquet")
    result = run_scan(tmp_path / "day.parquet", "--out", tmp_path)
    worst = read_csv_rows(tmp_path / "ranking.csv")[0]
    assert (worst["sensor"], worst["finding"]) == ("group-3-2", "unlike its peers from the start")
    assert float(worst["standing_difference"]) < -4
    assert "group-3-2: temperature -" in result.stdout


@pytest.mark.parametrize("row_count", [0, 1, 200])
def test_scan_of_a_short_recording_writes_all_files_without_scores(table, tmp_path, row_count):
    table.head(row_count).to_csv(tmp_path / "short.csv", index=False)
    result = run_scan(tmp_path / "short.csv", "--out", tmp_path / "out")
    assert "Nothing was scored" in result.stdout
    assert {path.name for path in (tmp_path / "out").iterdir()} == FILES
    assert pd.read_parquet(tmp_path / "out" / "scores.parquet")["score"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sensors", "sensors.csv"], "no name in the sensors table"),
        (["--out", "sensors.csv"], "cannot write sensors.csv"),
        (["--date-order", "first"], "must be 'dmy'"),
        (["--column", "room"], "is not ROLE=NAME"),
    ],
)
def test_invalid_option_raises_user_error(table, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    table.head(50).to_csv("short.csv", index=False)
    (tmp_path / "sensors.csv").write_text("sensor,group\nnobody,a\n")
    with pytest.raises(UserError, match=message):
        run_scan("short.csv", *options)
