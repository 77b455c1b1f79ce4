"""The open incidents that a sink was sent, and those that its filter withheld."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime
from streamdiv.detection.results import Tick
from streamdiv.sinks.settings import SinkFilter


class NotificationState(BaseModel):
    """The latest alert of each open incident, by incident id, as of the sink's outbox position.

    A filter selects incidents, not single alerts: once a sink was sent one alert of an incident, it is sent all
    later ones, however the groups and the score change.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    format: Literal[1] = 1
    sent: dict[str, Alert] = Field(default={}, alias="told")  # the key in stored checkpoints
    withheld: dict[str, Alert] = {}
    rejected_seqs: dict[str, int] = {}
    """The `seq` of each open incident's latest alert, if the sink rejected it."""
    consecutive_rejections: int = 0

    def should_send(self, alert: Alert, sink_filter: SinkFilter) -> bool:
        is_selected = alert.id in self.sent or alert.id in self.rejected_seqs
        return is_selected or (alert.status != "resolved" and sink_filter.matches_alert(alert))

    def is_superseded(self, rejected_alert: Alert) -> bool:
        return rejected_alert.status != "resolved" and self.rejected_seqs.get(rejected_alert.id) != rejected_alert.seq

    def record_alert(self, alert: Alert, *, was_sent: bool) -> None:
        for by_id in (self.sent, self.withheld, self.rejected_seqs):
            by_id.pop(alert.id, None)
        if alert.status != "resolved":
            (self.sent if was_sent else self.withheld)[alert.id] = alert

    def record_rejection(self, alert: Alert) -> None:
        """Keep an open incident's last accepted alert in `sent`, because that is the destination's state."""
        self.consecutive_rejections += 1
        if alert.status == "resolved":
            self.record_alert(alert, was_sent=False)
        else:
            self.withheld.pop(alert.id, None)
            self.rejected_seqs[alert.id] = alert.seq

    def update_withheld_scores(self, site: str, tick: Tick) -> None:
        """Raise each withheld anomaly's score to that of its groups in `tick`.

        A rising score produces no new alert, but the incident must be sent once it reaches `min_score`.
        """
        tick_time = to_datetime(tick.time)
        anomalies = [
            alert
            for alert in self.withheld.values()
            if alert.site == site and alert.kind == "anomaly" and alert.time < tick_time
        ]
        if not anomalies:
            return
        scores = dict(zip(tick.groups, np.nan_to_num(tick.scores).tolist(), strict=True))
        for alert in anomalies:
            score = max([alert.score, *(scores.get(group, 0.0) for group in alert.groups)])
            self.withheld[alert.id] = alert.model_copy(update={"score": score, "peak": max(score, alert.peak or 0)})
