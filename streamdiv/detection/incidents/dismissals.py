"""Incidents that the operator has called false alarms. The like of one is not reported again; a stronger one is."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from streamdiv.core.alerts import Alert, Change, Check, get_peak_score
from streamdiv.detection.incidents.models import Finding


class Dismissal(BaseModel):
    incident_id: str
    groups: list[str]
    """Empty for the whole site."""
    symptoms: list[tuple[str, Change, Check | None, float]]
    """Each feature, how it deviated, and by how much."""
    peak_score: float

    @classmethod
    def from_alerts(cls, alerts: list[Alert]) -> Self:
        symptoms = {
            (feature.name, feature.change, feature.check, abs((feature.observed or 0) - (feature.expected or 0))): None
            for alert in alerts
            for feature in alert.features
        }
        groups = sorted({group for alert in alerts for group in alert.groups})
        return cls(incident_id=alerts[0].id, groups=groups, symptoms=list(symptoms), peak_score=get_peak_score(alerts))

    def matches_finding(self, group: str | None, finding: Finding) -> bool:
        """Return whether `finding`, in `group` or with None in the whole site, is alike and not clearly stronger."""
        if group not in self.groups if group else self.groups:
            return False
        diagnosis = finding.feature, finding.change, finding.check
        sizes = [symptom[3] for symptom in self.symptoms if symptom[:3] == diagnosis]
        if finding.change == "shape" and any(symptom[0] == finding.feature for symptom in self.symptoms):
            return finding.score <= Finding.GROWTH_RATIO * self.peak_score  # as when a window holds the end of a shift
        if not sizes or finding.check:
            return bool(sizes)
        # An alert is updated only when its difference grows by this ratio, so the true one was up to that much larger.
        ratio = Finding.GROWTH_RATIO
        if finding.change in ("higher", "lower"):
            return abs(finding.observed - finding.expected) <= ratio * max(sizes)
        return finding.score <= ratio * self.peak_score


def is_dismissed(dismissals: Iterable[Dismissal], group: str | None, finding: Finding) -> bool:
    return any(dismissal.matches_finding(group, finding) for dismissal in dismissals)
