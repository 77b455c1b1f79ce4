"""The count of snapshots in a row that have failed, by an error or by the end of the process."""

from streamdiv.store.database import Transaction
from streamdiv.store.metadata import parse_metadata, write_metadata

_INITIAL_DELAY_SECONDS = 60
_MAX_DOUBLINGS = 6
"""So that a snapshot that exhausts memory ends the process at most about once in an hour."""


def load_failure_count(transaction: Transaction) -> int:
    return parse_metadata(transaction, "snapshot-failures", int) or 0


def save_failure_count(transaction: Transaction, failure_count: int) -> None:
    write_metadata(transaction, "snapshot-failures", str(failure_count))


def compute_retry_delay(failure_count: int) -> float:
    """Return the seconds before the next attempt. One failure may be an ordinary kill, and causes no delay."""
    return 0 if failure_count < 2 else _INITIAL_DELAY_SECONDS << min(failure_count - 2, _MAX_DOUBLINGS)
