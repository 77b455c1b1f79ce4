"""The list of an operator's corrections. Their effect is in the detectors' state."""

from streamdiv.core.times import to_micros
from streamdiv.store.database import Transaction
from streamdiv.store.records import Correction, detect_corruption

MAX_CORRECTIONS = 1000
"""Apart from the retained ones, which are listed until they are undone."""


def save_correction(transaction: Transaction, correction: Correction, *, is_retained: bool) -> None:
    """Store `correction`, replacing any with the same id."""
    delete_correction(transaction, correction.id)
    row = correction.id, to_micros(correction.time), int(is_retained), correction.model_dump_json()
    transaction.execute("INSERT INTO corrections VALUES (?, ?, ?, ?)", row)
    transaction.execute(
        "DELETE FROM corrections WHERE retained = 0 AND id NOT IN "
        "(SELECT id FROM corrections WHERE retained = 0 ORDER BY time DESC, id LIMIT ?)",
        (MAX_CORRECTIONS,),
    )


def delete_correction(transaction: Transaction, correction_id: str) -> None:
    transaction.execute("DELETE FROM corrections WHERE id = ?", (correction_id,))


def list_corrections(transaction: Transaction) -> list[Correction]:
    """Return all corrections, newest first."""
    rows = transaction.execute("SELECT id, body FROM corrections ORDER BY time DESC, id")
    return [_parse_correction(*row) for row in rows.fetchall()]


def _parse_correction(correction_id: str, body: str) -> Correction:
    with detect_corruption("corrections", id=correction_id):
        return Correction.model_validate_json(body)
