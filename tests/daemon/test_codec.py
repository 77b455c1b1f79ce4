import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv.core.readings import Readings, Sensor
from streamdiv.daemon.codec import decode_batches, drop_unused_sensors, encode_readings

SENSORS = st.sampled_from([Sensor("t1"), Sensor("t1", "hall", x=0.1, y=1 / 3), Sensor('"\n\0ü', lat=-1e-9, lon=180.0)])
ROWS = st.tuples(st.integers(-(2**62), 2**62), SENSORS, st.dictionaries(st.sampled_from("ab°"), st.floats()))


def list_rows(batches):
    return [
        (
            int(batch.time[row]),
            batch.sensors[batch.sensor[row]],
            {name: value for name, value in zip(batch.features, batch.values[row], strict=True) if not np.isnan(value)},
            bool(batch.stamped[row]),
        )
        for batch in batches
        for row in range(len(batch))
    ]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(ROWS, min_size=2, max_size=10), max_size=4))
def test_readings_round_trip_exactly(tables):
    full_batches = map(Readings.from_rows, tables)
    batches = [
        Readings(batch.time, batch.sensor, batch.values, batch.sensors, batch.features, batch.time % 2 == 0)[1:]
        for batch in full_batches
    ]
    assert list_rows(decode_batches(encode_readings(drop_unused_sensors(batch)) for batch in batches)) == list_rows(
        batches
    )
