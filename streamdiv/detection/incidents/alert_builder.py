"""Building the alerts of an incident: their ids, sequence numbers and summaries."""

from hashlib import blake2b
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamdiv.core.alerts import Alert, Kind, Reason
from streamdiv.core.times import to_datetime
from streamdiv.detection.incidents.summary import format_pause, format_summary
from streamdiv.detection.ingest.outputs import SiteClock

MAX_ALERT_SENSORS = 1000


class AlertBuilder:
    def __init__(self, clock: SiteClock, site: str, zone: ZoneInfo) -> None:
        self._clock, self._site, self._zone = clock, site, zone

    def build_alert(self, previous: Alert | None, kind: Kind, slot: int, onset_slot: int, **fields: Any) -> Alert:
        """Return the first alert of an incident, or the one that follows `previous`."""
        time, started = to_datetime(self._clock.to_time(slot)), to_datetime(self._clock.to_time(onset_slot))
        if previous is None:
            identity = "\0".join([self._site, kind, time.isoformat(), *fields["groups"], *fields["sensors"]])
            # Unlike faults of one sensor can begin together, and a time can recur after a clock was set back.
            identity += "".join(f"\0{f.name}\0{f.check}\0{fields['basis']}" for f in fields["features"][:1])
            identity += f"\0{offset}" if (offset := self._clock.get_offset(slot)) else ""
            started = min(started, time)
            fields |= {"id": self._create_id(identity), "seq": 0}
        else:
            time, started = max(time, previous.time), min(started, previous.started)
            fields |= {"id": previous.id, "seq": previous.seq + 1}
        status = "updated" if previous else "firing"
        alert = Alert(kind=kind, status=status, time=time, started=started, site=self._site, summary="", **fields)
        return self._add_summary(alert)

    def build_pause(self, previous: Alert, slot: int) -> Alert:
        """Return the update for a recurring fault that affects no sensor now."""
        time = max(to_datetime(self._clock.to_time(slot)), previous.time)
        fields = {"seq": previous.seq + 1, "status": "updated", "time": time, "score": 0.0, "recurring": True}
        summary = format_pause(previous, time, self._zone)
        return previous.model_copy(update=fields | {"groups": [], "sensors": [], "summary": summary})

    def build_resolution(self, previous: Alert, slot: int, reason: Reason, **fields: Any) -> Alert:
        time = max(to_datetime(self._clock.to_time(slot)), previous.time)
        fields |= {"seq": previous.seq + 1, "status": "resolved", "time": time, "reason": reason}
        return self._add_summary(previous.model_copy(update=fields))

    def _create_id(self, identity: str) -> str:
        """Hash `identity`, and again if that gives a recent id, as when an undo reopens an incident in its slot."""
        recent_ids, digest = self._clock.record["recent_ids"], blake2b(identity.encode(errors="replace"), digest_size=5)
        while (number := int(digest.hexdigest(), 16)) in recent_ids:
            digest.update(b"\0")
        recent_ids[:] = np.append(recent_ids[1:], number)
        return digest.hexdigest()

    def _add_summary(self, alert: Alert) -> Alert:
        return alert.model_copy(update={"summary": format_summary(alert, self._zone)})
