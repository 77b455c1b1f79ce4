from collections import Counter, deque
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import HOUR, SECOND, to_datetime
from streamdiv.detection.settings import DetectionSettings, FeatureSettings
from streamdiv.offline.evaluation.baseline import Baseline
from streamdiv.offline.evaluation.cases import Case, CaseResult, find_smallest_detectable
from streamdiv.offline.evaluation.evaluate import InjectionPlan, evaluate_recording, resolve_sensors
from streamdiv.offline.evaluation.events import Event, Label
from streamdiv.offline.evaluation.fault_sizes import OverrideValues, sample_features
from streamdiv.offline.evaluation.scheduling import FaultPattern, InjectionScheduler
from streamdiv.offline.evaluation.trials import TrialRunner
from streamdiv.offline.scan import Scan, scan
from streamdiv.simulation import Fault, Scenario, Simulation

WINDOW = HOUR // 2
SETTINGS = DetectionSettings(window="30m")
RECORDED_FAULT = Fault(kind="offset", groups=[3], start="20h", length="6h", size=20)
SIMULATION = Simulation(Scenario(groups=20, sensors_per_group=2, length="2d", faults=[RECORDED_FAULT]))
OVERRIDE_VALUES = {"temperature": OverrideValues(floor=0, ceiling=50, implausible=200)}


@pytest.fixture(scope="module")
def baseline():
    return Baseline(scan(SIMULATION, SETTINGS).sites["default"])


def create_scheduler(baseline, events=(), **pattern):
    resolved_sensors = resolve_sensors(SIMULATION.sensors, Layout())
    return InjectionScheduler(baseline, resolved_sensors, events, None, FaultPattern(**pattern))


def run_trials(baseline, cases, settings=SETTINGS, run_scan=None, pattern=(), **options):
    options = {"trial_count": 10, "one_sensor": False, "seed": 0} | options
    runner = TrialRunner(
        cases, [create_scheduler(baseline, **dict(pattern))], settings.features, OVERRIDE_VALUES, **options
    )
    return runner.run(SIMULATION, run_scan or (lambda batches: scan(batches, settings)), lambda _: None)


def capture_injected_readings(baseline, case, **options):
    """Return the readings that the first scan of the trials receives."""
    scanned_batches = []

    def record_without_scanning(batches):
        scanned_batches.append(list(batches))
        return Scan({"default": baseline.scan})

    run_trials(baseline, [case], run_scan=record_without_scanning, **options)
    return {
        column: np.concatenate([getattr(batch, column) for batch in scanned_batches[0]]).ravel()
        for column in ("time", "sensor", "values")
    }


def test_targets_are_scored_alert_free_and_separated(baseline):
    labeled_event = Event("1", None, [Label("default", "group-07", None, SIMULATION.start, SIMULATION.end)])
    (recorded_fault,), rng = SIMULATION.truth, np.random.default_rng(0)
    draws = [list(create_scheduler(baseline, [labeled_event]).draw_targets(rng)) for _ in range(30)]
    assert len({target.group for targets in draws for target in targets}) == 19
    for targets in draws:
        assert max(Counter(target.start for target in targets).values()) == 2
        for target in targets:
            assert baseline.first_score_time <= target.start < target.end + WINDOW <= baseline.last_score_time
            assert (
                target.group not in ("group-07", *recorded_fault.groups)
                or not recorded_fault.start - 4 * WINDOW < target.start < recorded_fault.end
            )
        for earlier, later in pairwise(sorted(targets, key=lambda target: (target.group, target.start))):
            assert earlier.group != later.group or later.start - earlier.end > 24 * WINDOW


def test_large_faults_are_detected_and_negligible_faults_are_not(baseline):
    cases = Case("temperature", "offset", 0.0001), Case("temperature", "offset", 10), Case(None, "dropout")
    tiny, large, dropout = run_trials(baseline, cases)
    assert (tiny.tried, tiny.caught) == (10, 0)
    assert (large.tried, large.caught, large.named, dropout.caught) == (10, 10, 10, 10)
    assert large.delay < timedelta(minutes=10)


def test_fault_that_changes_no_reading_is_not_counted(baseline):
    (result,) = run_trials(baseline, [Case("temperature", "offset", 0)])
    assert result.tried == 0


def test_injection_respects_one_sensor_and_feature_direction(baseline):
    settings = SETTINGS.model_copy(update={"features": {"temperature": FeatureSettings(direction="lower")}})
    healthy, differences = SIMULATION.readings(), []

    def record_and_scan(batches):
        batches = list(batches)
        differences.append((np.concatenate([batch.values for batch in batches]) - healthy.values).ravel())
        return scan(batches, settings)

    run_trials(baseline, [Case("temperature", "offset", 5)], settings, record_and_scan, one_sensor=True)
    assert len(differences) == 1
    assert Counter(differences[0].round(9)) == {-5: 10 * 120, 0: len(healthy) - 10 * 120}


@pytest.mark.parametrize(
    ("kind", "expected_fractions"),
    [("outage", {0: 1}), ("implausible", {200: 1}), ("flipping", {0: 0.5, 50: 0.5}), ("outliers", {200: 0.05})],
)
def test_sensor_failure_replaces_readings_with_override_values(baseline, kind, expected_fractions):
    values = capture_injected_readings(baseline, Case("temperature", kind))["values"]
    counts = Counter(values[values != SIMULATION.readings().values.ravel()].tolist())
    fractions = {value: count / (10 * 2 * 120) for value, count in counts.items()}
    assert fractions == pytest.approx(expected_fractions, abs=0.025)


def test_missing_fault_removes_the_values_of_its_feature(baseline):
    values = capture_injected_readings(baseline, Case("temperature", "missing"))["values"]
    assert np.count_nonzero(np.isfinite(values)) == len(SIMULATION.readings()) - 10 * 2 * 120


def test_whole_site_fault_changes_every_sensor_at_once(baseline):
    readings = capture_injected_readings(baseline, Case("temperature", "outage"), pattern={"whole_site": True})
    assert set(Counter(readings["time"][readings["values"] == 0]).values()) == {len(SIMULATION.sensors)}


@pytest.mark.parametrize("every", [None, 3 * HOUR])
def test_fault_with_a_history_starts_in_the_warm_up_in_a_tenth_of_the_groups(baseline, every):
    pattern = {"history_start": SIMULATION.start, "every": every}
    readings = capture_injected_readings(baseline, Case("temperature", "outage"), pattern=pattern)
    is_faulty = readings["values"] == 0
    times = np.unique(readings["time"][is_faulty])
    assert len(set(readings["sensor"][is_faulty])) == 4
    assert times[0] <= SIMULATION.start + (HOUR if every else 0) < baseline.first_score_time < times[-1]
    assert set(np.diff(times) // SECOND) == ({60, 3660} if every else {60})


def test_recurrence_interval_must_exceed_the_fault_length(baseline):
    with pytest.raises(UserError, match=r"interval \(1h\) must be greater than the fault length \(2h\)"):
        create_scheduler(baseline, history_start=SIMULATION.start, every=HOUR)


@pytest.mark.parametrize(
    ("pattern", "groups", "expected_tried", "expected_caught"),
    [
        ({}, "all", 0, 0),
        ({"history_start": SIMULATION.start}, "all", 2, 2),
        ({"history_start": SIMULATION.start}, "none", 2, 0),
        ({"history_start": SIMULATION.start, "whole_site": True}, "none", 2, 2),
    ],
)
def test_open_incident_counts_only_for_a_history_and_site_incident_only_for_a_site(
    baseline, pattern, groups, expected_tried, expected_caught
):
    changes = {"time": to_datetime(SIMULATION.start), "groups": list(baseline.score_times) if groups == "all" else []}
    result_scan = Scan({"default": replace(baseline.scan, alerts=[baseline.scan.alerts[0].model_copy(update=changes)])})

    def consume_without_scanning(batches):
        deque(batches, 0)
        return result_scan

    cases = [Case("temperature", "outage")]
    (result,) = run_trials(baseline, cases, run_scan=consume_without_scanning, pattern=pattern, trial_count=2)
    assert (result.tried, result.caught) == (expected_tried, expected_caught)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([20, 30] * 100, (0, 40, 130)), ([-20, -15] * 100, (-25, -10, 35)), ([0] * 199 + [1], (0, 1, 10))],
)
def test_override_values_are_relative_to_the_recorded_range(values, expected):
    readings = Readings.from_rows((time, Sensor("s"), {"a": value}) for time, value in enumerate(values))
    assert sample_features([readings])["a"].choose_override_values() == expected


def test_evaluation_applies_sites_aliases_and_groups_from_the_layout():
    simulation = Simulation(Scenario(groups=6, sensors_per_group=2, length="1d"))
    recorded_sensors = tuple(Sensor(f"id-{sensor.name}") for sensor in simulation.sensors)
    table = [sensor._replace(site="north" if sensor.group <= "group-3" else "south") for sensor in simulation.sensors]
    layout = Layout(table, {f"id-{sensor.name}": sensor.name for sensor in table})
    recording = [replace(simulation.readings(), sensors=recorded_sensors)]
    evaluation = evaluate_recording(recording, SETTINGS, layout, InjectionPlan(trial_count=6, kinds=["dropout"]))
    assert [(site.site, site.groups) for site in evaluation.as_is] == [("north", 3), ("south", 3)]
    assert [(case.tried, case.caught) for case in evaluation.faults] == [(6, 6)]


def test_fault_sizes_are_round_and_scale_with_the_unit():
    readings = SIMULATION.readings()
    values = np.column_stack([readings.values, readings.values * 100, np.ones(len(readings))])
    values[5] = 1e308
    samples = sample_features([replace(readings, values=values, features=("hPa", "Pa", "constant"))])
    assert samples["hPa"].choose_fault_sizes() == ([0.1, 0.2, 0.5, 1, 2, 5, 10], False)
    assert samples["Pa"].choose_fault_sizes() == ([10, 20, 50, 100, 200, 500, 1000], False)
    assert samples["constant"].choose_fault_sizes().sizes == []


@pytest.mark.parametrize(
    ("caught", "expected_index"), [([0, 9, 10, 10], 1), ([9, 2, 10, 10], 2), ([0, 10, 8, 10], 1), ([0, 5, 8, 8], None)]
)
def test_smallest_detectable_size_requires_the_pooled_rate_of_larger_sizes(caught, expected_index):
    common_fields = {"feature": "t", "unit": None, "kind": "offset", "tried": 10, "named": 0, "delay": None}
    smallest = find_smallest_detectable(
        [CaseResult(**common_fields, size=size, caught=count) for size, count in enumerate(caught)]
    )
    assert (smallest and smallest.size) == expected_index
