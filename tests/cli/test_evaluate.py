import json

import pandas as pd
import pytest

from streamdiv.cli.commands.evaluate import command as evaluate
from streamdiv.core.errors import UserError
from streamdiv.offline.simulation_files import write_simulation
from streamdiv.simulation import Fault, Scenario, Simulation

FAULT = Fault(kind="offset", groups=[2], start="12h", length="3h", size=25)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    simulation = Simulation(Scenario(groups=10, sensors_per_group=2, length="2d", faults=[FAULT]))
    return write_simulation(simulation, tmp_path_factory.mktemp("evaluate") / "network.parquet")


def test_faults_are_reported_by_kind_and_size(files, capsys):
    evaluate([files.readings], sensors=files.sensors, window="30m", trial_count=2, kinds=["offset", "dropout"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[2].split()[:3] == ["default", "10", "30m"]
    (offset,), (dropout,) = ([line for line in lines if f" {kind} " in line] for kind in ("offset", "dropout"))
    assert offset.startswith("temperature")
    assert offset.endswith(": 2/2")
    assert dropout.split()[:3] == ["all", "dropout", "caught"]


@pytest.mark.parametrize("options", [{"whole_site": True}, {"from_start": True}, {"every": "6h"}])
def test_sensor_failures_are_tried_with_each_pattern(files, capsys, options):
    kinds = ["outage", "flipping"]
    evaluate([files.readings], sensors=files.sensors, window="30m", trial_count=1, kinds=kinds, as_json=True, **options)
    results = json.loads(capsys.readouterr().out)["faults"]
    assert [(result["kind"], result["tried"]) for result in results] == [("outage", 1), ("flipping", 1)]


def test_label_column_matches_label_table_and_is_hidden_from_the_detector(files, tmp_path, capsys):
    frame = pd.read_parquet(files.readings)
    is_faulty = frame["time"].between("2026-03-02T12:00Z", "2026-03-02T15:00Z", inclusive="left")
    frame.assign(Broken=is_faulty & (frame["group"] == "group-02")).to_csv(tmp_path / "labeled.csv", index=False)
    results = []
    for file, labels in (files.readings, str(files.truth)), (tmp_path / "labeled.csv", "broken"):
        evaluate([file], sensors=files.sensors, window="30m", labels=labels, as_json=True)
        results.append(json.loads(capsys.readouterr().out))
    by_table, by_column = results
    assert by_table["as_is"] == by_column["as_is"]
    assert by_table["labels"]["by_reading"] == by_column["labels"]["by_reading"]
    assert by_table["labels"]["by_reading"]["recall"] > 0.9
    assert [event["sensors_named"] for event in by_table["labels"]["events"]] == [True]
    assert by_table["faults"] == []


def test_recording_too_short_to_score_is_reported(files, capsys):
    evaluate([files.readings], window="1d", labels=str(files.truth), trial_count=3)
    output = capsys.readouterr().out
    assert "Nothing was scored" in output
    assert "No fault could be injected" in output
    assert "Events excluded" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": ["melt"]}, "unknown fault kind 'melt'; expected one of offset"),
        ({"features": ["co2"]}, "no feature 'co2'; it has temperature"),
        ({"length": "0s"}, "greater than 0s"),
        ({"one_sensor": True, "whole_site": True}, "both one sensor and the whole site"),
        ({"every": "1h", "window": "30m"}, "must be greater than the fault length"),
        ({"labels": "label"}, "no column 'label'"),
        ({"labels": "absent.csv"}, "cannot read absent.csv"),
    ],
)
def test_invalid_option_raises_user_error(files, options, message):
    with pytest.raises(UserError, match=message):
        evaluate([files.readings], **options)
