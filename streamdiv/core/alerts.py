"""The alert schema: the message that every sink and subscriber receives."""

from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

Kind = Literal["anomaly", "silence"]
Status = Literal["firing", "updated", "resolved"]
Reason = Literal["recovered", "merged", "accepted", "new-normal", "expired"]
Basis = Literal["peers", "past", "range", "rhythm"]
Change = Literal["higher", "lower", "noisier", "stuck", "shape", "relation"]
Check = Literal["flatline", "outage", "implausible", "spikes", "duration"]
CHECKS: tuple[Check | None, ...] = (None, *get_args(Check))


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class FeatureChange(_FrozenModel):
    """How one feature deviates, with `observed` and `expected` in the user's units."""

    name: str
    change: Change
    observed: float | None
    expected: float | None
    unit: str | None = None
    check: Check | None = None
    """The health check that failed, or None for a statistical anomaly."""


class Location(_FrozenModel):
    """A circle around the affected sensors.

    If `lat` and `lon` are set, `y` and `x` equal them and `radius` is in meters.
    """

    x: float
    y: float
    radius: float
    lat: float | None = None
    lon: float | None = None


class Alert(_FrozenModel):
    """One message about an incident. `id` and `seq` are deterministic, so together they identify a duplicate."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    id: str
    seq: int
    kind: Kind
    status: Status
    time: AwareDatetime
    started: AwareDatetime
    site: str
    score: float
    peak: float | None = None
    """An anomaly's highest score so far."""
    groups: list[str]
    """The groups that are currently affected; in a `resolved` alert, the groups last affected."""
    sensors: list[str]
    basis: Basis
    features: list[FeatureChange]
    """Ordered by contribution to the score, largest first."""
    place: Location | None = None
    summary: str
    scope: Literal["local", "site"] = "local"
    """`site` when the whole site changed together."""
    delayed: bool = False
    """True if the underlying readings arrived long after the site's other readings of that time."""
    recurring: bool = False
    """The fault has returned after a pause. The incident then stays open between its episodes."""
    degradation: str | None = None
    """Set if the alert is about the daemon's own ability to detect: its cause, such as `dropped-readings`."""
    reason: Reason | None = None
    into: str | None = None
    """If `reason` is `merged`, the id of the incident that continues this one."""
    url: str | None = None
    """The URL of the incident's page, if the dashboard's address is configured."""


def select_worst_alert(alerts: Iterable[Alert]) -> Alert:
    """Return an incident's highest-scoring alert, preferring any other to a `resolved` one, which has no details."""
    return max(alerts, key=lambda alert: (alert.status != "resolved", alert.score))


def get_peak_score(alerts: Iterable[Alert]) -> float:
    """Return an incident's highest score, which may have occurred between two of its `alerts`."""
    return max(alert.peak or alert.score for alert in alerts)
