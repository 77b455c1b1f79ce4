"""The interfaces that both storage backends implement: a state directory, and PostgreSQL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...


class Database(Protocol):
    """Thread-safe. Both kinds of transaction raise `StoreError` when the database fails."""

    def begin_write(self) -> AbstractContextManager[Transaction]:
        """Start an exclusive write transaction. Once the block exits, its changes survive a power failure."""

    def begin_read(self) -> AbstractContextManager[Transaction]:
        """Start a read transaction, which never blocks a writer."""

    def close(self) -> None: ...


class SnapshotStore(Protocol):
    """Saved detector states. A snapshot is a set of named parts, keyed by the last journal position it includes."""

    def list_positions(self) -> list[int]:
        """Return the positions of the stored snapshots, newest first."""

    def save_snapshot(self, position: int, parts: Mapping[str, bytes]) -> None:
        """Write `parts` atomically and durably, or raise `StoreError`."""

    def load_snapshot(self, position: int) -> dict[str, bytes] | None:
        """Return the parts, or None if the snapshot is corrupt."""

    def delete_snapshot(self, position: int) -> None: ...


@dataclass(frozen=True, slots=True)
class Store:
    database: Database
    snapshots: SnapshotStore
