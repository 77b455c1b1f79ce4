"""The state of open incidents, which snapshots store."""

from typing import ClassVar

from pydantic import BaseModel

from streamdiv.core.alerts import Alert, Basis, Change, Check
from streamdiv.detection.results import Evidence


class Finding(BaseModel):
    """The diagnosis of one group feature, or of one series that has failed a health check."""

    GROWTH_RATIO: ClassVar[float] = 1.5
    """A difference that has grown by this factor is worth a new alert."""

    group_feature: int
    feature: str
    change: Change
    basis: Basis
    observed: float
    expected: float
    score: float
    weight: float
    """Orders the features of an incident."""
    onset_slot: int
    attribution: dict[int, float]
    """By series, its contribution relative to the largest, which comes first."""
    stuck_value: float | None = None
    """The constant value of that first series, if it is constant."""
    deviation: float = 0.0
    """The root mean square of the difference from what was expected, in the feature's units."""
    check: Check | None = None
    is_recurring: bool = False

    @property
    def worst_series(self) -> int:
        return next(iter(self.attribution))


class FaultState(BaseModel):
    """The progress of a fault in one group feature."""

    group: int
    finding: Finding
    """The strongest so far, so that the diagnosis does not flap."""
    score: float
    tick_count: int = 0
    recovered_ticks: int = 0
    mild_ticks: int = 0
    is_minor: bool = False
    """It has been too small to matter, in an ignored direction or dismissed. It is tracked, but not reported."""
    is_dormant: bool = False
    """A recurring fault between two episodes. It keeps its incident open, but its sensor is not listed."""
    is_changed: bool = True
    """Since the last review of its incident."""

    @property
    def is_listed(self) -> bool:
        return not (self.is_minor or self.is_dormant)


class Incident(BaseModel):
    faults: list[FaultState]
    opened_slot: int
    peak_score: float = 0
    opening_evidence: Evidence | None = None
    """Taken shortly after it opened."""
    last_alert: Alert | None = None
    last_affected: dict[str, list[str]] = {}
    """The `groups` and `sensors` of its last episode, while a recurring fault is dormant."""
    reported_count: int = 0
    """The faults that were listed at the last review."""

    @property
    def faults_by_group(self) -> dict[int, list[FaultState]]:
        groups = dict.fromkeys(fault.group for fault in self.faults)
        return {group: [fault for fault in self.faults if fault.group == group] for group in groups}

    @property
    def has_health_fault(self) -> bool:
        return any(fault.finding.check for fault in self.faults)

    @property
    def findings(self) -> list[Finding]:
        return rank_findings([fault for fault in self.faults if fault.is_listed] or self.faults)

    @property
    def score(self) -> float:
        return round(max([fault.score for fault in self.faults], default=0), 3)


class Silence(BaseModel):
    last_slots: dict[int, int]
    """By sensor, the slot of its last reading."""
    feature: str | None = None
    """Set if only this feature is missing, and the sensors still send others."""
    last_alert: Alert | None = None


def rank_findings(faults: list[FaultState]) -> list[Finding]:
    """Return the findings of `faults`, largest weight first."""
    return sorted((fault.finding for fault in faults), key=lambda finding: (-finding.weight, finding.group_feature))
