"""The interface between the HTTP server and its backend: one daemon, or a cluster."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol

from numpy.typing import NDArray

from streamdiv.core.readings import Sensor
from streamdiv.daemon.status import Health, Status
from streamdiv.detection.results import SeriesTotals
from streamdiv.store.history.rows import Rows
from streamdiv.store.records import DeadLetter, Incident, Mute, ScoreHistory

Windows = Mapping[str, Mapping[str, NDArray[Any]]]
"""Samples by feature and group."""


class Service(Protocol):
    """No method may block the event loop. An invalid request raises `UserError`."""

    async def get_status(self) -> Status: ...

    async def get_health(self) -> Health: ...

    async def list_incidents(
        self, *, site: str | None, limit: int, open_only: bool, history: bool
    ) -> Sequence[Incident]: ...

    async def get_incident(self, incident_id: str, /) -> Incident | None: ...

    async def get_scores(self, site: str, /, *, since: int | None, until: int | None, points: int) -> ScoreHistory: ...

    async def get_history(
        self, site: str, group: str | None, sensor: str, feature: str, since: int | None, until: int | None, /
    ) -> Rows: ...

    async def list_sensors(self, site: str, /) -> Sequence[Sensor]: ...

    async def get_series_totals(self, site: str, /) -> Sequence[SeriesTotals]: ...

    async def get_windows(self, site: str, /) -> Windows: ...

    async def add_mute(
        self, duration: timedelta, /, *, incident: str | None, site: str | None, group: str | None, sensor: str | None
    ) -> Mute: ...

    async def remove_mute(self, mute_or_incident_id: str, /) -> None: ...

    async def accept_incident(self, incident_id: str, /) -> None: ...

    async def list_dead_letters(self, sink: str | None, incident: str | None, /) -> Sequence[DeadLetter]: ...

    async def resend_dead_letters(self, sink: str | None, incident: str | None, /) -> int: ...

    async def discard_dead_letters(self, sink: str | None, incident: str | None, /) -> int: ...
