import io
import zipfile
from functools import cache

import numpy as np
import pytest

from streamdiv import Detector, UserError
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.snapshots.archive import load_snapshot, save_snapshot
from tests.detection.scenarios import run_detector, simulate_network


@cache
def create_snapshot():
    return run_detector(simulate_network(length="20h"), finish=False).detector.snapshot()


def test_load_and_save_reproduce_snapshot():
    assert save_snapshot(load_snapshot(create_snapshot())) == create_snapshot()


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-100], lambda data: data[:5000] + bytes(64) + data[5064:], bytes.lower]
)
def test_corrupt_snapshot_is_rejected(corrupt):
    with pytest.raises(UserError, match="damaged"):
        Detector.restore(corrupt(create_snapshot()))


def test_table_with_wrong_layout_is_rejected():
    state = (snapshot := load_snapshot(create_snapshot())).state
    state[SCORES] = np.zeros(len(state[SCORES]))
    with pytest.raises(UserError, match=f"{SCORES.key} does not have the layout"):
        load_snapshot(save_snapshot(snapshot))


def test_newer_format_is_rejected():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("detector.json", '{"format": 99}')
    with pytest.raises(UserError, match="newer streamdiv"):
        Detector.restore(data.getvalue())
