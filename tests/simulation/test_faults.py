from typing import get_args

import numpy as np
import pytest
from scipy import stats

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import HOUR
from streamdiv.simulation import Fault, Feature, Injection, Injector, Scenario, Simulation
from streamdiv.simulation.faults import FaultKind

NOISE_DEVIATION = 0.5
FLAT_FEATURE = Feature(level=20, swing=0, weather=0, bias=0, noise=NOISE_DEVIATION)


def simulate_healthy_and_faulty(fault, **scenario):
    """Yield the values (steps, sensors, features) without and with `fault`. Dropped readings are NaN."""
    scenario = {"groups": 4, "features": {"a": FLAT_FEATURE, "b": FLAT_FEATURE}, "correlation": 0.8} | scenario
    for faults in [], [fault]:
        simulation = Simulation(Scenario(faults=faults, **scenario))
        readings = simulation.readings()
        steps = (readings.time - simulation.start) // 60_000_000
        values = np.full((steps.max() + 1, len(simulation.sensors), 2), np.nan)
        values[steps, readings.sensor] = readings.values
        yield values


def simulate_permanent_fault(kind, size=None, **scenario):
    fault = Fault(kind=kind, groups=[1, 2, 3, 4], start="0s", length="10d", size=size)
    return simulate_healthy_and_faulty(fault, length="10d", **scenario)


def compute_fault_error(kind, size):
    healthy, faulty = simulate_permanent_fault(kind, size)
    return (faulty - healthy)[..., 0] / NOISE_DEVIATION


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("kind", get_args(FaultKind))
def test_fault_changes_only_its_sensors_feature_and_interval(kind):
    values = [0] if kind == "override" else []
    fault = Fault(kind=kind, groups=[2], sensors=[1, 3], feature="b", start="5h", length="5h", values=values)
    healthy, faulty = simulate_healthy_and_faulty(fault)
    steps, sensors, features = np.nonzero(healthy != faulty)
    assert (set(sensors), set(features)) == ({4, 6}, {1})
    assert 300 <= steps.min() < 330
    assert 570 < steps.max() < 600


def test_offset_and_drift_sizes_are_in_noise_deviations():
    np.testing.assert_allclose(compute_fault_error("offset", -3), -3)
    np.testing.assert_allclose(
        compute_fault_error("drift", 8)[:, 0], np.linspace(0, 8, 14_400, endpoint=False), atol=1e-9
    )


def test_gain_is_a_fraction_of_the_value():
    healthy, faulty = simulate_permanent_fault("gain", -0.25)
    np.testing.assert_allclose(faulty[..., 0], 0.75 * healthy[..., 0])


def test_noise_size_is_its_standard_deviation():
    assert compute_fault_error("noise", 3).std() == pytest.approx(3, rel=0.01)


def test_spikes_affect_ten_percent_of_readings_with_both_signs():
    spikes = compute_fault_error("spikes", 7).round(6)
    assert set(np.unique(spikes)) == {-7, 0, 7}
    assert [np.mean(spikes == size) for size in (-7, 7)] == pytest.approx([0.05, 0.05], abs=0.003)


def test_stuck_repeats_first_value_of_each_sensor():
    healthy, faulty = simulate_permanent_fault("stuck")
    assert (faulty[..., 0] == healthy[0, :, 0]).all()


def test_dropout_removes_whole_readings():
    scenario = Scenario(groups=2, faults=[Fault(kind="dropout", groups=[1], start="1h", length="2h")], features=2)
    readings = Simulation(scenario).readings()
    assert len(readings) == 8 * 1440 - 4 * 120
    assert np.isfinite(readings.values).all()


@pytest.mark.parametrize("tails", [None, 6])
def test_second_mode_keeps_mean_and_variance(tails):
    healthy, faulty = (values[..., 0] for values in simulate_permanent_fault("second-mode", tails=tails))
    assert faulty.mean() == pytest.approx(healthy.mean(), abs=0.01 * NOISE_DEVIATION)
    assert faulty.var() == pytest.approx(healthy.var(), rel=0.02)
    assert np.mean(abs(healthy - 20) < 0.8 * NOISE_DEVIATION) > 0.5
    assert not np.any(abs(faulty - 20) < 0.8 * NOISE_DEVIATION)


@pytest.mark.parametrize("tails", [None, 6])
def test_relation_fault_negates_correlation_and_preserves_marginals_and_steps(tails):
    healthy, faulty = simulate_permanent_fault("relation", tails=tails)
    assert stats.ks_2samp(healthy[..., 0].ravel(), faulty[..., 0].ravel()).statistic < 0.01
    np.testing.assert_array_equal(healthy[..., 1], faulty[..., 1])
    np.testing.assert_allclose(abs(np.diff(healthy, axis=0)), abs(np.diff(faulty, axis=0)), atol=1e-9)
    assert compute_correlation(healthy[..., 0], healthy[..., 1]) > 0.7
    assert compute_correlation(faulty[..., 0], faulty[..., 1]) < -0.7


def test_plume_crosses_its_groups_in_order():
    healthy, faulty = simulate_healthy_and_faulty(
        Fault(kind="plume", groups=[3, 1, 2], start="1h", length="4h", size=9)
    )
    plume = (faulty - healthy)[:, ::4, 0] / NOISE_DEVIATION
    assert list(plume.argmax(axis=0)[[2, 0, 1]]) == [120, 180, 240]
    assert plume.max(axis=0) == pytest.approx([9, 9, 9, 0])


@pytest.mark.parametrize("values", [[-999.25], [0, 100]])
def test_override_values_are_equally_frequent_and_neither_rounded_nor_clipped(values):
    features = {"a": Feature(resolution=1, lowest=10, highest=30), "b": FLAT_FEATURE}
    fault = Fault(kind="override", start="0s", length="1d", values=values)
    _, faulty = simulate_healthy_and_faulty(fault, features=features)
    distinct_values, counts = np.unique(faulty[..., 0], return_counts=True)
    assert list(distinct_values) == values
    assert counts / counts.sum() == pytest.approx(1 / len(values), abs=0.02)


@pytest.mark.parametrize("kind", ["offset", "noise", "spikes", "stuck", "dropout", "override"])
def test_probability_is_the_fraction_of_readings_that_change(kind):
    values = [0] if kind == "override" else []
    fault = Fault(kind=kind, feature="a", start="0s", length="1d", values=values, probability=0.3)
    healthy, faulty = simulate_healthy_and_faulty(fault)
    assert np.mean(healthy[..., 0] != faulty[..., 0]) == pytest.approx(0.3, abs=0.01)


def test_fault_without_groups_and_with_wildcard_feature_affects_the_whole_site():
    healthy, faulty = simulate_healthy_and_faulty(Fault(kind="stuck", feature="*", start="1h", length="1h"))
    assert (faulty[60:120] == healthy[60]).all()


@pytest.mark.parametrize(("count", "expected_hours"), [(None, [2, 8, 14, 20]), (2, [2, 8]), (9, [2, 8, 14, 20])])
def test_fault_recurs_until_its_count_or_the_end_of_the_scenario(count, expected_hours):
    fault = Fault(kind="offset", start="2h", length="1h", every="6h", count=count)
    healthy, faulty = simulate_healthy_and_faulty(fault)
    changed_fraction_by_hour = (healthy != faulty)[..., 0].reshape(24, -1).mean(axis=1)
    np.testing.assert_array_equal(changed_fraction_by_hour, np.isin(range(24), expected_hours))


def test_irregular_occurrences_have_exponential_gaps_that_differ_between_faults():
    faults = [Fault(kind=kind, start="0s", length="1h", every="5h", irregular=True) for kind in ("stuck", "dropout")]
    truth = Simulation(Scenario(length="200d", faults=faults)).truth
    starts = [[occurrence.start for occurrence in truth if occurrence.kind == fault.kind] for fault in faults]
    assert set(starts[0]) & set(starts[1]) == {truth[0].start}
    assert stats.kstest(np.diff(starts[0]) / HOUR - 1, stats.expon(scale=4).cdf).pvalue > 0.01


def test_excessive_occurrence_count_raises_user_error():
    scenario = Scenario(faults=[Fault(kind="stuck", start="0s", length="1m", every="1h")])
    with pytest.raises(UserError, match=r"fault 1 \(stuck\) occurs more than 10,000 times"):
        Simulation(scenario.copy_with_length("36500d"))


def test_non_finite_values_and_input_batch_are_not_modified():
    sensor = Sensor("s")
    readings = Readings.from_rows((time, sensor, {"a": value}) for time, value in enumerate([np.nan, np.inf, 1, 2]))
    stuck = Injector([Injection("stuck", (sensor,), "a", 0, 10)]).inject_faults(readings, np.ones((4, 1)))
    np.testing.assert_array_equal(stuck.values[:, 0], [np.nan, np.inf, 1, 1])
    assert readings.values[3, 0] == 2
