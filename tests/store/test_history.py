from dataclasses import replace

import numpy as np
import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.detection.results import Annotations
from streamdiv.store import quarantine
from streamdiv.store.history import tiers
from streamdiv.store.history.rows import build_rows, compute_series_key, merge_rows
from streamdiv.store.history.tiers import MAX_TIME, HistoryLimits, read_series, record_annotations

LIMITS = HistoryLimits(400 * DAY, 10**9)
KEY = compute_series_key("hall", "t1", "level")


def make_annotations(start, length=DAY, period=300 * SECOND, sensor_count=3):
    times = np.arange(start, start + length, period).repeat(sensor_count)
    rng, count = np.random.default_rng(start), len(times)
    values, expected = rng.normal(20, 1, count), rng.normal(20, 0.3, count).astype(np.float32)
    return Annotations(
        time=times,
        sensor=np.arange(count, dtype=np.int32) % sensor_count,
        feature=np.zeros(count, np.int32),
        value=values,
        scored_value=values.astype(np.float32),
        expected=expected,
        lower=expected - 3,
        upper=expected + 3,
        flag=np.where(rng.random(count) < 0.002, 4, 1).astype(np.uint8),
        check=np.zeros(count, np.uint8),
        signal_type=np.zeros(count, np.int8),
        sensors={index: Sensor(f"t{index}", "hall") for index in range(sensor_count)},
        features={0: "level"},
    )


def record_days(transaction, days, limits=LIMITS, site="north", **options):
    """Record each of `days`, and return all the rows of `KEY`."""
    parts = []
    for day in days:
        annotations = make_annotations(day * DAY, **options)
        record_annotations(transaction, site, [annotations], limits, MAX_TIME)
        parts.append((rows := build_rows(annotations))[rows["key"] == KEY])
    return np.concatenate(parts)


def count_stored_bytes(transaction):
    return transaction.execute("SELECT sum(length(body)) FROM history_blocks").fetchone()[0]


def check_history_queries(transaction):
    """Each range has the peaks of the original rows, at the resolution of its oldest part."""
    original = record_days(transaction, range(200))
    for age_days, resolution in (6, 1), (30, 600 * SECOND), (90, HOUR), (170, 6 * HOUR), (200, DAY):
        since = (200 - age_days) * DAY
        rows = read_series(transaction, "north", KEY, since, None)
        assert rows.tolist() == merge_rows([original[original["time"] >= since]], resolution).tolist()
    for day in range(200):
        kept, given = (each[each["time"] // DAY == day] for each in (rows, original))
        assert len(kept) <= 4
        assert kept["value"].min() == given["value"].min()
        assert (kept["value"].max(), kept["flag"].max()) == (given["value"].max(), given["flag"].max())
    assert read_series(transaction, "north", KEY, 199 * DAY, 199 * DAY + HOUR).tolist() == original[-288:-275].tolist()
    assert not len(read_series(transaction, "south", KEY, None, None))
    assert not len(read_series(transaction, "north", compute_series_key("lab", "t1", "level"), None, None))


def test_each_resolution_keeps_the_peaks(transaction):
    check_history_queries(transaction)


def test_series_that_spans_blocks_and_segments_is_complete(transaction, monkeypatch):
    monkeypatch.setattr(tiers, "SEGMENT_ROWS", 20_000)
    original = record_days(transaction, range(3), period=10 * SECOND)
    assert read_series(transaction, "north", KEY, None, None).tolist() == original.tolist()


@pytest.mark.parametrize("limits", [replace(LIMITS, retention=10 * DAY), replace(LIMITS, max_bytes=50_000)])
def test_file_size_levels_off(transaction, limits):
    page_counts = []
    for first_day in range(0, 160, 40):
        record_days(transaction, range(first_day, first_day + 40), limits, period=HOUR, sensor_count=20)
        page_counts.append(transaction.execute("PRAGMA page_count").fetchone()[0])
    assert page_counts[-1] <= 1.05 * page_counts[1]
    times = read_series(transaction, "north", KEY, None, None)["time"]
    assert times[0] >= 160 * DAY - limits.retention - 4 * DAY
    assert times[-1] - times[0] > 8 * DAY


def test_size_limit_covers_all_sites(transaction):
    limits = replace(LIMITS, max_bytes=200_000)
    for site in "abcdef":
        record_days(transaction, range(20), limits, site)
    assert limits.max_bytes / 5 < count_stored_bytes(transaction) <= limits.max_bytes
    assert len(read_series(transaction, "a", KEY, None, None))


def test_clock_that_jumps_ahead_expires_nothing(transaction):
    original = record_days(transaction, range(3))
    record_annotations(transaction, "north", [make_annotations(9000 * DAY, 2 * DAY)], LIMITS, now=3 * DAY)
    assert read_series(transaction, "north", KEY, None, 3 * DAY).tolist() == original.tolist()


def test_corrupt_block_is_quarantined(store):
    with store.database.begin_write() as transaction:
        original = record_days(transaction, range(3))
        segment, body = transaction.execute("SELECT segment, body FROM history_blocks ORDER BY 1").fetchone()
        corrupt_body = body[:-100] + bytes([body[-100] ^ 1]) + body[-99:]
        transaction.execute("UPDATE history_blocks SET body = ? WHERE segment = ?", (corrupt_body, segment))
    rows = quarantine.run_transaction(store.database, lambda t: read_series(t, "north", KEY, None, None), write=False)
    assert 0 < len(rows) < len(original)
    assert rows.tolist() == original[-len(rows) :].tolist()
    assert quarantine.run_transaction(store.database, quarantine.count_records, write=False) == 1
