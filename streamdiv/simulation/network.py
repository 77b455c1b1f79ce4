"""Generation of a scenario's sensors, ground truth and readings."""

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

import numpy as np

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import to_micros
from streamdiv.simulation.faults import DEFAULT_SIZES, Floats, Injection, Injector
from streamdiv.simulation.scenario import ALL_FEATURES, Fault, Feature, Scenario
from streamdiv.simulation.signals import Signals

_MILLISECOND = 1000
_METERS_PER_DEGREE = 111_195
_VALUES_PER_BATCH = 1 << 16
_MAX_OCCURRENCES = 10_000  # of one fault; each is an item of `truth`, with its own state in the injector
_RING_RADIUS = 0.25  # of the circle on which a group's sensors lie, as a fraction of the group spacing


class Simulation:
    """A synthetic network with a `layout` and the ground `truth` of its faults. Iterating yields its readings.

    Every iteration yields the same readings. A fault changes only its own sensors, feature and time interval.

    >>> simulation = Simulation(Scenario(groups=3, sensors_per_group=2, length="1h"))
    >>> sum(len(readings) for readings in simulation)
    360
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.features = tuple(scenario.features)
        self.start = to_micros(scenario.start) // _MILLISECOND * _MILLISECOND
        self.end = self.start + to_micros(scenario.length)
        self.layout = Layout(_generate_sensors(scenario))
        self.sensors = self.layout.sensors
        self.truth = tuple(
            injection
            for fault_number, fault in enumerate(scenario.faults, 1)
            for injection in self._resolve_fault(fault, fault_number)
        )
        """One item per occurrence of each fault."""

    def __iter__(self) -> Iterator[Readings]:
        return self.generate_batches()

    def generate_batches(self, steps: int | None = None) -> Iterator[Readings]:
        """Yield the readings ordered by time, then by sensor name, `steps` periods per batch, in constant memory."""
        scenario, sensor_count = self.scenario, len(self.sensors)
        period = to_micros(scenario.period)
        batch_duration = period * (steps or max(1, _VALUES_PER_BATCH // (sensor_count * len(self.features))))
        signal_rng, jitter_rng, loss_rng = np.random.default_rng(scenario.seed).spawn(3)
        signals = Signals(scenario, signal_rng)
        signal_injector = Injector([fault for fault in self.truth if fault.kind != "override"], scenario.seed)
        override_injector = Injector([fault for fault in self.truth if fault.kind == "override"], scenario.seed + 1)
        for batch_start in range(self.start, self.end, batch_duration):
            step_times = np.arange(batch_start, min(batch_start + batch_duration, self.end), period)
            values, scale, noise = signals.generate_steps(step_times)
            time, rows = np.repeat(step_times, sensor_count), np.arange(len(values))
            if scenario.jitter:
                delays = jitter_rng.random(len(time)) * (scenario.jitter * period) // _MILLISECOND
                time += delays.astype(np.int64) * _MILLISECOND
                rows = np.argsort(time, kind="stable")
            if scenario.loss:
                rows = rows[loss_rng.random(len(rows)) >= scenario.loss]
            if scenario.jitter or scenario.loss:
                time = time[rows]
                values, scale, noise = (array.take(rows, axis=0) for array in (values, scale, noise))
            readings = Readings(time, (rows % sensor_count).astype(np.int32), values, self.sensors, self.features)
            readings = signal_injector.inject_faults(readings, scale, noise)
            for column, feature in enumerate(scenario.features.values()):
                readings.values[:, column] = _quantize_values(readings.values[:, column], feature)
            if len(readings):
                # Overrides follow the quantization, because a sentinel may lie outside the feature's limits.
                yield override_injector.inject_faults(readings)

    def readings(self) -> Readings:
        """Return all readings as one batch."""
        steps = math.ceil(self.scenario.length / self.scenario.period)
        empty_columns = np.empty(0, np.int64), np.empty(0, np.int32), np.empty((0, len(self.features)))
        return next(self.generate_batches(steps), Readings(*empty_columns, self.sensors, self.features))

    def _resolve_fault(self, fault: Fault, fault_number: int) -> list[Injection]:
        """Return one injection per occurrence of `fault`."""
        group_size = self.scenario.sensors_per_group
        groups, members = fault.groups or range(1, self.scenario.groups + 1), fault.sensors or range(1, group_size + 1)
        indices = dict.fromkeys((group - 1) * group_size + member - 1 for group in groups for member in members)
        sensors = tuple(self.sensors[index] for index in indices)
        feature = fault.feature or (ALL_FEATURES if fault.kind == "dropout" else self.features[0])
        starts = list(islice(self._generate_start_times(fault, fault_number), _MAX_OCCURRENCES + 1))[: fault.count]
        if len(starts) > _MAX_OCCURRENCES:
            raise UserError(
                f"fault {fault_number} ({fault.kind}) occurs more than {_MAX_OCCURRENCES:,} times; "
                "increase `every`, or set `count`"
            )
        return [
            Injection(
                kind=fault.kind,
                sensors=sensors,
                feature=None if feature == ALL_FEATURES else feature,
                start=start,
                end=start + to_micros(fault.length),
                size=DEFAULT_SIZES.get(fault.kind) if fault.size is None else fault.size,
                values=tuple(fault.values),
                probability=fault.probability,
            )
            for start in starts
        ]

    def _generate_start_times(self, fault: Fault, fault_number: int) -> Iterator[int]:
        """Yield the start of each occurrence of `fault`, up to the scenario's end."""
        start, length = self.start + to_micros(fault.start), to_micros(fault.length)
        rng = np.random.default_rng([self.scenario.seed, fault_number, 1])  # the 1 separates it from the injector's
        while start < self.end:
            yield start
            if fault.every is None:
                return
            gap = to_micros(fault.every) - length
            start += length + (round(rng.exponential(gap) / _MILLISECOND) * _MILLISECOND if fault.irregular else gap)


def _generate_sensors(scenario: Scenario) -> Iterator[Sensor]:
    """Yield the sensors: groups on a grid, each group on a circle. Names are zero-padded to sort numerically."""
    column_count, group_size = math.ceil(math.sqrt(scenario.groups)), scenario.sensors_per_group
    radius = _RING_RADIUS if group_size > 1 else 0.0
    for group_index in range(scenario.groups):
        group = f"{scenario.group_name}-{group_index + 1:0{len(str(scenario.groups))}}"
        row, column = divmod(group_index, column_count)
        for member in range(group_size):
            sensor = Sensor(f"{group}-{member + 1:0{len(str(group_size))}}", group, scenario.site)
            angle = 2 * math.pi * (member + 0.5) / group_size
            x = scenario.spacing * (column + radius * math.cos(angle))
            y = scenario.spacing * (row + radius * math.sin(angle))
            if scenario.origin is None:
                yield sensor._replace(x=round(x, 3) + 0.0, y=round(y, 3) + 0.0)
            else:
                lat, lon = scenario.origin
                lon += x / (_METERS_PER_DEGREE * math.cos(math.radians(lat)))
                yield sensor._replace(lat=round(lat + y / _METERS_PER_DEGREE, 6), lon=round((lon + 180) % 360 - 180, 6))


def _quantize_values(values: Floats, feature: Feature) -> Floats:
    """Round `values` to the feature's resolution, and clip them to its limits."""
    if feature.resolution:
        # The second rounding turns 21.700000000000003 into 21.7, and adding zero turns −0 into 0.
        decimals = -int(Decimal(str(feature.resolution)).as_tuple().exponent)
        values = np.round(np.rint(values / feature.resolution) * feature.resolution, decimals) + 0.0
    return np.clip(values, feature.lowest, feature.highest)
