"""Segments: immutable runs of rows, sorted by key and stored as compressed blocks.

A block is indexed by its range of keys, so reading one series costs about one block for each segment, however many
series the site has.
"""

from collections.abc import Iterator
from compression import zstd
from typing import NamedTuple

import numpy as np

from streamdiv.store.database import Transaction
from streamdiv.store.history.rows import ROW, Rows
from streamdiv.store.records import detect_corruption

_BLOCK_ROWS = 2048
"""Enough to compress well, and few enough to decode in a fraction of a millisecond."""
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


class Segment(NamedTuple):
    number: int
    """Higher for a segment that was written later."""
    site: str
    tier: int
    start_time: int
    end_time: int
    """Inclusive."""
    row_count: int
    byte_count: int


def write_segment(transaction: Transaction, site: str, tier: int, rows: Rows) -> None:
    """Store `rows`, which are sorted by key, unless there are none."""
    if not len(rows):
        return
    (number,) = transaction.execute("SELECT coalesce(max(number), 0) + 1 FROM history_segments").fetchone()
    byte_count = 0
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        first_key, last_key, body = int(block["key"][0]), int(block["key"][-1]), _encode_block(block)
        transaction.execute(
            "INSERT INTO history_blocks VALUES (?, ?, ?, ?, ?)", (number, last_key, first_key, start, body)
        )
        byte_count += len(body)
    segment = Segment(number, site, tier, int(rows["time"].min()), int(rows["time"].max()), len(rows), byte_count)
    transaction.execute("INSERT INTO history_segments VALUES (?, ?, ?, ?, ?, ?, ?)", segment)


def list_segments(transaction: Transaction, tier: int, site: str | None = None) -> list[Segment]:
    """Return the segments of `tier`, at `site` or at all sites, oldest first."""
    condition, parameters = ("", (tier,)) if site is None else ("AND site = ?", (tier, site))
    rows = transaction.execute(f"SELECT * FROM history_segments WHERE tier = ? {condition} ORDER BY 1", parameters)
    return list(map(Segment._make, rows))


def pop_segment(transaction: Transaction, segment: Segment) -> list[Rows]:
    """Delete `segment`, and return its blocks."""
    stored = transaction.execute(
        "SELECT segment, first_row, body FROM history_blocks WHERE segment = ? ORDER BY 2", (segment.number,)
    )
    blocks = [_decode_block(*row) for row in stored.fetchall()]
    delete_segment(transaction, segment)
    return blocks


def delete_segment(transaction: Transaction, segment: Segment) -> None:
    transaction.execute("DELETE FROM history_blocks WHERE segment = ?", (segment.number,))
    transaction.execute("DELETE FROM history_segments WHERE number = ?", (segment.number,))


def find_rows(transaction: Transaction, site: str, tier: int, key: int, since: int, until: int) -> Iterator[Rows]:
    """Yield the rows of the series `key` in `tier` with `since` <= time <= `until`."""
    stored = transaction.execute(
        "SELECT segment, first_row, body FROM history_blocks WHERE last_key >= ? AND first_key <= ? AND segment IN "
        "(SELECT number FROM history_segments WHERE tier = ? AND site = ? AND end_time >= ? AND start_time <= ?)",
        (key, key, tier, site, since, until),
    )
    for row in stored.fetchall():
        block = _decode_block(*row)
        if len(rows := block[(block["key"] == key) & (block["time"] >= since) & (block["time"] <= until)]):
            yield rows


def _encode_block(rows: Rows) -> bytes:
    """Transpose the bytes first: the same byte of consecutive rows is similar, which compresses far better."""
    return zstd.compress(rows.view(np.uint8).reshape(-1, ROW.itemsize).T.tobytes(), options=_ZSTD_OPTIONS)


def _decode_block(segment: int, first_row: int, body: bytes) -> Rows:
    with detect_corruption("history_blocks", segment=segment, first_row=first_row):
        return np.frombuffer(zstd.decompress(body), np.uint8).reshape(ROW.itemsize, -1).T.ravel().view(ROW)
