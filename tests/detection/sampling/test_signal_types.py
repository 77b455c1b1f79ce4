from itertools import pairwise

import numpy as np
import pytest

from streamdiv.core.times import HOUR
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.sampling.sampler import SLOT_READINGS
from streamdiv.detection.sampling.signal_types import TYPE_EVIDENCE, convert_reading, infer_signal_type
from streamdiv.detection.state.topology import ANGLE, COUNTER, GAUGE
from tests.detection.helpers import create_row

STEPS = np.arange(300.0)


def create_readings(previous_value, value):
    """Return a slot's readings, half an hour after the previous one."""
    times = {"previous_time": 0, "time": HOUR // 2}
    return create_row(SLOT_READINGS, previous_value=previous_value, value=value, low=value, high=value, **times)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param(20 + np.sin(STEPS), GAUGE, id="sine"),
        pytest.param(0 * STEPS, GAUGE, id="constant zero"),
        pytest.param(STEPS - 100, GAUGE, id="ramp from below zero"),
        pytest.param(STEPS, COUNTER, id="counter"),
        pytest.param(STEPS % 100, COUNTER, id="counter with resets"),
        pytest.param(STEPS // 3 % 2, GAUGE, id="switch"),
        pytest.param(40 * np.sin(STEPS / 5) % 360, ANGLE, id="angle"),
    ],
)
def test_signal_type_is_inferred(values, expected):
    evidence = create_row(TYPE_EVIDENCE)
    assert [infer_signal_type(evidence, create_readings(*pair)) for pair in pairwise(values)][-1] == expected


@pytest.mark.parametrize(
    ("signal_type", "previous_value", "value", "expected"),
    [(GAUGE, 5, 7, 7), (COUNTER, 5, 7, 4), (COUNTER, 500, 1, np.nan), (ANGLE, 350, 10, 370), (ANGLE, 10, 350, -10)],
)
def test_reading_is_converted_to_scored_quantity(signal_type, previous_value, value, expected):
    sample = create_row(SAMPLES, signal_type=signal_type, value=previous_value)
    np.testing.assert_equal(convert_reading(sample, create_readings(previous_value, value), np.nan), expected)
