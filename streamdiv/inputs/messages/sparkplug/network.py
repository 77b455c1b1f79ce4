"""The state of edge nodes and their devices. Times and intervals are in microseconds."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field

from streamdiv.core.readings import Sensor

type Row = tuple[int, Sensor, dict[str, float]]
_NOT_STORED = Field(exclude=True)
_MAX_LISTED_DEVICES = 100


@dataclass(slots=True)
class Device:
    """A device, or an edge node's own metrics."""

    topic: str
    """A topic that it has published to, from which its subscription is found after a restart."""
    birth_time: int = 0
    """The timestamp of the last birth, or 0."""
    name_by_alias: dict[int, str] = field(default_factory=dict)
    datatypes: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    """The current value of each metric that is a feature."""
    is_waiting: bool = False
    """Whether it has sent data that cannot be decoded without a birth."""
    mean_interval: int = 0
    interval_count: int = 0
    hold_interval: int = 0
    """0 until it is known."""

    sensor: Annotated[Sensor, _NOT_STORED] = Sensor("")  # noqa: RUF009  # a named tuple is immutable
    max_hold_interval: Annotated[int, _NOT_STORED] = 0
    columns: Annotated[dict[str, tuple[Sensor, str] | None], _NOT_STORED] = field(default_factory=dict)
    """The sensor and the feature of each metric, or None if it is excluded."""
    features: Annotated[set[str], _NOT_STORED] = field(default_factory=set)
    change_times: Annotated[dict[str, int], _NOT_STORED] = field(default_factory=dict)
    hold_times: Annotated[dict[str, int], _NOT_STORED] = field(default_factory=dict)
    next_hold_time: Annotated[int | None, _NOT_STORED] = None

    def build_rows(self, time: int, values: dict[str, float]) -> list[Row]:
        """Convert `values`, by metric name, to one row for each sensor."""
        rows: dict[str, Row] = {}
        previous_sensor, row_values = None, {}
        for name, value in values.items():
            if column := self.columns[name]:
                sensor, feature = column
                if sensor is not previous_sensor:
                    previous_sensor, row_values = sensor, rows.setdefault(sensor.name, (time, sensor, {}))[2]
                row_values[feature] = value
        return list(rows.values())

    def update_values(self, values: dict[str, float]) -> None:
        """An invalid value ends the hold of the previous one."""
        self.values |= values
        if not math.isfinite(sum(values.values())):
            self.values = {name: value for name, value in self.values.items() if math.isfinite(value)}

    def end_session(self) -> None:
        """Discard what is valid only until the next birth."""
        self.name_by_alias, self.values = {}, {}


@dataclass(slots=True)
class Node:
    broker: str
    devices: dict[str, Device] = field(default_factory=dict)
    """By id. The node's own metrics have the id ""."""
    birth_time: int = 0
    bd_seq: int | None = None
    seq: int | None = None
    is_online: bool = False
    clock_lead: int = 0
    """How far its timestamps are ahead of their arrival times, or 0."""
    next_request_time: Annotated[int, _NOT_STORED] = 0
    unanswered_request_count: Annotated[int, _NOT_STORED] = 0


class SparkplugStatus(BaseModel):
    nodes: int
    online_nodes: int
    waiting_for_birth: list[str]
    """The nodes and devices whose data cannot be decoded yet, up to 100."""
    sequence_gaps: int
    """How often a node's `seq` showed that messages were lost or reordered."""


@dataclass(slots=True)
class Network:
    nodes: dict[str, Node] = field(default_factory=dict)
    """By broker and name."""
    clock_lag: int | None = None
    """The smallest delay from a timestamp to its arrival."""
    typical_interval: int = 0
    """A running mean over all devices, or 0."""
    sequence_gap_count: int = 0

    def get_status(self) -> SparkplugStatus:
        nodes = self.nodes.values()
        waiting = sorted(device.sensor.name for node in nodes for device in node.devices.values() if device.is_waiting)
        return SparkplugStatus(
            nodes=len(nodes),
            online_nodes=sum(node.is_online for node in nodes),
            waiting_for_birth=waiting[:_MAX_LISTED_DEVICES],
            sequence_gaps=self.sequence_gap_count,
        )
