"""Each value with what was expected of it and its quality flag."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.health.outputs import HEALTH, IMPLAUSIBLE, OUT_OF_RANGE, PASSED, SUSPECT
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.prediction.outputs import BAND_SCALES, BASELINES
from streamdiv.detection.results import Annotations
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS, holds_slot
from streamdiv.detection.state.tables import NAN, NO_ROW, Row, Table, define_record
from streamdiv.detection.state.topology import GAUGE, SERIES
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, pin_signature

GOOD, NOT_EVALUATED, SUSPECT_FLAG, FAIL = 1, 2, 3, 4  # QARTOD

_ANNOTATION = define_record(  # the arrays of `Annotations`
    time=np.int64(0),
    sensor=np.int32(0),
    feature=np.int32(0),
    value=np.float64(0),
    scored_value=NAN,
    expected=NAN,
    lower=NAN,
    upper=NAN,
    flag=np.uint8(0),
    check=np.uint8(0),
    signal_type=np.int8(0),
)


class AnnotatorTables(NamedTuple):
    series_by_sensor_feature: Table
    series: Table
    samples: Table
    slot_records: Table
    health: Table
    baselines: Table
    scores: Table


@inline_kernel
def _annotate_sample(out: Row, tables: AnnotatorTables, row: int, record: Row, slot: int) -> None:
    series, health, baseline = tables.series[row], tables.health[row], tables.baselines[row]
    if out.signal_type != GAUGE:
        out.scored_value = record.value
    out.expected = record.expected
    if not math.isnan(record.scale):
        half_width = np.float32(BAND_SCALES) * record.scale
        out.lower = max(record.expected - half_width, min(baseline.floor, record.expected))
        out.upper = min(record.expected + half_width, max(baseline.ceiling, record.expected))
    check = health.check if health.failed_slot == slot else max(int(record.check), PASSED)
    out.check = IMPLAUSIBLE if check == OUT_OF_RANGE else check
    if check > PASSED:
        out.flag = FAIL
    elif record.check == SUSPECT or series.is_attributed:
        out.flag = SUSPECT_FLAG
    elif not math.isnan(record.scale + tables.scores[series.group_feature].score):
        out.flag = GOOD


@leaf_kernel
def fill_annotations(values: Table, tables: AnnotatorTables, slot: int, offset: int, annotations: Table) -> bool:
    """Write the annotations of `values`. Return whether any value has no series."""
    has_unregistered, lookup = False, tables.series_by_sensor_feature
    for index, entry in enumerate(values):
        out = annotations[index]
        out.time, out.sensor, out.feature, out.value = entry.time + offset, entry.sensor, entry.feature, entry.value
        is_indexed = entry.sensor < lookup.shape[0] and entry.feature < lookup.shape[1]
        row = lookup[entry.sensor, entry.feature] if is_indexed else NO_ROW
        out.signal_type = GAUGE if row == NO_ROW else tables.samples[row].signal_type
        out.scored_value = entry.value if out.signal_type == GAUGE else np.nan
        out.expected = out.lower = out.upper = np.nan
        out.flag, out.check = NOT_EVALUATED, PASSED
        has_unregistered |= row == NO_ROW
        if row != NO_ROW and holds_slot(tables.slot_records[row, slot % RING_BUFFER_SLOTS], slot):
            _annotate_sample(out, tables, row, tables.slot_records[row, slot % RING_BUFFER_SLOTS], slot)
    return has_unregistered


class Annotator:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._state = pipeline, pipeline.state
        self._index: object = None

    def annotate_values(self, values: Table, slot: int) -> Annotations:
        """Annotate the `values` of `slot`, which has just been processed."""
        state, index, rows = self._state, self._pipeline.index, np.empty(len(values), _ANNOTATION.dtype)
        tables = AnnotatorTables(
            index.series_by_sensor_feature, *state.get_tables(SERIES, SAMPLES, SLOT_RECORDS, HEALTH, BASELINES, SCORES)
        )
        offset = self._pipeline.clock.get_offset(slot)
        if pin_signature(fill_annotations)(values, tables, slot, offset, rows) or self._index is not index:
            self._index, self._names = index, (dict(state.sensor_by_row), dict(state.feature_names))
        columns = {name: rows[name] for name in rows.dtype.names or ()}
        return Annotations(**columns, sensors=self._names[0], features=self._names[1])
