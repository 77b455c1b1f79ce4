import numpy as np

from streamdiv import Layout, Readings
from streamdiv.detection.ingest.buffer import ReadingBuffer, get_pending_values
from streamdiv.detection.ingest.outputs import CLOCK
from streamdiv.detection.pipeline import create_state
from streamdiv.detection.results import Output
from streamdiv.detection.settings import DetectionSettings
from tests.detection.helpers import SLOT_DURATION


def buffer_readings(slots):
    """Buffer one sensor's readings at the ends of `slots`. Return the state and the released slots."""
    state, released_slots = create_state(), []
    buffer = ReadingBuffer(state, DetectionSettings(window="1h", grace=f"{3 * SLOT_DURATION // 1000}ms"), Layout())
    readings = Readings.from_rows((slot * SLOT_DURATION, "s", {"level": 1.0}) for slot in slots)
    for _ in buffer.add_readings(readings, Output(), evict_features=None):
        released_slots += buffer.release_values()["slot"].tolist()
    return state, released_slots


def test_values_are_released_once_and_in_slot_order():
    state, released_slots = buffer_readings(np.arange(1, 41).reshape(-1, 2)[:, ::-1].ravel().tolist())
    assert len(released_slots) > 30
    assert released_slots + sorted(get_pending_values(state)["slot"]) == list(range(1, 41))


def test_duplicate_is_counted_and_not_released():
    state, released_slots = buffer_readings([*range(1, 21), 20, 2, *range(21, 41)])
    assert state[CLOCK][["accepted", "duplicate", "late"]].item() == (40, 2, 0)
    assert released_slots == list(range(1, len(released_slots) + 1))
