"""The specification of a synthetic network, from a TOML file or from Python."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from streamdiv.core.errors import UserError, format_validation_error
from streamdiv.core.times import Duration, format_duration, parse_duration
from streamdiv.simulation.faults import DEFAULT_SIZES, FaultKind

MAX_SERIES = 10_000_000
"""The limit on sensors times features, because one reading from every sensor must fit in memory."""
ALL_FEATURES = "*"
_MAX_GENERATED_FEATURES = 1000
_MIN_LENGTH, _MAX_LENGTH = timedelta(milliseconds=1), timedelta(days=36_525)

Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=64)]
"""A name that is safe as an MQTT topic level and as a spreadsheet cell."""
Length = Annotated[Duration, Field(ge=_MIN_LENGTH, le=_MAX_LENGTH)]
Start = Annotated[AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(2100, 1, 1, tzinfo=UTC))]
Deviation = Annotated[float, Field(ge=0)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Switching(_StrictModel):
    """The median durations of the two states of an on/off signal. Each duration is log-normal."""

    on: Length
    off: Length
    variation: float = Field(default=0.2, ge=0, le=3)
    """The standard deviation of a duration's logarithm."""


class Feature(_StrictModel):
    """One measured quantity. All sizes are in its own units; `weather` to `noise` are standard deviations."""

    unit: str | None = None
    level: float = 20.0
    cycle: Literal["daily", "shifts", "daylight"] = "daily"
    """`daily`: a sine that peaks at 15:00. `shifts`: a step on weekdays, 06:00 to 22:00. `daylight`: a solar factor."""
    swing: float = 2.0
    """The amplitude of the `daily` or `shifts` cycle."""
    weather: Deviation = 1.0
    """Slow variation common to the whole site."""
    local: Deviation = 0.0
    """Slow variation common to one group."""
    bias: Deviation = 0.5
    """The constant offset of each sensor."""
    noise: float = Field(default=0.2, gt=0)
    """Sensor-specific noise. Also the unit of a fault's size."""
    resolution: Deviation = 0.0
    lowest: float | None = None
    highest: float | None = None
    switching: Switching | None = None
    """If set, each sensor alternates between its value and 0, like an appliance or a door contact."""

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.lowest is not None and self.highest is not None and self.lowest >= self.highest:
            raise ValueError(f"lowest ({self.lowest:g}) must be less than highest ({self.highest:g})")
        return self


class Fault(_StrictModel):
    """A fault to inject. Groups, and the sensors within each, are numbered from 1."""

    kind: FaultKind
    groups: list[PositiveInt] | None = Field(default=None, min_length=1)
    """The default is the whole site. A plume crosses them in this order."""
    sensors: list[PositiveInt] | None = Field(default=None, min_length=1)
    """The default is all sensors of each group."""
    feature: str | None = None
    """The default is the first feature, or all features for a dropout. `*` selects all features."""
    start: Duration
    """Relative to the scenario's start."""
    length: Length
    size: float | None = None
    values: list[float] = []
    """For `override`, in the feature's unit: each affected reading is replaced by a random one of these."""
    probability: float | None = Field(default=None, gt=0, le=1)
    """The fraction of readings that are affected. The default is 0.1 for `spikes`, and 1 for other kinds."""
    every: Length | None = None
    """The time from the start of one occurrence to the start of the next. If unset, the fault occurs once."""
    count: PositiveInt | None = None
    """The maximum number of occurrences. If unset, they continue until the scenario's end."""
    irregular: bool = False
    """If true, the gaps between occurrences are exponentially distributed, and `every` is the mean interval."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.size is not None and self.kind not in DEFAULT_SIZES:
            raise ValueError(f"a fault of kind {self.kind} has no size")
        if self.kind == "override" and not self.values:
            raise ValueError("a fault of kind override requires `values`, such as [0]")
        if self.kind != "override" and self.values:
            raise ValueError(f"a fault of kind {self.kind} has no `values`")
        if self.every is None and (self.count or self.irregular):
            raise ValueError("`count` and `irregular` require `every`")
        if self.every is not None and self.every <= self.length:
            every, length = format_duration(self.every), format_duration(self.length)
            raise ValueError(f"every ({every}) must be greater than length ({length})")
        return self


class Scenario(_StrictModel):
    """A site of identically configured groups on a square grid, numbered row by row, and its faults."""

    description: str = ""
    seed: int = Field(default=0, ge=0)
    start: Start = datetime(2026, 3, 2, tzinfo=UTC)
    """Its UTC offset defines the local time of the cycles."""
    length: Length = timedelta(days=1)
    period: Length = timedelta(minutes=1)

    site: Name | None = None
    group_name: Name = "group"
    groups: PositiveInt = 9
    sensors_per_group: PositiveInt = 4
    spacing: float = Field(default=10.0, gt=0)
    """The distance between adjacent groups, in meters."""
    origin: tuple[Annotated[float, Field(ge=-80, le=80)], Annotated[float, Field(ge=-180, le=180)]] | None = None
    """The first group's latitude and longitude. If unset, positions are `x` and `y`."""

    features: dict[Name, Feature] = Field(default={"temperature": Feature()}, min_length=1)
    """An integer generates that many default features."""
    autocorrelation: float = Field(default=0.5, ge=0, lt=1)
    """The lag-1 autocorrelation of a sensor's noise."""
    correlation: float = Field(default=0.0, ge=0, lt=1)
    """The correlation between the noise of any two features of one sensor."""
    tails: float | None = Field(default=None, gt=2)
    """The noise's tails are as heavy as Student's t with these degrees of freedom. Gaussian if unset."""
    weather_lasts: Length = timedelta(hours=6)
    """The correlation time of the `weather` and `local` components."""
    jitter: float = Field(default=0.0, ge=0, le=1)
    """The maximum delay of a reading's timestamp, as a fraction of `period`."""
    loss: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of readings that are dropped."""

    faults: list[Fault] = []

    @field_validator("features", mode="before")
    @classmethod
    def _expand_feature_count(cls, features: object) -> object:
        if isinstance(features, int) and features <= _MAX_GENERATED_FEATURES:
            return {f"feature{number}": Feature() for number in range(1, features + 1)}
        return features

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.groups * self.sensors_per_group * len(self.features) > MAX_SERIES:
            raise ValueError(f"groups × sensors_per_group × features may be at most {MAX_SERIES:,}")
        if reserved_names := {"time", "sensor", "group", "site"} & {name.lower() for name in self.features}:
            raise ValueError(f"a feature cannot be named {min(reserved_names)!r}, which is a reserved column name")
        for number, fault in enumerate(self.faults, 1):
            if message := self._find_fault_error(fault):
                raise ValueError(f"fault {number} ({fault.kind}) {message}")
        return self

    def copy_with_length(self, length: timedelta | str) -> Self:
        """Return a copy with the given `length`, without the faults that would start after its end."""
        if not _MIN_LENGTH <= (length := parse_duration(length)) <= _MAX_LENGTH:
            raise UserError(f"length must be from {format_duration(_MIN_LENGTH)} to {format_duration(_MAX_LENGTH)}")
        faults = [fault for fault in self.faults if fault.start < length]
        return self.model_copy(update={"length": length, "faults": faults})

    def _find_fault_error(self, fault: Fault) -> str | None:
        if fault.groups and max(fault.groups) > self.groups:
            return f"names group {max(fault.groups)}, but there are {self.groups}"
        if fault.sensors and max(fault.sensors) > self.sensors_per_group:
            return f"names sensor {max(fault.sensors)}, but a group has {self.sensors_per_group}"
        if fault.feature not in (None, ALL_FEATURES, *self.features):
            return f"names the feature {fault.feature!r}, which is not one of {', '.join(self.features)}"
        if fault.start >= self.length:
            return f"starts after the scenario's end at {format_duration(self.length)}"
        if fault.kind == "relation" and (len(self.features) < 2 or self.correlation == 0):
            return "requires at least two features and a correlation above 0"
        if fault.kind == "relation" and fault.feature == ALL_FEATURES:
            return "requires one feature, because negating the noise of all features preserves their correlation"
        return None


def list_bundled_scenarios() -> dict[str, Path]:
    """Return the paths of the scenario files that ship with the package, by name."""
    wheel_directory, checkout_directory = Path(__file__).parent / "scenarios", Path(__file__).parents[2] / "simulators"
    directory = wheel_directory if wheel_directory.is_dir() else checkout_directory
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def load_scenario(source: str | Path, **overrides: object) -> Scenario:
    """Load a bundled scenario by name, or a TOML file by path. `overrides` replace its keys, unless they are None."""
    bundled = list_bundled_scenarios()
    path = bundled.get(str(source), Path(source))
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise UserError(f"{source} is neither a file nor a bundled scenario ({', '.join(bundled)})") from None
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the scenario {source}: {error}") from None
    try:
        return Scenario.model_validate(document | {key: value for key, value in overrides.items() if value is not None})
    except ValidationError as error:
        raise UserError(f"scenario {source}: {format_validation_error(error, first_index=1)}") from None
