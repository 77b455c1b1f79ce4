"""Learning and fitting a reference: a Gaussian over a block's values, and over their changes from slot to slot."""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import INNOVATION, LEVEL, LONG, MAX_BLOCK_SIZE, SAMPLE_ROWS, SPAN_ROWS
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Row, Table


class ReferenceParameters(NamedTuple):
    memory_rows: int = 400 * WINDOW_SLOTS
    """Long, because a plant repeats an operating point only after days."""
    ridge: float = 1e-4
    """Of each variance: no relation is taken as more exact than this."""
    quantization_sigma: float = 0.55
    """Noise that is added, in resolution steps, so that one step is no evidence."""
    wander_rows: float = 4000.0
    """With this many rows, the variance of what changes slowly is doubled: its range has not been seen yet."""
    min_optimism: float = 0.1
    """Bounds the small-sample correction of a fit that has barely more rows than series."""


PARAMETERS = ReferenceParameters()
_NOISE = np.random.default_rng(1).standard_normal((SAMPLE_ROWS, MAX_BLOCK_SIZE))


def learn_rows(reference: Row, rows: Table, weights: Table) -> None:
    """Add `rows` with `weights` to the moments and to the sample of `reference`."""
    total = weights.sum()
    decay = min((PARAMETERS.memory_rows - total) / max(float(reference["weight"]), 1), 1)
    reference["weight"] = decay * reference["weight"] + total
    reference["sums"] = decay * reference["sums"] + weights @ rows
    reference["products"] = decay * reference["products"] + (rows.T * weights) @ rows
    batch_sum = weights @ rows[:, : rows.shape[1] // 2]
    reference["batch_products"] = decay * reference["batch_products"] + np.outer(batch_sum, batch_sum) / (total or 1)
    # Reservoir sampling, with a generator that is a function of the count so that a replay gives the same sample.
    values, count = rows[weights > 0, : rows.shape[1] // 2], int(reference["learned_count"])
    numbers = count + np.arange(len(values))
    draws = np.random.default_rng(count).integers(0, np.minimum(numbers, PARAMETERS.memory_rows) + 1)
    positions = np.where(numbers < SAMPLE_ROWS, numbers, draws)
    reference["sample"][positions[positions < SAMPLE_ROWS]] = values[positions < SAMPLE_ROWS]
    reference["span_means"][positions[positions < SAMPLE_ROWS]] = _compute_span_means(values)[positions < SAMPLE_ROWS]
    reference["learned_count"] += len(values)


def _compute_span_means(values: Table) -> Table:
    """Return, for each row of `values`, the mean of the `SPAN_ROWS` rows nearest to it."""
    span = min(SPAN_ROWS, len(values))
    sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    starts = np.clip(np.arange(len(values)) - span // 2, 0, len(values) - span)
    return np.asarray((sums[starts + span] - sums[starts]) / span)


def compute_quantization_noise(block: Row) -> Table:
    """Return the deviation of the noise that is added to each series, or 0 for one that has never changed."""
    return np.where(np.isfinite(block["resolutions"]), PARAMETERS.quantization_sigma * block["resolutions"], 0.0)


def draw_quantization_noise(block: Row, row_count: int) -> Table:
    return np.asarray(_NOISE[:row_count, : block["size"]] * compute_quantization_noise(block))


def standardize_values(block: Row, values: Table) -> Table:
    """Return the level errors of `values` under the long reference."""
    return np.asarray((values - block["mean"][LONG]) * block["inverse_scale"][LONG])


def find_coarse_members(block: Row) -> Table:
    """Return which series are constant, or vary mostly by that noise, under the long reference."""
    noise = compute_quantization_noise(block)
    return np.asarray((noise == 0) | (2 * (noise * block["inverse_scale"][LONG]) ** 2 > 1))


def fit_reference(block: Row, index: int, is_scored: Table) -> None:
    """Fit the model of the reference `index`. Its distances cover the members `is_scored`, given the others."""
    reference, size = block["references"][index], int(block["size"])
    weight = block["fit_weight"][index] = float(reference["weight"])
    means = reference["sums"] / weight
    mean = block["mean"][index] = means[:size]
    noise = compute_quantization_noise(block)
    correlation, inverse_scale = _standardize(reference["products"] / weight - np.outer(means, means), noise)
    slow = (reference["batch_products"] / weight - np.outer(mean, mean)) * np.outer(inverse_scale, inverse_scale)
    slow_fraction = np.linalg.solve(correlation[:size, :size], slow)
    wander = PARAMETERS.wander_rows / weight * slow @ slow_fraction @ slow_fraction  # only what is nearly all slow
    correlation += np.tile(wander, (2, 2))
    factors = 1 / np.sqrt(np.diag(correlation)[:size])
    correlation *= np.tile(np.outer(factors, factors), (2, 2))
    block["inverse_scale"][index] = inverse_scale * factors

    level, lagged = correlation[:size, :size], correlation[:size, size:]
    transition = block["transition"][index] = np.linalg.solve(correlation[size:, size:], lagged.T).T
    # New rows have larger errors than the fitted ones, the more so the fewer those were.
    optimism = max(1 - size / weight, PARAMETERS.min_optimism)
    covariances = {LEVEL: level / optimism, INNOVATION: (level - transition @ lagged.T) / optimism**3}
    block["inverse_innovation_scale"][index] = is_scored / np.sqrt(np.diag(covariances[INNOVATION]))
    for error, covariance in covariances.items():
        precision = block["precision"][index, error] = np.linalg.inv(covariance)
        block["metric"][index, error] = _condition_on_predictors(precision, is_scored)


def _standardize(covariance: Table, noise: Table) -> tuple[Table, Table]:
    """Return the correlations of a row's values with `noise` added, and the inverse of each series' deviation."""
    scales = np.sqrt(np.diag(covariance).reshape(2, -1).max(axis=0).clip(0) + noise**2)
    inverse_scale = np.divide(1, scales, out=np.zeros_like(scales), where=noise > 0)  # a constant is left out
    correlation = covariance * np.tile(np.outer(inverse_scale, inverse_scale), (2, 2))
    np.fill_diagonal(correlation, 1 + PARAMETERS.ridge)
    return correlation, inverse_scale


def _condition_on_predictors(precision: Table, is_scored: Table) -> Table:
    """Return the matrix of the Mahalanobis distance of the members `is_scored`, given the others."""
    if is_scored.all():
        return precision
    return np.asarray(
        precision[:, is_scored] @ np.linalg.solve(precision[is_scored][:, is_scored], precision[is_scored])
    )
