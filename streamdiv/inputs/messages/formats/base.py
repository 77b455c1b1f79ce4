"""The interface of a payload parser, and the steps that all formats share."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

from streamdiv.core.readings import Sensor
from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.features import FeatureExtractor
from streamdiv.inputs.messages.identification import SensorIdentifier
from streamdiv.inputs.messages.paths import PayloadPath
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.scalars import to_name
from streamdiv.inputs.messages.state import ParserContext
from streamdiv.inputs.messages.timestamps import Timestamp

type ParsedReading = tuple[Timestamp, Sensor, dict[str, float]]
type ParseResults = Sequence[ParsedReading | DecodeError]


class PayloadParser(ABC):
    """Parses the payloads of one subscription."""

    def __init__(self, settings: Subscription, context: ParserContext) -> None:
        self.settings, self._context = settings, context
        self.zone = ZoneInfo(settings.timezone) if settings.timezone else None
        self._conditions = [
            (PayloadPath(path), re.compile(fnmatch.translate(pattern)), key)
            for key, patterns in (("only", settings.only), ("exclude", settings.exclude))
            for path, pattern in patterns.items()
        ]
        self._identifier = SensorIdentifier(settings)
        self._extractor = FeatureExtractor(settings, self._list_reserved_paths(), context)

    @abstractmethod
    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        """Return a reading or an error for each item in `payload`. Raise `DecodeError` to reject all of it."""

    def _list_reserved_paths(self) -> list[str]:
        """Return the paths among the features that hold another part of the reading, such as its time."""
        return []

    def _identify_sensor(self, route: Route, document: dict[str, Any], is_batched: bool = True) -> Sensor:
        """Check `document` against the subscription's `only` and `exclude` conditions, and return its sensor."""
        for path, regex, key in self._conditions:
            if bool(regex.match(to_name(path.find_value(document)))) != (key == "only"):
                raise DecodeError(RejectionCause.NOT_A_READING, f"excluded by `{key}`")
        return self._identifier.identify_sensor(route, document, is_batched)

    def _create_no_values_error(self, hint: str = "") -> DecodeError:
        return DecodeError(RejectionCause.NOT_A_READING if self.settings.mixed else RejectionCause.NO_VALUES, hint)
