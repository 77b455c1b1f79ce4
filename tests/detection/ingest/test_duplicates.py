import numpy as np

from streamdiv.detection.ingest.duplicates import FINGERPRINTS, HORIZON, check_duplicate
from streamdiv.detection.ingest.outputs import CLOCK
from tests.detection.helpers import create_row


def test_colliding_fingerprints_are_distinguished():
    tables, clock = create_row(FINGERPRINTS), create_row(CLOCK)
    fingerprints = np.array([0, 2, 4, 2, 0], np.uint64)  # the high bits, which select the bucket, are equal
    results = [check_duplicate(tables, clock, fingerprint, True) for fingerprint in fingerprints]
    assert results == [False, False, False, True, True]


def test_fingerprint_is_kept_for_one_more_generation():
    tables, clock = create_row(FINGERPRINTS), create_row(CLOCK, fingerprint_count=HORIZON - 1)
    assert not check_duplicate(tables, clock, np.uint64(10), True)
    assert check_duplicate(tables, clock, np.uint64(10), True)
    clock["fingerprint_count"] = 2 * HORIZON - 1
    assert not check_duplicate(tables, clock, np.uint64(20), True)
    assert not check_duplicate(tables, clock, np.uint64(10), True)
