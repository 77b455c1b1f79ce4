"""The history as a log-structured merge tree whose tiers have ever coarser resolutions.

New rows are appended to a buffer, which is merged into the first tier when it is full. A tier passes its oldest
segments to the next when they exceed its age or its share of the size limit. Each row is in exactly one tier, and
there is no state outside the database.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.detection.results import Annotations
from streamdiv.store.database import Transaction
from streamdiv.store.history.rows import FULL_RESOLUTION, Rows, build_rows, merge_rows
from streamdiv.store.history.segments import delete_segment, find_rows, list_segments, pop_segment, write_segment

MAX_TIME = 2**62


class Tier(NamedTuple):
    resolution: int
    """A multiple of the previous tier's, so that its bins nest."""
    max_age: int


TIERS = (
    Tier(FULL_RESOLUTION, 7 * DAY),
    Tier(600 * SECOND, 35 * DAY),
    Tier(HOUR, 100 * DAY),
    Tier(6 * HOUR, 180 * DAY),
    Tier(DAY, MAX_TIME),
)
_BUFFER = -1
"""The tier number of the buffer."""
MAX_BUFFER_SEGMENTS = 32
"""Bounds the blocks that a query reads from the buffer, and amortizes a merge over that many writes."""
SEGMENT_ROWS = 100_000
"""A merge of this size blocks the journal's commits for about a tenth of a second."""
_SEGMENT_SPAN = DAY
"""The granularity at which the rows of a small site age."""


@dataclass(frozen=True, slots=True)
class HistoryLimits:
    retention: int
    """In microseconds."""
    max_bytes: int
    """For all sites together. Each tier has an equal share."""


def record_annotations(
    transaction: Transaction, site: str, annotations: Sequence[Annotations], limits: HistoryLimits, now: int
) -> None:
    """Append `annotations`. Ages count from their time, or from the wall-clock time `now` if that is earlier."""
    write_segment(transaction, site, _BUFFER, merge_rows(list(map(build_rows, annotations)), FULL_RESOLUTION))
    buffer = list_segments(transaction, _BUFFER, site)
    if not buffer:
        return
    end_time = buffer[-1].end_time
    row_count = sum(segment.row_count for segment in buffer)
    if len(buffer) >= MAX_BUFFER_SEGMENTS or _is_segment_full(row_count, end_time - buffer[0].start_time):
        _merge_into_tier(transaction, site, 0, [rows for each in buffer for rows in pop_segment(transaction, each)])
        for tier in range(len(TIERS)):
            _enforce_limits(transaction, site, tier, limits, min(end_time, now))


def _is_segment_full(row_count: int, span: int) -> bool:
    return row_count >= SEGMENT_ROWS or span >= _SEGMENT_SPAN


def _merge_into_tier(transaction: Transaction, site: str, tier: int, parts: list[Rows]) -> None:
    """Merge `parts` with the newest segment of `tier`. If that fills it, its incomplete last bin starts the next."""
    resolution = TIERS[tier].resolution
    newest = [rows for each in list_segments(transaction, tier, site)[-1:] for rows in pop_segment(transaction, each)]
    rows = merge_rows(newest + parts, resolution)
    if len(rows) and _is_segment_full(len(rows), int(rows["time"].max() - rows["time"].min())):
        is_complete = rows["time"] < rows["time"].max() // resolution * resolution
        write_segment(transaction, site, tier, rows.compress(is_complete))
        rows = rows.compress(~is_complete)
    write_segment(transaction, site, tier, rows)


def _enforce_limits(transaction: Transaction, site: str, tier: int, limits: HistoryLimits, site_time: int) -> None:
    """Evict from `tier` the segments of `site` that are too old, and the oldest of any site while it is too large."""
    segments = list_segments(transaction, tier)
    excess_bytes = sum(segment.byte_count for segment in segments) - limits.max_bytes // len(TIERS)
    for segment in segments:
        age = site_time - segment.end_time if segment.site == site else 0
        if excess_bytes <= 0 and age <= min(TIERS[tier].max_age, limits.retention):
            continue
        excess_bytes -= segment.byte_count
        if age > limits.retention or tier + 1 == len(TIERS):
            delete_segment(transaction, segment)
        else:
            _merge_into_tier(transaction, segment.site, tier + 1, pop_segment(transaction, segment))


def read_series(transaction: Transaction, site: str, key: int, since: int | None, until: int | None) -> Rows:
    """Return the rows of one series in time order, all at the coarsest resolution that the range contains."""
    since, until = -MAX_TIME if since is None else since, MAX_TIME if until is None else until
    parts, resolution = list(find_rows(transaction, site, _BUFFER, key, since, until)), FULL_RESOLUTION
    for number, tier in enumerate(TIERS):
        if tier_parts := list(find_rows(transaction, site, number, key, since, until)):
            parts, resolution = parts + tier_parts, tier.resolution
    return merge_rows(parts, resolution)
