"""An operator's request for a mute."""

import hashlib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field

from streamdiv.core.errors import UserError
from streamdiv.core.times import Duration
from streamdiv.store.records import Mute

_MAX_DURATION = timedelta(days=366)


class MuteRequest(BaseModel):
    """With no target, it mutes all alerts."""

    # A misspelled target key must not turn into a mute of everything.
    model_config = ConfigDict(extra="forbid")

    duration: Duration
    start: datetime | None = Field(default=None, alias="from")
    """None is now. Without an offset, it is in the daemon's time zone."""
    every: Duration | None = None
    incident: str | None = None
    site: str | None = None
    group: str | None = None
    sensor: str | None = None
    feature: str | None = None

    def build_mute(self, now: datetime, timezone: str) -> Mute:
        """Return the mute's first occurrence. Raise `UserError` if the request is inconsistent."""
        start = self.start or now
        start = start.replace(tzinfo=start.tzinfo or ZoneInfo(timezone))
        if not timedelta(0) <= self.duration <= _MAX_DURATION:
            raise UserError(f"a mute lasts at most {_MAX_DURATION.days}d")
        if abs(start - now) > _MAX_DURATION:
            raise UserError(f"`from` must be within {_MAX_DURATION.days}d of now, but is {start.isoformat()}")
        if sum(name is not None for name in (self.incident, self.group, self.sensor)) > 1:
            raise UserError("a mute takes only one of incident, group and sensor")
        start = start.astimezone(UTC)
        until = start + self.duration
        if self.every is None:
            if until < now:
                raise UserError(f"the mute would end in the past, at {until.isoformat()}")
        elif self.incident is not None:
            raise UserError("the mute of an incident cannot repeat; mute its group or its sensor")
        elif not self.duration < self.every <= _MAX_DURATION:
            raise UserError(f"`every` must be longer than the mute's duration, and at most {_MAX_DURATION.days}d")
        fields = self.model_dump(exclude={"duration", "start"}) | {"from": start if self.start or self.every else None}
        return Mute(id=self._compute_id(), until=until, timezone=timezone, **fields)

    def _compute_id(self) -> str:
        """The same target and schedule give the same id, so that a mute replaces its predecessor."""
        key = self.model_dump(include={"incident", "site", "group", "sensor"})
        key |= self.model_dump(mode="json", include={"start", "every", "feature"}, exclude_none=True)
        return self.incident or "m" + hashlib.sha256(repr(sorted(key.items())).encode()).hexdigest()[:7]
