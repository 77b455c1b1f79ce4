"""Merging of rows into readings, and batching."""

import numpy as np

from streamdiv import read

T0 = "2026-03-14 10:00:00"


def test_conflicting_values_remain_separate_readings(write_file, read_rows):
    expected = [(T0, "a", {"temp": 1}), (T0, "a", {"temp": 2})]
    assert read_rows(write_file(f"time,sensor,temp\n{T0},a,2\n{T0},a,1\n")) == expected


def test_batches_do_not_split_readings(write_file, monkeypatch):
    monkeypatch.setattr("streamdiv.inputs.files.recording._VALUES_PER_BATCH", 12)
    rng = np.random.default_rng(0)
    times = [f"2026-03-14 00:0{minute}:00" for minute in range(10)]
    cells = [(time, sensor, name) for time in times for sensor in "ab" for name in "pqr"]
    lines = [f"{','.join(cells[index])},{index}\n" for index in rng.permutation(len(cells))]
    recording = read(write_file("time,sensor,feature,value\n" + "".join(lines)))
    batches = list(recording)
    assert len(batches) > 5
    assert len(recording) == 20
    assert np.concatenate([batch.values for batch in batches]).ravel().tolist() == list(range(60))
    assert all(batch.sensors is recording.sensors for batch in batches)
