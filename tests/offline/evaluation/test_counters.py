from dataclasses import replace

import numpy as np
import pytest

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import HOUR
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.evaluation.counters import CounterAwareInjector
from streamdiv.offline.evaluation.evaluate import InjectionPlan, evaluate_recording
from streamdiv.simulation import Injection, Scenario, Simulation

FAULTY_COUNTER, HEALTHY_COUNTER = Sensor("meter"), Sensor("other")
TOTALS = [100, 101, 102, 103, np.nan, 105, 106, 0, 1]  # every half hour


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(
    ("kind", "fault_size", "expected"),
    [
        ("offset", 4, [100, 101, 104, 107, np.nan, 109, 110, 0, 1]),
        ("offset", -50, [100, 101, 101, 101, np.nan, 103, 104, 0, 1]),
        ("gain", -0.5, [100, 101, 101.5, 102, np.nan, 104, 105, 0, 1]),
        ("stuck", None, [100, 101, 101, 101, np.nan, 103, 104, 0, 1]),
        ("override", None, [100, 101, 0, 0, np.nan, 105, 106, 0, 1]),
        ("dropout", None, [100, 101, np.nan, np.nan, np.nan, 105, 106, 0, 1]),
    ],
)
def test_rate_fault_offsets_the_total_until_a_reset_and_value_fault_does_not(kind, fault_size, expected, batch_size):
    readings = Readings.from_rows(
        (step * HOUR // 2, sensor, {"t": 20, "kWh": total})
        for step, total in enumerate(TOTALS)
        for sensor in (FAULTY_COUNTER, HEALTHY_COUNTER)
    )
    faults = (
        Injection("offset", (HEALTHY_COUNTER,), "t", 0, HOUR // 2, 1),
        Injection(kind, (FAULTY_COUNTER,), "kWh", HOUR, 2 * HOUR, fault_size, values=(0,)),
    )
    injector = CounterAwareInjector(faults, {"kWh"}, 0)
    values = np.concatenate(
        [
            injector.inject_faults(readings[start : start + batch_size]).values
            for start in range(0, len(readings), batch_size)
        ]
    )
    np.testing.assert_array_equal(values[::2, 1], expected)
    np.testing.assert_array_equal(values[1::2, 1], TOTALS)
    assert (values[1, 0], injector.changed_counts) == (21, [1, 2])


def test_counter_is_detected_and_its_fault_sizes_are_hourly_rates():
    network = Simulation(Scenario(groups=20, sensors_per_group=1, length="2d"))
    power = network.readings()
    energy = replace(power, values=(power.values.reshape(-1, 20) / 60).cumsum(axis=0).reshape(-1, 1))
    plan = InjectionPlan(trial_count=3, kinds=["offset"])
    faults = evaluate_recording([energy], DetectionSettings(window="30m"), network.layout, plan).faults
    assert (faults[0].size, faults[-1].size, faults[-1].unit) == (0.1, 10, "an hour")
    assert (faults[-1].tried, faults[-1].caught) == (3, 3)
