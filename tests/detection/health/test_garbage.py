"""A detector that has learned garbage as normal is not blind."""

import numpy as np
import pytest

from streamdiv.detection.health.outputs import HEALTH, STEPS
from streamdiv.detection.health.steps import check_step
from streamdiv.detection.sampling.outputs import SAMPLES
from tests.detection.helpers import create_row
from tests.detection.joint.machines import mask_hours
from tests.detection.scenarios import build_readings, create_hours, draw_noise, run_detector, to_hours

TIMES = create_hours(60)


def create_levels(sensor_count, garbage):
    """Return unit noise around 20. The first sensor is off by `garbage` in every other one of the first 8 hours."""
    values = 20 + draw_noise(TIMES, sensor_count)
    values[:, :1] += garbage * (mask_hours(TIMES, 0, 8) & (TIMES % 2 < 1))
    return values


def list_late_alerts(values):
    return [alert for alert in run_detector(build_readings(TIMES, level=values)).anomalies if to_hours(alert.time) > 30]


@pytest.mark.parametrize("garbage", [1e4, 1e12])
def test_gross_step_is_found_and_its_repair_ends_the_incident(garbage):
    values = create_levels(1, garbage)
    values += 100 * mask_hours(TIMES, 40, 43)
    opened, *_, resolved = list_late_alerts(values)
    assert 40 <= to_hours(opened.started) <= to_hours(opened.time) < 41
    assert (opened.features[0].observed, opened.features[0].expected) == pytest.approx((120, 20), abs=5)
    assert (resolved.id, resolved.reason, 43 <= to_hours(resolved.time) < 45) == (opened.id, "recovered", True)


def test_lasting_step_becomes_the_new_normal_and_the_series_is_learned_again():
    values = create_levels(1, 1e4) + 100 * mask_hours(TIMES, 35) + 10 * mask_hours(TIMES, 57)
    alerts = list_late_alerts(values)
    assert [alert.reason for alert in alerts if alert.reason] == ["new-normal"]
    assert [round(to_hours(alert.time)) for alert in alerts if alert.status == "firing"] in ([35, 57], [36, 57])


@pytest.mark.parametrize(("earlier_count", "is_followed"), [(0, True), (2, True), (3, False)])
def test_step_of_a_familiar_size_is_not_followed(earlier_count, is_followed):
    steps, health = create_row(STEPS), create_row(HEALTH)
    for slot, step in enumerate(([-90.0] * 9 + [1.0] * 400) * earlier_count + [1.0] * 400 + [100.0]):
        check_step(steps, create_row(SAMPLES, slot=slot, step=step), health, 0)
    assert (steps["start_slot"] == slot) == is_followed


def test_series_whose_noise_was_garbage_starts_again():
    values = 20 + draw_noise(TIMES, 2) * np.where(TIMES < 8, [1e12, 1], 1)
    values[:, :1] += 12 * mask_hours(TIMES, 50)
    assert [(alert.groups, int(to_hours(alert.time))) for alert in list_late_alerts(values)[:1]] == [(["g0"], 50)]
