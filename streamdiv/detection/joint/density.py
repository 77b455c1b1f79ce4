"""Two local-region KDEs for each series, over its level and its residual given the others.

One is of single rows, and knows the operating points: a value between two of them is within the range, but improbable.
The other is of means over a span, which show a shift that is too small for any one row.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.density.arrays import KdeArrays, KdeArrayTuple
from streamdiv.density.grid import add_point
from streamdiv.density.regions import refit_model
from streamdiv.density.scoring import compute_log_density
from streamdiv.detection.joint.block import (
    BUFFER_ROWS,
    LEVEL,
    LONG,
    ROWS,
    SAMPLE_ROWS,
    SPAN_ROWS,
    SPANS,
    get_kde_models,
)
from streamdiv.detection.joint.reference import PARAMETERS as REFERENCE_PARAMETERS
from streamdiv.detection.joint.reference import compute_quantization_noise, draw_quantization_noise, standardize_values
from streamdiv.detection.state.tables import Floats, Indices, Row, Table
from streamdiv.numerics.jit import leaf_kernel, pin_signature


class DensityParameters(NamedTuple):
    """The tuples are for ROWS and SPANS, in deviations of a row and of a mean."""

    min_bandwidths: tuple[float, float] = (0.25, 1.0)
    """So that quantized values do not become spikes of density. Overlapping spans are alike, and need a wider one."""
    linear_ranges: tuple[float, float] = (1.0, 8.0)
    """Coordinates are compressed beyond these, so that a heavy tail does not coarsen the grid."""
    residual_margin: float = 2.0
    """A factor on the deviation of a mean residual, since its regression was fitted to the same rows."""
    quantization_fraction: float = 0.5
    """Of a row's quantization noise, what remains in a mean. Rounding errors repeat while a value is steady."""


PARAMETERS = DensityParameters()
_NOISE = np.random.default_rng(0).standard_normal((2, 1, SAMPLE_ROWS))


@leaf_kernel
def add_points(arrays: KdeArrayTuple, model: int, points: Floats) -> None:
    for point in points:
        add_point(KdeArrays(*arrays), model, point, 1.0)


@leaf_kernel
def compute_surprisals(arrays: KdeArrayTuple, first_model: int, points: Floats, is_observed: Table, out: Table) -> None:
    """Write each member's mean surprisal over its observed `points`, which are by member, row and axis."""
    models, (member_count, row_count, axis_count) = KdeArrays(*arrays), points.shape
    for member in range(member_count):
        out[member] = 0
        for row in range(row_count if models.cell_count[first_model + member] else 0):
            if is_observed[row, member]:
                excess = -compute_log_density(models, first_model + member, points[member, row]) - axis_count
                out[member] += math.log1p(max(excess, 0.0)) / row_count  # a kernel's tail is too thin to be literal


def fit_densities(block: Row, scored: Indices) -> None:
    """Fit the KDEs of the members `scored` to the long reference's sample."""
    reference, count = block["references"][LONG], block["whitened_count"]
    axes = _compute_axes(block["precision"][LONG, LEVEL], scored)
    rows = axes @ standardize_values(block, reference["sample"][:count]).T
    means = axes @ standardize_values(block, reference["span_means"][:count]).T
    means += _estimate_unseen_deviations(block, axes, rows, means)[..., None] * _NOISE[..., :count]
    rows += axes @ (draw_quantization_noise(block, count) * block["inverse_scale"][LONG]).T
    scales = np.maximum(means.std(axis=2, keepdims=True), SPAN_ROWS**-0.5)
    scales[1] *= PARAMETERS.residual_margin

    block["kde_axes"], block["kde"] = (axes, axes / scales), np.zeros_like(block["kde"])
    models = get_kde_models(block)
    for kind, points in (ROWS, _to_points(rows, ROWS)), (SPANS, _to_points(means / scales, SPANS)):
        for member, model in zip(scored.tolist(), (kind * block["size"] + scored).tolist(), strict=True):
            add_points(models[:], model, points[member])
            refit_model(models, model, PARAMETERS.min_bandwidths[kind])


def measure_surprisals(block: Row, models: KdeArrayTuple, row_count: int) -> Table:
    """Return the highest surprisal of any member over the last `row_count` rows, and over the last span."""
    size, positions = int(block["size"]), (block["row_count"] + np.arange(-SPAN_ROWS, 0)) % BUFFER_ROWS
    errors, is_observed = standardize_values(block, block["rows"][positions, :size]), block["is_observed"][positions]
    rows, spans = block["kde_axes"] @ errors.T
    means = np.sort(spans)[..., 1:-1].sum(axis=2, keepdims=True) / (SPAN_ROWS - 2)  # trimmed of one stray reading
    for kind, points, mask in (
        (ROWS, _to_points(rows[..., -row_count:], ROWS), is_observed[-row_count:]),
        (SPANS, _to_points(means, SPANS), 2 * is_observed.sum(axis=0, keepdims=True) > SPAN_ROWS),
    ):
        pin_signature(compute_surprisals)(models, kind * size, points, mask, block["surprisals"][kind])
    return np.asarray(block["surprisals"].max(axis=1))


def _compute_axes(precision: Table, scored: Indices) -> Table:
    """Return two axes for each series: its level given the members that only predict, and its residual given all."""
    covariance, axes = np.linalg.inv(precision[scored][:, scored]), np.zeros((2, *precision.shape))
    axes[0, scored] = covariance @ precision[scored] / np.sqrt(np.diag(covariance))[:, None]
    axes[1] = precision / np.sqrt(np.diag(precision))[:, None]
    return axes


def _estimate_unseen_deviations(block: Row, axes: Table, rows: Table, means: Table) -> Table:
    """Return how much `means` may vary in ways that the reference has not seen: by slow change, and by rounding."""
    variances = rows.var(axis=2) + np.finfo(float).tiny
    slow_fractions = np.minimum(means.var(axis=2), variances) / variances
    wander = REFERENCE_PARAMETERS.wander_rows / block["fit_weight"][LONG] * variances * slow_fractions**3
    rounding = PARAMETERS.quantization_fraction * compute_quantization_noise(block) * block["inverse_scale"][LONG]
    return np.asarray(np.sqrt(wander + axes**2 @ rounding**2))


def _to_points(coordinates: Table, kind: int) -> Floats:
    """Compress `coordinates`, which are by axis, member and row, and order them by member, row and axis."""
    linear_range = PARAMETERS.linear_ranges[kind]
    return np.ascontiguousarray((linear_range * np.arcsinh(coordinates / linear_range)).transpose(1, 2, 0), np.float32)
