"""The persistent state of ingestion. It is written in the same transaction as the journal entries."""

import secrets
from collections import defaultdict
from typing import Annotated

from pydantic import BaseModel, Field

from streamdiv.daemon.status import Rejection
from streamdiv.detection.results import Counts
from streamdiv.store.database import Transaction
from streamdiv.store.metadata import parse_metadata


class SessionState(BaseModel):
    """The state of the MQTT session on one broker."""

    address: str | None = None
    """Set after the first successful subscription."""
    filters: list[str] = []
    last_caught_up_time: int = 0
    """When the broker last had no backlog for this session."""
    lost_count: int = 0
    """How often the broker has lost the session."""
    dropped_count: int = 0
    drop_counter: int | None = None
    """The last value of the broker's counter of dropped messages, which resets when the broker restarts."""


class IngestState(BaseModel):
    # Every broker must accept a client id of up to 23 characters.
    client_id: str = Field(default_factory=lambda: f"streamdiv{secrets.token_hex(7)}")
    message_count: int = 0
    last_message_time: int | None = None
    discarded_counts: Counts = Field(default_factory=Counts)
    """Input that never reached a detector."""
    rejections: dict[str, Rejection] = {}
    sessions: defaultdict[str, Annotated[SessionState, Field(default_factory=SessionState)]] = Field(
        default_factory=lambda: defaultdict(SessionState)
    )
    sites: set[str] = set()
    setup_digest: str = ""
    """The SHA-256 of the last `DetectorSetup` in the journal."""
    is_dirty: bool = Field(default=False, exclude=True)
    """Requests a commit even if no message arrives."""


def load_ingest_state(transaction: Transaction) -> IngestState:
    return parse_metadata(transaction, "ingest-state", IngestState.model_validate_json) or IngestState()
