"""What a decoder has learned from earlier messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from streamdiv.inputs.messages.names import NameRegistry, NameState
from streamdiv.inputs.messages.repeats import ReportHistory
from streamdiv.inputs.messages.sparkplug.holds import HoldScheduler
from streamdiv.inputs.messages.sparkplug.network import Network


@dataclass(slots=True)
class DecoderState:
    """The part that is stored, as JSON."""

    utc_offsets: dict[str, int] = field(default_factory=dict)
    """In seconds, by topic."""
    names: NameState = field(default_factory=NameState)
    report_histories: dict[str, ReportHistory] = field(default_factory=dict)
    """Of Zigbee2MQTT devices, by broker and topic."""
    sparkplug: Network = field(default_factory=Network)


STATE_ADAPTER = TypeAdapter(DecoderState)


def load_state(stored: Mapping[str, Any]) -> DecoderState:
    """Validate parsed JSON. State formats 1 and 2 stored only the UTC offsets."""
    has_only_offsets = all(type(value) is int for value in stored.values())
    return STATE_ADAPTER.validate_python({"utc_offsets": stored} if has_only_offsets else stored)


class Command(NamedTuple):
    """A message that the caller of the decoder should publish, at QoS 0."""

    broker: str
    topic: str
    payload: bytes


class ParserContext:
    """What the parsers of all subscriptions share."""

    def __init__(self, state: DecoderState) -> None:
        self.state = state
        self.names = NameRegistry(state.names)
        self.holds = HoldScheduler(state.sparkplug)
        self.excluded_fields: dict[str, str] = {}
        self.commands: list[Command] = []
        """The decoder empties this list."""
        self.has_new_definitions = False
        """Whether `state` has changed in a way that later messages depend on."""
        self.has_new_values = False
        """Whether it has changed in a way that the next message repairs, so that it can be stored less often."""
