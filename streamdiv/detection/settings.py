"""The settings of the detector. All are optional."""

from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from streamdiv.core.names import fold_name
from streamdiv.core.readings import Sensor
from streamdiv.core.times import Duration, ZoneName

Kind = Literal["auto", "level", "counter", "angle", "switch"]
Role = Literal["monitored", "context"]
Direction = Literal["both", "higher", "lower"]


class SeriesOverrides(BaseModel):
    """Settings of some series. A key that is None keeps its value from the less specific tables."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    unit: str | None = None
    kind: Kind | None = None
    """A `counter` only increases, except for resets, and its rate is scored. An `angle` is in degrees.

    A `switch` has a few states, whose durations are checked. A `level` is none of these.
    """
    role: Role | None = None
    """A `context` series, such as weather or a setpoint, predicts others and never alerts."""
    min_change: float | None = Field(default=None, ge=0)
    """The smallest change that matters, in the feature's units.

    By default, the usual sensor accuracy of a recognized quantity.
    """
    direction: Direction | None = None
    valid_range: tuple[float, float] | None = None
    """Readings outside it alert at once, even during warm-up."""

    @model_validator(mode="after")
    def _check_valid_range(self) -> Self:
        if self.valid_range and self.valid_range[0] >= self.valid_range[1]:
            raise ValueError("valid_range must be [lowest, highest]")
        return self


class FeatureSettings(SeriesOverrides):
    """The settings of a feature, or the resolved settings of one series."""

    kind: Kind = "auto"
    role: Role = "monitored"
    direction: Direction = "both"


class SensorSettings(SeriesOverrides):
    """The settings of all features of a sensor or of a group."""

    features: dict[str, SeriesOverrides] = {}
    """Overrides for some of those features, by name or pattern."""


_DEFAULT_SETTINGS = FeatureSettings()


class DetectionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    window: Duration | None = None
    """Chosen from the readings' period if unset."""
    warmup: Duration | None = None
    """Learn for this long before alerting. If unset, each group alerts once it has enough history."""
    grace: Duration | None = None
    """How long a slot waits for late readings. Learned if unset."""
    false_alarm_every: Duration | None = None
    """The budget: one false incident for a site in this long. By default a week, or 1,000 group-windows if longer."""
    divergence: Literal["kl", "l2"] = "kl"
    """The estimator with which the joint model compares a window with its reference."""
    timezone: ZoneName | None = None
    """The site's zone: for seasonal profiles, for summaries, and for times written without one. UTC if unset."""
    features: dict[str, FeatureSettings] = {}
    """By feature name, or by a pattern with `*` and `?`. Letter case and Unicode form are ignored."""
    groups: dict[str, SensorSettings] = {}
    """By group name or pattern. They override `features`, key by key."""
    sensors: dict[str, SensorSettings] = {}
    """By sensor name or pattern. They override `groups`, key by key."""
    max_sensors: int = Field(default=200_000, ge=1)
    max_features: int = Field(default=1_000, ge=1)

    def get_feature_settings(self, name: str) -> FeatureSettings:
        """Return the settings of the most specific key that matches the feature `name`, or the defaults."""
        return _select_table(self.features, name) or _DEFAULT_SETTINGS

    def get_series_settings(self, sensor: Sensor, feature: str) -> FeatureSettings:
        """Return the settings of `feature`, overridden by those of the group of `sensor` and then by its own."""
        settings = self.get_feature_settings(feature)
        for table in _select_table(self.groups, sensor.group or sensor.name), _select_table(self.sensors, sensor.name):
            for overrides in filter(None, [table, table and _select_table(table.features, feature)]):
                values = {key: getattr(overrides, key) for key in SeriesOverrides.model_fields}
                settings = settings.model_copy(update={key: v for key, v in values.items() if v is not None})
        return settings

    def find_unmatched_features(self, names: Collection[str]) -> list[str]:
        """Return the keys of `features` that match none of the feature `names`."""
        return _find_unmatched_keys(self.features, names)

    def find_unmatched_tables(self, sensors: Collection[Sensor], features: Collection[str]) -> Iterator[str]:
        """Yield the name of each table that matches none of `sensors` or `features`, such as `sensors.roof`."""
        yield from (f"features.{key}" for key in self.find_unmatched_features(features))
        for section, tables, field in ("groups", self.groups, "group"), ("sensors", self.sensors, "name"):
            names = {getattr(sensor, field) for sensor in sensors} if tables else ()
            yield from (f"{section}.{key}" for key in _find_unmatched_keys(tables, names))
            for key, table in tables.items():
                yield from (
                    f"{section}.{key}.features.{name}" for name in _find_unmatched_keys(table.features, features)
                )

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: timedelta | None) -> timedelta | None:
        if window is not None and not timedelta(milliseconds=4) <= window <= timedelta(days=366):
            raise ValueError("must be between 4ms and 366d")
        return window

    @field_validator("false_alarm_every")
    @classmethod
    def _check_budget(cls, every: timedelta | None) -> timedelta | None:
        if every == timedelta(0):
            raise ValueError("must be longer than 0s")
        return every


def _select_table[Table](tables: Mapping[str, Table], name: str) -> Table | None:
    """Return the table of the most specific key that matches `name`."""
    if name in tables:
        return tables[name]
    keys = [key for key in tables if _matches_name(key, name)]
    return tables[max(keys, key=_rank_specificity)] if keys else None


def _find_unmatched_keys(tables: Mapping[str, object], names: Collection[str]) -> list[str]:
    return sorted(key for key in tables.keys() - names if not any(_matches_name(key, name) for name in names))


def _matches_name(key: str, name: str) -> bool:
    pattern = fold_name(key).replace("[", "[[]")  # brackets are literal, as in "power [kW]"
    return fnmatchcase(fold_name(name), pattern)


def _rank_specificity(key: str) -> tuple[int, int, str]:
    """Rank by literal characters, then by the fewest wildcards. `key` itself breaks ties."""
    wildcard_count = key.count("*") + key.count("?")
    return len(key) - wildcard_count, -wildcard_count, key
