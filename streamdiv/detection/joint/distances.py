"""The work of one slot: each series' expected value given the others, and how unusual the whole row is."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.outputs import PASSED, SUSPECT
from streamdiv.detection.joint.block import (
    ADAPTING,
    ADAPTING_DISTANCE,
    BREADTH,
    BUFFER_ROWS,
    DISTANCE,
    INNOVATION,
    LEVEL,
    LONG,
    MAX_BLOCK_SIZE,
    BlockArrays,
)
from streamdiv.detection.joint.reference import PARAMETERS as REFERENCE_PARAMETERS
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, get_good_value, holds_slot
from streamdiv.detection.state.slots import NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Table
from streamdiv.detection.state.topology import COUNTER
from streamdiv.divergences.kernels import compute_dither
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.robust import compute_asinh


class DistanceParameters(NamedTuple):
    min_distance: float = 3.0
    """A smaller squared distance is no evidence, however calm the series have been."""
    breadth_weight: float = 2.0
    """Of a distance that compresses each series' innovation, so that many jumps outweigh one large jump."""
    volatility_rate: float = 0.04
    """Per row, which gives a half-life of a third of a window."""
    min_volatility: float = 0.01
    """Added to it, as a fraction of the usual variance, and so is the quantization noise."""
    max_long_excess: float = 4.0
    """The long reference's log distances count up to this far above the adapting one's.

    Otherwise a small change of a nearly constant series would outweigh every later event for as long as it lasts.
    """
    max_row_influence: float = 10.0
    """A row's weight lets it add at most this multiple to a variance, so that one gross value blinds no reference."""
    max_predictor_residual: float = math.asinh(4)
    """Beyond it, a predictor that another block scores may be faulty, and is not used."""
    max_step_slots: int = WINDOW_SLOTS // 2
    """After a longer gap there is no innovation."""


PARAMETERS = DistanceParameters()
_UNIT_DITHER = math.sqrt(12)
_QUANTIZATION_SIGMA = REFERENCE_PARAMETERS.quantization_sigma
_HEALTHY = 2  # in scratch, after LEVEL and INNOVATION: the level errors without the faulty series


class SeriesTables(NamedTuple):
    series: Table
    joint: Table
    samples: Table
    predictions: Table
    slot_records: Table


class Scratch(NamedTuple):
    values: Table
    is_missing: Table
    errors: Table
    previous_errors: Table
    diagonal: Table
    distances: Table
    indices: Table
    matrix: Table


def allocate_scratch() -> Scratch:
    size = MAX_BLOCK_SIZE
    return Scratch(
        np.zeros(size),
        np.zeros((3, size), bool),
        np.zeros((3, size)),
        np.zeros(size),
        np.zeros(size),
        np.zeros((2, 3)),
        np.zeros(size, np.intp),
        np.zeros((size, size + 1)),
    )


@inline_kernel
def _compute_dot(row: Table, vector: Table) -> float:
    total = 0.0
    for i in range(len(row)):
        total += row[i] * vector[i]
    return total


@inline_kernel
def _compress_distance(distance: float) -> float:
    return math.log(max(distance, PARAMETERS.min_distance))


@noinline_kernel
def impute_missing(precision: Table, errors: Table, is_missing: Table, scratch: Scratch) -> None:
    """Replace the missing `errors` with their conditional means, which marginalizes them in every distance."""
    missing, system, count = scratch.indices, scratch.matrix, 0
    for i in range(len(precision)):
        if is_missing[i]:
            errors[i], missing[count], count = 0.0, i, count + 1
    for i in range(count):
        system[i, count] = -_compute_dot(precision[missing[i]], errors)
        for j in range(count):
            system[i, j] = precision[missing[i], missing[j]]
    for pivot in range(count):  # Gauss-Jordan elimination; the matrix is positive definite
        for i in range(count):
            factor = system[i, pivot] / system[pivot, pivot] * (i != pivot)
            for j in range(pivot, count + 1):
                system[i, j] -= factor * system[pivot, j]
    for i in range(count):
        errors[missing[i]] = system[i, count] / system[i, i]


@noinline_kernel
def marginalize_diagonal(precision: Table, is_missing: Table, scratch: Scratch) -> None:
    """Set `scratch.diagonal` to the diagonal of the precision of the members that are not missing."""
    size, factors, count = len(precision), scratch.matrix, 0
    for i in range(size):
        scratch.diagonal[i] = precision[i, i]
    for pivot in range(size):  # the Cholesky factor's rows for the missing members
        if is_missing[pivot]:
            for i in range(size):
                factors[count, i] = precision[pivot, i]
                for earlier in range(count):
                    factors[count, i] -= factors[earlier, pivot] * factors[earlier, i]
            root = math.sqrt(factors[count, pivot])
            for i in range(size):
                factors[count, i] /= root
                scratch.diagonal[i] -= 0.0 if is_missing[i] else factors[count, i] ** 2
            count += 1


@inline_kernel
def _is_scored(tables: SeriesTables, row: int, block_id: int) -> bool:
    return bool(row != NO_ROW and tables.joint[row].block_id == block_id)


@inline_kernel
def _read_value(tables: SeriesTables, row: int, is_own: bool, block_id: int, slot: int) -> float:
    record = tables.slot_records[row, slot % RING_BUFFER_SLOTS]
    if row == NO_ROW or not holds_slot(record, slot):
        return np.nan
    if is_own:
        return float(record.value) if _is_scored(tables, row, block_id) and record.check <= PASSED else np.nan
    is_faulty = tables.series[row].is_attributed or abs(record.residual) > PARAMETERS.max_predictor_residual
    return np.nan if is_faulty else get_good_value(record)


@inline_kernel
def _read_row(tables: SeriesTables, block: BlockArrays, scratch: Scratch, block_id: int, slot: int) -> float:
    """Read the values of `slot`. Return their weight for learning, or NaN if the block's own series have none."""
    has_sample, weight, last = False, 1.0, (block.row_count[0] - 1) % BUFFER_ROWS
    is_contiguous = slot - block.row_slots[last] <= PARAMETERS.max_step_slots
    for i, row in enumerate(block.members):
        scratch.values[i] = _read_value(tables, row, block.is_own[i], block_id, slot) - block.origin[i]
        is_missing = scratch.is_missing[LEVEL, i] = math.isnan(scratch.values[i])
        scratch.is_missing[INNOVATION, i] = is_missing or not (is_contiguous and block.is_observed[last, i])
        if _is_scored(tables, row, block_id):
            has_sample |= tables.samples[row].is_current
            weight *= tables.slot_records[row, slot % RING_BUFFER_SLOTS].check != SUSPECT
    return weight * is_contiguous if has_sample else np.nan


@inline_kernel
def _measure_distances(block: BlockArrays, reference: int, scratch: Scratch) -> float:
    """Compute the errors under `reference`, and update its peaks. Return the larger squared distance."""
    size, mean, inverse_scale = len(block.members), block.mean[reference], block.inverse_scale[reference]
    for i in range(size):
        scratch.errors[LEVEL, i] = (scratch.values[i] - mean[i]) * inverse_scale[i]
        scratch.previous_errors[i] = (block.previous[i] - mean[i]) * inverse_scale[i]
    distances, peaks = scratch.distances[reference], block.peak_distances[reference]
    for kind in range(2):
        errors, distance = scratch.errors[kind], 0.0
        for i in range(size if kind == INNOVATION else 0):
            errors[i] = scratch.errors[LEVEL, i] - _compute_dot(block.transition[reference, i], scratch.previous_errors)
        impute_missing(block.precision[reference, kind], errors, scratch.is_missing[kind], scratch)
        for i in range(size):
            distance += errors[i] * _compute_dot(block.metric[reference, kind, i], errors)
        distances[kind] = _compress_distance(distance)
        for i in range(size if distances[kind] > peaks[kind] else 0):
            block.peak_errors[reference, kind, i] = errors[i]
    breadth = 0.0
    for i in range(size):
        breadth += compute_asinh(scratch.errors[INNOVATION, i] * block.inverse_innovation_scale[reference, i]) ** 2
    distances[BREADTH] = _compress_distance(breadth)
    for kind in range(len(peaks)):
        peaks[kind] = max(peaks[kind], distances[kind])
    return math.exp(max(distances[LEVEL], distances[INNOVATION]))


@inline_kernel
def _measure_local_distance(block: BlockArrays, scratch: Scratch) -> None:
    """Measure the adapting reference's innovations against their recent size: a jump says more in a calm period."""
    distance = 0.0
    for i, factor in enumerate(block.inverse_innovation_scale[ADAPTING]):
        if not scratch.is_missing[INNOVATION, i] and block.inverse_scale[ADAPTING, i] > 0:
            square = (scratch.errors[INNOVATION, i] * factor) ** 2
            noise = _QUANTIZATION_SIGMA * block.resolutions[i] * block.inverse_scale[ADAPTING, i] * factor
            distance += square / (block.volatility[i] + PARAMETERS.min_volatility + noise**2)
            block.volatility[i] += PARAMETERS.volatility_rate * (square - block.volatility[i])
    block.peak_local_distance[0] = max(block.peak_local_distance[0], _compress_distance(distance))


@inline_kernel
def _write_expectations(
    tables: SeriesTables, block: BlockArrays, reference: int, scratch: Scratch, block_id: int, slot: int
) -> None:
    """Replace the predictions of the block's own series with their conditional distributions under `reference`."""
    precision, errors = block.precision[reference, LEVEL], scratch.errors[_HEALTHY]
    for i, row in enumerate(block.members):  # a series that an alert names predicts no other
        errors[i] = scratch.errors[LEVEL, i]
        scratch.is_missing[_HEALTHY, i] = scratch.is_missing[LEVEL, i] or tables.series[row].is_attributed
    impute_missing(precision, errors, scratch.is_missing[_HEALTHY], scratch)
    marginalize_diagonal(precision, scratch.is_missing[_HEALTHY], scratch)  # or it would predict itself through them
    for i, row in enumerate(block.members):
        inverse_scale = block.inverse_scale[reference, i]
        if _is_scored(tables, row, block_id) and tables.samples[row].is_current and inverse_scale > 0:
            record = tables.slot_records[row, slot % RING_BUFFER_SLOTS]
            expected = (errors[i] - _compute_dot(precision[i], errors) / scratch.diagonal[i]) / inverse_scale
            expected += block.mean[reference, i] + block.origin[i]
            record.expected = max(expected, 0.0) if tables.samples[row].signal_type == COUNTER else expected
            record.scale = 1 / (inverse_scale * math.sqrt(scratch.diagonal[i]))
            tables.predictions[row].residual = record.value - record.expected
            if not scratch.is_missing[LEVEL, i]:
                record.residual = compute_asinh(tables.predictions[row].residual / record.scale)


@inline_kernel
def _append_row(block: BlockArrays, scratch: Scratch, slot: int) -> None:
    """Append the row for learning. A missing value is drawn from its distribution under the adapting reference."""
    size, position = len(block.members), block.row_count[0] % BUFFER_ROWS
    for i in range(size):
        value, inverse_scale = scratch.values[i], block.inverse_scale[ADAPTING, i]
        if scratch.is_missing[LEVEL, i]:
            noise = _UNIT_DITHER * compute_dither(i, 0, slot) / math.sqrt(block.precision[ADAPTING, LEVEL, i, i])
            error = (scratch.errors[LEVEL, i] + noise) / inverse_scale if inverse_scale else 0.0
            value = block.mean[ADAPTING, i] + error
        block.rows[position, i], block.rows[position, size + i] = value, block.previous[i]
        block.previous[i], block.is_observed[position, i] = value, not scratch.is_missing[LEVEL, i]
    block.row_slots[position] = slot
    block.row_count[0] += 1


@inline_kernel
def _sum_distances(peaks: Table) -> float:
    return float(peaks[LEVEL] + peaks[INNOVATION] + PARAMETERS.breadth_weight * peaks[BREADTH])


@leaf_kernel
def combine_distances(peaks: Table) -> tuple[float, float, float]:
    """Return the statistics DISTANCE, ADAPTING_DISTANCE and UNCAPPED_DISTANCE of the log distances `peaks`."""
    adapting, long = _sum_distances(peaks[ADAPTING]), _sum_distances(peaks[LONG])
    return adapting + min(long, adapting + PARAMETERS.max_long_excess), adapting, adapting + long


@leaf_kernel
def process_row(
    tables: SeriesTables,
    block: BlockArrays,
    scratch: Scratch,
    block_id: int,
    slot: int,
) -> bool:
    """Measure the row of `slot`, and predict it if the block is ready. Return whether it cannot wait for the tick."""
    weight, is_accepted = _read_row(tables, block, scratch, block_id, slot), False
    if math.isnan(weight):
        return False
    for row in block.members:
        is_accepted |= _is_scored(tables, row, block_id) and tables.joint[row].accepted_slot != NEVER
    for reference in LONG, ADAPTING:  # the adapting reference's errors remain in `scratch`
        influence = _measure_distances(block, reference, scratch) / block.fit_weight[reference]
        limit = min(PARAMETERS.max_row_influence / influence, 1.0)
        block.row_weights[reference, block.row_count[0] % BUFFER_ROWS] = weight * limit
        if not math.isnan(block.center[DISTANCE]) and reference == (ADAPTING if is_accepted else LONG):
            _write_expectations(tables, block, reference, scratch, block_id, slot)
    _measure_local_distance(block, scratch)
    row_distances = block.row_distances[block.row_count[0] % BUFFER_ROWS]
    row_distances[DISTANCE], row_distances[ADAPTING_DISTANCE], _ = combine_distances(scratch.distances)
    _append_row(block, scratch, slot)
    statistic = ADAPTING_DISTANCE if is_accepted else DISTANCE
    return bool(combine_distances(block.peak_distances)[statistic] >= block.alert_distances[statistic])
