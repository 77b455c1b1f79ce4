"""Explicit tables and topologies for unit tests of the stages. Their types match the product's compiled kernels."""

import numpy as np

from streamdiv import Sensor
from streamdiv.core.times import HOUR
from streamdiv.detection.ingest.outputs import CLOCK, VALUE_RECORD
from streamdiv.detection.pipeline import Pipeline, create_state
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.stage import Context, Step
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.topology import SERIES

SLOT_DURATION = HOUR // WINDOW_SLOTS


def create_row(spec, **fields):
    """Return a blank row of the table `spec`, with `fields` set."""
    row = spec.allocate_array(1)[0]
    for name, value in fields.items():
        row[name] = value
    return row


def create_values(*records):
    """Return value records from tuples of (slot, time, value, sensor, feature)."""
    return np.array(list(records), VALUE_RECORD.dtype)


class Site:
    """A pipeline with one registered feature, a window of one hour and nothing learned."""

    def __init__(self, group_sizes, positions=None, **settings):
        self.state = state = create_state()
        state[CLOCK]["window"], state[CLOCK]["watermark"] = HOUR, 10_000 * HOUR
        self.context = Context(state, DetectionSettings(**settings))
        state.feature_names[state.features.allocate_row()] = "level"
        for group, size in enumerate(group_sizes):
            x, y = positions[group] if positions else (None, None)
            for member in range(size):
                state.sensor_by_row[state.sensors.allocate_row()] = Sensor(f"s{member:02}", f"g{group:02}", x=x, y=y)
        self.pipeline = pipeline = Pipeline(self.context)
        values = create_values(*((0, 0, 0.0, sensor, 0) for sensor in state.sensor_by_row))
        pipeline.registry.register_series(pipeline.index, values, 0)
        pipeline.rebuild_index()
        self.index = pipeline.index
        self.series = self.index.series_by_sensor_feature[: sum(group_sizes), 0].astype(np.intp)
        """By sensor."""
        self.group_features = np.unique(state[SERIES]["group_feature"][self.series]).astype(np.intp)
        """By group."""

    def bind_stage(self, stage):
        stage.index = self.index
        stage.bind_tables()
        return stage

    def run_stage(self, stage, slot):
        """Run `stage` alone for `slot`. Return whether it found something that cannot wait for the tick."""
        stage.plan_tasks(plan := Plan(self.index.executor))
        return plan.run_tasks(slot)

    def create_step(self, slot):
        return Step(slot, self.index.executor)

    def write_slots(self, last_slot, **fields):
        """Write (slot, sensor) arrays to the slot records that end at `last_slot`."""
        records = self.state[SLOT_RECORDS]
        for name, values in fields.items():
            slots = np.arange(last_slot - len(values) + 1, last_slot + 1)[:, None]
            records["slot"][self.series, slots % RING_BUFFER_SLOTS] = slots
            records[name][self.series, slots % RING_BUFFER_SLOTS] = values
