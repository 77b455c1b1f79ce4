"""Settings by pattern, the spelling of names, and the limit on feature names."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from streamdiv import Detector, Readings, Sensor
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.scan import adapt_settings
from tests.detection.scenarios import MINUTE, START, run_detector, simulate_network

KEYS = "*", "ENERGY.*", "ENERGY.Power*", "energy.power", "power [kW]", "t?", "Température"
SETTINGS = DetectionSettings(features={key: {"unit": key} for key in KEYS})


@pytest.mark.parametrize(
    ("name", "expected_key"),
    [
        ("ENERGY.Voltage", "ENERGY.*"),
        ("ENERGY.Power2", "ENERGY.Power*"),
        ("ENERGY.Power", "energy.power"),
        ("Power [kW]", "power [kW]"),
        ("power k", "*"),
        ("T1", "t?"),
        ("tempe\u0301rature", "Température"),
    ],
)
def test_most_specific_key_applies(name, expected_key):
    assert SETTINGS.get_feature_settings(name).unit == expected_key


def test_pattern_configures_the_detector_and_unmatched_keys_are_reported():
    rows = [(START + i * MINUTE, "plug", {"ENERGY.Power": 5000.0 if i > 20 else 50.0 + i % 3}) for i in range(40)]
    features = {"ENERGY.*": {"valid_range": (0, 3600)}, "temprature": {}, "POWER.*": {}}
    assert Detector(features=features).get_status().unmatched_settings == []
    run = run_detector(Readings.from_rows(rows), features=features)
    assert run.alerts[0].sensors == ["plug"]
    assert run.detector.get_status().unmatched_settings == ["features.POWER.*", "features.temprature"]


def test_settings_of_a_scan_keep_patterns_beside_units_and_only_unmatched_keys():
    settings = DetectionSettings(features={"ENERGY.*": {"min_change": 2}, "temprature": {}})
    recording = SimpleNamespace(features=("ENERGY.Power", "level"), units={"ENERGY.Power": "W"})
    features = adapt_settings(settings, recording).features
    assert features.keys() == {"ENERGY.Power", "temprature"}
    assert (features["ENERGY.Power"].unit, features["ENERGY.Power"].min_change) == ("W", 2)


def test_letter_case_and_unicode_form_change_no_score():
    readings = simulate_network(features=3, length="12h")

    def compute_scores(prefixes):
        def rename(name):
            return prefixes[int(name[-1]) % 2] + name

        sensors = tuple(each._replace(name=rename(each.name), group=rename(each.group)) for each in readings.sensors)
        features = tuple(rename(f"f{i}") for i in range(3))
        return run_detector(replace(readings, sensors=sensors, features=features)).get_scores()

    expected = compute_scores(["é", "é"])
    assert np.isfinite(expected).any()
    np.testing.assert_array_equal(compute_scores(["é", "E\u0301"]), expected)


def test_names_that_differ_only_by_case_are_not_duplicates():
    rows = [(START, Sensor(name, "hall"), {feature: 1.0}) for name in "aA" for feature in "tT"]
    assert run_detector(Readings.from_rows(rows)).detector.counts.accepted == 4


def create_rows(minutes, **values):
    return [(START + minute * MINUTE, "real", {"level": float(minute % 5), **values}) for minute in minutes]


@pytest.mark.parametrize("batch_size", [1, 1000])
@pytest.mark.parametrize("delay", [0, 30])
def test_stray_keys_make_room_for_a_real_feature(delay, batch_size):
    stray_row = START + 60 * MINUTE, "stray", {f"key-{i}": 1.0 for i in range(999)}
    rows = [*create_rows(range(60)), stray_row, *create_rows(range(60, 60 + delay))]
    rows += create_rows(range(60 + delay, 120), humidity=40.0)
    detector, evicted = Detector(window="1h"), []
    for start in range(0, len(rows), batch_size):
        evicted += detector.update(Readings.from_rows(rows[start : start + batch_size])).evicted_features
    assert sorted(evicted) == sorted(stray_row[2])
    assert detector.counts.shed == 0
    assert [totals.feature for totals in detector.list_series_totals()] == ["level", "humidity"]


def test_strays_that_came_one_by_one_are_evicted_after_a_window_however_the_input_is_batched():
    rows = create_rows([-1]) + [row for i in range(9) for row in create_rows([i], **{f"key-{i}": 1.0})]
    readings = Readings.from_rows(rows + create_rows(range(9, 120), humidity=40.0))
    whole = run_detector(readings, max_features=10)
    split = run_detector(*(readings[i : i + 1] for i in range(len(readings))), max_features=10)
    assert "humidity" in whole.detector.get_status().features
    assert 50 <= whole.detector.counts.shed <= 60
    assert split.detector.get_status() == whole.detector.get_status()


def test_recurring_features_past_the_limit_are_named_and_evict_nothing():
    rows = [(START + minute * MINUTE, name, {name: 1.0}) for minute in range(200) for name in "abc"]
    output = Detector(window="1h", max_features=2).update(Readings.from_rows(rows))
    assert (output.shed_features, output.evicted_features) == (["c"], [])
