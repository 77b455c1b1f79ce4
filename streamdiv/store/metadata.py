"""Key-value metadata, written in the same transaction as the rows that it describes."""

from collections.abc import Callable
from typing import Literal

from streamdiv.store.database import Transaction
from streamdiv.store.records import detect_corruption

type MetadataKey = Literal[
    "ingest-state", "decoder-state", "processed-position", "degradations", "attempt", "snapshot-failures"
]


def read_metadata(transaction: Transaction, key: MetadataKey) -> str | None:
    row = transaction.execute("SELECT body FROM metadata WHERE name = ?", (key,)).fetchone()
    return row[0] if row else None


def parse_metadata[Value](transaction: Transaction, key: MetadataKey, parse: Callable[[str], Value]) -> Value | None:
    """Return the value of `key` as converted by `parse`, which raises `ValueError` if it is corrupt."""
    text = read_metadata(transaction, key)
    with detect_corruption("metadata", name=key):
        return None if text is None else parse(text)


def write_metadata(transaction: Transaction, key: MetadataKey, value: str) -> None:
    transaction.execute(
        "INSERT INTO metadata VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body", (key, value)
    )


def delete_metadata(transaction: Transaction, key: MetadataKey) -> None:
    transaction.execute("DELETE FROM metadata WHERE name = ?", (key,))
