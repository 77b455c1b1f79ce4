"""The journal: every input to the detectors, in processing order. Positions start at 1 and have no gaps."""

import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args

from streamdiv.store.database import Transaction

type EntryKind = Literal["readings", "heartbeat", "accept", "dismiss", "reset", "undo", "configure", "corrupt"]
"""`corrupt` is never written. It replaces the kind of an entry that is missing or fails its checksum."""

ALL_SITES = ""
_ROW_OVERHEAD_BYTES = 100
_MAX_ENTRIES_PER_READ = 256


class Entry(NamedTuple):
    site: str
    kind: EntryKind
    time: int
    """The wall-clock time of the write, in microseconds."""
    body: bytes = b""
    skipping_sites: tuple[str, ...] = ()
    """The sites that must not apply it, because that has killed the process."""

    @property
    def size(self) -> int:
        """The approximate size on disk, in bytes."""
        return len(self.body) + _ROW_OVERHEAD_BYTES


def _compute_checksum(entry: Entry) -> int:
    return zlib.crc32(entry.body, zlib.crc32(f"{entry.site} {entry.kind} {entry.time}".encode()))


def _verify_entry(site: Any, kind: Any, time: Any, body: Any, checksum: Any, skipping_sites: Any) -> Entry:
    entry = Entry(site, kind, time, body if isinstance(body, bytes) else b"")
    if skipping_sites:
        with suppress(ValueError, TypeError):  # if it is corrupt, the sites are found again
            entry = entry._replace(skipping_sites=tuple(json.loads(skipping_sites)))
    is_intact = kind in get_args(EntryKind.__value__) and checksum in (None, _compute_checksum(entry))
    return entry if is_intact else Entry(ALL_SITES, "corrupt", 0, entry.body)


def append_entries(transaction: Transaction, entries: Iterable[Entry]) -> int:
    """Append `entries`, and return the journal's last position."""
    position = get_last_position(transaction)
    for entry in entries:
        position += 1
        row = position, entry.site, entry.kind, entry.time, entry.body, _compute_checksum(entry)
        transaction.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, NULL)", row)
    return position


def set_skipping_sites(transaction: Transaction, position: int, sites: tuple[str, ...]) -> None:
    transaction.execute("UPDATE journal SET skipping_sites = ? WHERE position = ?", (json.dumps(sites), position))


def get_last_position(transaction: Transaction) -> int:
    return int(transaction.execute("SELECT coalesce(max(position), 0) FROM journal").fetchone()[0])


def get_first_position(transaction: Transaction) -> int:
    return int(transaction.execute("SELECT coalesce(min(position), 1) FROM journal").fetchone()[0])


def read_entries(transaction: Transaction, after: int, until: int, max_bytes: int) -> list[Entry]:
    """Read entries with `after` < position <= `until`, stopping after the one that reaches `max_bytes`."""
    sizes = transaction.execute(
        "SELECT position, length(body) FROM journal WHERE position > ? AND position <= ? ORDER BY position LIMIT ?",
        (after, until, _MAX_ENTRIES_PER_READ),
    )
    last_position, remaining_bytes = after, max_bytes
    for position, size in sizes.fetchall():
        if remaining_bytes > 0:
            last_position, remaining_bytes = min(position, after + _MAX_ENTRIES_PER_READ), remaining_bytes - (size or 0)
    if last_position <= after < min(until, get_last_position(transaction)):  # a corrupt position has misled the query
        last_position = after + 1
    rows = transaction.execute(
        "SELECT position, site, kind, time, body, checksum, skipping_sites FROM journal "
        "WHERE position > ? AND position <= ?",
        (after, last_position),
    )
    entries = {position: _verify_entry(*columns) for position, *columns in rows}
    return [entries.get(position, Entry(ALL_SITES, "corrupt", 0)) for position in range(after + 1, last_position + 1)]


def get_entry_time(transaction: Transaction, position: int) -> int | None:
    row = transaction.execute("SELECT time FROM journal WHERE position = ?", (position,)).fetchone()
    return row[0] if row else None


def count_bytes_after(transaction: Transaction, position: int) -> int:
    entry_count, body_bytes = transaction.execute(
        "SELECT count(*), coalesce(sum(length(body)), 0) FROM journal WHERE position > ?", (position,)
    ).fetchone()
    return int(body_bytes + entry_count * _ROW_OVERHEAD_BYTES)


def delete_before(transaction: Transaction, position: int) -> None:
    """Delete the entries before `position`. That entry is kept, so that numbering continues from it."""
    transaction.execute("DELETE FROM journal WHERE position < ?", (position,))
