"""A constant value among peers that only change by their noise."""

import numpy as np
import pytest

from tests.detection.scenarios import build_readings, create_hours, draw_noise, run_detector


@pytest.mark.parametrize(("hours", "expected_checks"), [(1.2, []), (2.5, ["flatline"])])
def test_calm_peers_delay_a_flatline(hours, expected_checks):
    times = create_hours(40)
    values = 20 + 3 * np.sin(times * np.pi / 5) * (times < 20) + 0.01 * draw_noise(times, 8)
    values[(times[:, 0] >= 33) & (times[:, 0] < 33 + hours), 3] = 20.0
    run = run_detector(build_readings(times, level=values.round(3)))
    assert sorted({check for alert in run.alerts if (check := alert.features[0].check)}) == expected_checks
