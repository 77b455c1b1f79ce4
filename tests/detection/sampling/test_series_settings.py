"""Settings by sensor and group, and the context role."""

import numpy as np
import pytest

from streamdiv import Detector, Layout, Sensor
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.state.topology import SERIES
from tests.detection.helpers import Site
from tests.detection.scenarios import DetectorRun, build_readings, create_hours, draw_noise, run_detector

CONTEXT = {"role": "context"}
HOURS = create_hours(24)
IS_FAULTY = (HOURS[:, 0] > 18) & (HOURS[:, 0] < 22)


def create_levels(sensor_count=8):
    return 20 + 3 * np.sin(HOURS) + 0.1 * draw_noise(HOURS, sensor_count)


def test_each_key_comes_from_the_most_specific_table_that_sets_it():
    settings = DetectionSettings(
        features={"temp*": {"unit": "°C", "min_change": 1, "direction": "higher"}},
        groups={"roof-*": {"role": "context", "min_change": 2, "features": {"temp*": {"min_change": 3}}}},
        sensors={"t?": {"min_change": 4}, "T1": {"role": "monitored", "features": {"temp*": {"min_change": 0}}}},
    )
    for each in settings, DetectionSettings.model_validate_json(settings.model_dump_json()):
        resolved = [
            each.get_series_settings(Sensor(name, group), feature)
            for name, group, feature in [
                ("a", "hall", "temperature"),
                ("a", "roof-1", "wind"),
                ("a", "roof-1", "temperature"),
                ("t2", "roof-1", "temperature"),
                ("t1", "roof-1", "temperature"),
            ]
        ]
        assert [series.min_change for series in resolved] == [1, 2, 3, 4, 0]
        assert [series.role for series in resolved] == ["monitored", "context", "context", "context", "monitored"]
        assert (resolved[-1].unit, resolved[-1].direction) == ("°C", "higher")


def test_tables_that_match_nothing_are_reported():
    sensors = {"s0?": {"features": {"lvel": {}, "level": {}}}, "roof": {}}
    run = run_detector(
        build_readings(HOURS[:9], level=create_levels()[:9]), sensors=sensors, groups={"G1": {}, "h": {}}
    )
    assert run.detector.get_status().unmatched_settings == ["groups.h", "sensors.roof", "sensors.s0?.features.lvel"]


@pytest.mark.parametrize(("pattern", "is_median_context"), [("g00", False), ("g01", True)])
def test_site_median_is_context_if_half_of_its_series_are(pattern, is_median_context):
    site = Site([1, 2, 1], groups={pattern: CONTEXT})
    is_context = site.state[SERIES_SETTINGS]["is_context"]
    assert is_context[site.series].tolist() == [pattern == group for group in ("g00", "g01", "g01", "g02")]
    assert is_context[site.state[SERIES]["site_series"][site.series[0]]] == is_median_context


@pytest.mark.parametrize("per_group", [1, 2])
@pytest.mark.parametrize("fault", [lambda x: x + 4, lambda x: 20, lambda x: np.nan], ids=["offset", "stuck", "silent"])
def test_context_series_never_alerts_and_raises_no_score(fault, per_group):
    levels = create_levels()
    levels[IS_FAULTY, 0] = fault(levels[IS_FAULTY, 0])
    readings = build_readings(HOURS, per_group, level=levels)
    assert run_detector(readings).alerts[0].sensors == ["s00"]
    run = run_detector(readings, sensors={"s00": CONTEXT})
    assert run.alerts == []
    assert run.get_scores("g0", since=18).max() < 1
    assert {group.state for group in run.detector.get_status().groups} == {"scored"}


def test_context_series_predict_others_except_with_failed_samples():
    levels = create_levels(4)
    levels[(HOURS[:, 0] > 14) & (HOURS[:, 0] < 15), 1:3] = -999
    levels[IS_FAULTY, 0] += 1.5  # half of the common amplitude
    context = CONTEXT | {"valid_range": (0, 50)}
    run = run_detector(build_readings(HOURS, level=levels), sensors={"*": context, "s00": {}})
    assert [(alert.sensors, alert.basis) for alert in run.opened] == [(["s00"], "peers")]
    assert run.opened[0].features[0].change == "higher"


def test_reporting_settings_apply_to_one_sensor():
    levels = create_levels()
    levels[IS_FAULTY, :3] += 3
    sensors = {"s00": {"min_change": 5}, "s02": {"unit": "m"}, "s07": {"valid_range": (0, 10)}}
    run = run_detector(build_readings(HOURS, level=levels), sensors=sensors, groups={"g1": {"direction": "lower"}})
    opened = [(alert.sensors, alert.basis, alert.features[0].unit) for alert in run.opened]
    assert opened == [(["s07"], "range", None), (["s02"], "peers", "m")]


def test_kind_applies_to_one_sensor():
    readings = build_readings(HOURS[:99], level=np.cumsum(create_levels(2), axis=0)[:99])
    totals = run_detector(readings, sensors={"s01": {"kind": "level"}}).detector.list_series_totals()
    assert [series.signal_type for series in totals] == ["counter", "level"]


def test_role_follows_reconfiguration_and_restore():
    levels = create_levels()
    levels[HOURS[:, 0] > 18, :3] = levels[HOURS[:, 0] > 18, :3] * [1, 0, np.nan] + [4, 20, 0]
    early, late = (build_readings(HOURS[rows], level=levels[rows]) for rows in (slice(-100), slice(-100, None)))
    run = run_detector(early, finish=False)
    assert {name for alert in run.detector.list_open_incidents() for name in alert.sensors} == {"s00", "s01", "s02"}
    settings = DetectionSettings(window="1h", groups={"outside": CONTEXT})
    layout = Layout([Sensor(f"s0{index}", "outside") for index in range(3)])
    run.add_output(run.detector.reconfigure(settings, layout)[0])
    assert run.detector.list_open_incidents() == []
    restored = DetectorRun(Detector.restore(run.detector.snapshot())).add_readings(late)
    assert restored.alerts == []
