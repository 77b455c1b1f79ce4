"""The results of the detector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from streamdiv.core.alerts import Alert
from streamdiv.core.readings import Sensor
from streamdiv.core.times import Duration


@dataclass(frozen=True, slots=True)
class Tick:
    """Groups' scores for one window. Groups whose readings came late get a `Tick` of their own at the same time."""

    time: int
    """The window's end, in microseconds since the epoch."""
    groups: tuple[str, ...]
    """The same object from tick to tick, while the site's groups stay the same."""
    scores: NDArray[np.float64]
    """NaN while unknown; 1 is the alert level."""


class Trace(BaseModel):
    """One sensor's feature at each of `Evidence.times`, in the user's units."""

    sensor: str
    feature: str
    observed: list[float | None]
    expected: list[float | None] = []
    low: list[float | None] = []
    high: list[float | None] = []


class Densities(BaseModel):
    """The density of a feature's difference from what was expected, in the user's units."""

    feature: str
    difference: list[float]
    window: list[float]
    reference: list[float]


class Evidence(BaseModel):
    """The data behind an alert. Its size is bounded."""

    times: list[datetime] = []
    traces: list[Trace] = []
    """The sensors that contribute most, largest first."""
    peers: list[Trace] = []
    """The sensors from which the first trace was predicted; observed values only."""
    densities: Densities | None = None
    sensor_blame: dict[str, float] = {}
    """Fractions from 0 to 1, largest first."""
    feature_blame: dict[str, float] = {}


@dataclass(frozen=True, slots=True)
class Annotations:
    """The values of one slot, each with what was expected of it and its quality flag."""

    time: NDArray[np.int64]
    sensor: NDArray[np.int32]
    """Indices into `sensors`, as `feature` is into `features`."""
    feature: NDArray[np.int32]
    value: NDArray[np.float64]
    scored_value: NDArray[np.float32]
    """What `expected` refers to: `value`, except for a counter's rate per hour or an unwrapped angle."""
    expected: NDArray[np.float32]
    """NaN while unknown, like `lower` and `upper`."""
    lower: NDArray[np.float32]
    upper: NDArray[np.float32]
    flag: NDArray[np.uint8]
    """QARTOD's codes: 1 good, 2 not evaluated, 3 suspect, 4 fail."""
    check: NDArray[np.uint8]
    """Indices into `core.alerts.CHECKS`; 0 is none."""
    signal_type: NDArray[np.int8]
    sensors: Mapping[int, Sensor]
    features: Mapping[int, str]


class ClockChange(BaseModel):
    """A lasting jump of most clocks of a site, which the detector followed with all that it had learned."""

    time: datetime
    """By the new clock."""
    step_seconds: float
    """Negative if the clocks went back."""


class WindowChange(BaseModel):
    """The automatic window was too short for the slow sensors and was chosen again. Learning restarts."""

    previous: Duration
    current: Duration


@dataclass(slots=True)
class Output:
    """Everything that one input to the detector produced, in order."""

    ticks: list[Tick] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    evidence: dict[tuple[str, int], Evidence] = field(default_factory=dict)
    """By an alert's `id` and `seq`."""
    annotations: list[Annotations] = field(default_factory=list)
    clock_changes: list[ClockChange] = field(default_factory=list)
    window_changes: list[WindowChange] = field(default_factory=list)
    shed_features: list[str] = field(default_factory=list)
    """Rejected at `max_features`. A name may come again in later outputs."""
    evicted_features: list[str] = field(default_factory=list)
    """Features with few readings that were dropped at `max_features`, in favor of new ones."""

    def extend(self, other: Output) -> None:
        """Append `other`, which came later."""
        self.evidence |= other.evidence
        for name in self.__slots__:
            if name != "evidence":
                getattr(self, name).extend(getattr(other, name))


class Counts(BaseModel):
    """Readings by outcome. `invalid` counts unusable values, and readings from a clock that is far off."""

    accepted: int = 0
    duplicate: int = 0
    late: int = 0
    invalid: int = 0
    shed: int = 0
    """Rejected at `max_sensors` or `max_features`."""


class GroupStatus(BaseModel):
    name: str
    sensors: int
    state: Literal["scored", "warming up", "silent", "too few readings", "delayed"]
    """A value other than `scored` is the reason why the group has no current score."""
    unscored_since: datetime | None
    progress: float
    """Of the warm-up, from 0 to 1."""
    score: float | None


class SensorStatus(BaseModel):
    sensor: str
    group: str
    since: datetime | None = None
    """A silent sensor's last reading."""
    offset_seconds: float | None = None
    """How far a wrong clock is ahead of the site."""


class SiteStatus(BaseModel):
    site: str
    window: Duration | None
    """None until enough readings have come to choose one."""
    grace: Duration | None
    timezone: str
    watermark: datetime | None
    """The event time up to which readings have been scored."""
    scoring_begins: datetime | None
    """When the first group should complete its warm-up; None once one has, or while the window is unknown."""
    readings: Counts
    sensors: int
    features: list[str]
    groups: list[GroupStatus]
    silent: list[SensorStatus]
    bad_clocks: list[SensorStatus]
    clock_change: ClockChange | None = None
    """The latest."""
    unmatched_settings: list[str] = []
    """The keys of the `features` settings that match no feature of the site. Empty until the first slot closes."""


class SeriesTotals(BaseModel):
    """How one sensor's feature has behaved so far. Differences are from what was expected, in the user's units."""

    sensor: str
    group: str
    feature: str
    unit: str | None
    alerted_seconds: float
    unjudged_seconds: float
    summed_difference: float
    """In units times hours: for a power in kW, the kWh gained or lost."""
    incident_difference: float = 0.0
    """The part of `summed_difference` from the time in which an incident named the series."""
    failed_seconds: float = 0.0
    """Time in which its samples failed a health check."""
    signal_type: str = "level"
    """One of `level`, `counter`, `angle` and `switch`."""
    peers: list[tuple[str, str]] = []
    """The group and name of each sensor that currently predicts it."""
    standing_difference: float | None
    """From its peers, if it was already unlike them while the detector learned what is normal."""
    new_normal_difference: float | None
    """The sum of the lasting changes that became the new normal."""
