"""The kNN divergence of a block's latest window from a sample of its long reference."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv import divergences
from streamdiv.detection.joint.block import LEVEL, LONG, MAX_BLOCK_SIZE, SAMPLE_ROWS, find_recent_rows
from streamdiv.detection.joint.reference import draw_quantization_noise, standardize_values
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Floats, Row, Table
from streamdiv.divergences.kernels import compute_mean_log, encode_rank, estimate_kl, search_brute_force
from streamdiv.numerics.jit import leaf_kernel, pin_signature


class DivergenceParameters(NamedTuple):
    k: int = 3
    """The neighbor whose distance is used; a larger one blurs a window of this size."""
    span_slots: int = WINDOW_SLOTS // 2
    """The window that is compared."""
    min_rows: int = 7
    """With fewer in the window there is no divergence."""
    dither_sigma: float = 0.3
    """In deviations. Without it the rows of a calm window are so close together that they resemble no other."""


PARAMETERS = DivergenceParameters()
_RANK_BETWEEN, _RANK_WITHIN = encode_rank(PARAMETERS.k), encode_rank(PARAMETERS.k + 1)  # a point is its own nearest
_DITHER = np.random.default_rng(0).standard_normal((SAMPLE_ROWS + WINDOW_SLOTS, MAX_BLOCK_SIZE))


@leaf_kernel
def estimate_window_kl(window: Floats, sample: Floats, distances: Floats) -> float:
    """Return the kNN estimate of KL(`window` ‖ `sample`). Both have one row per axis. `distances` is scratch."""
    axis_count, size = window.shape
    search_brute_force(window, window, _RANK_WITHIN, distances)
    log_within = compute_mean_log(distances, size)
    search_brute_force(window, sample, _RANK_BETWEEN, distances)
    return estimate_kl(log_within, compute_mean_log(distances, size), size, sample.shape[1], axis_count)


def fit_whitened_sample(block: Row) -> None:
    reference = block["references"][LONG]
    count = block["whitened_count"] = min(int(reference["learned_count"]), SAMPLE_ROWS)
    errors = standardize_values(block, reference["sample"][:count] + draw_quantization_noise(block, count))
    eigenvalues, eigenvectors = np.linalg.eigh(block["metric"][LONG, LEVEL])
    block["whitening"] = eigenvectors * np.sqrt(eigenvalues.clip(0))
    block["whitened_sample"][:, :count] = _whiten_errors(block, errors, _DITHER[:count])


def read_window_errors(block: Row, slot: int) -> Table:
    """Return the level errors of the latest window under the long reference, by row."""
    positions = find_recent_rows(block, slot - PARAMETERS.span_slots + 1)
    values = block["rows"][positions, : block["size"]]
    return standardize_values(block, values + draw_quantization_noise(block, len(values)))


def measure_divergence(block: Row, slot: int) -> float:
    """Return the divergence, per axis, of the latest window from the long reference's sample, or NaN."""
    errors, size = read_window_errors(block, slot), int(block["size"])
    if len(errors) < PARAMETERS.min_rows:
        return math.nan
    window = _whiten_errors(block, errors, _DITHER[-len(errors) :])
    sample = np.ascontiguousarray(block["whitened_sample"][:, : block["whitened_count"]])
    if block["is_l2"]:  # relative to the L2 norm of a whitened Gaussian, since it shrinks with every axis
        distance = divergences.divergence(window.T, sample.T, "l2", PARAMETERS.k, resolution=0, corrected=False)
        return 2 * math.log1p(distance * math.pow(4 * math.pi, size / 4)) / size
    return float(pin_signature(estimate_window_kl)(window, sample, np.empty(len(errors), np.float32))) / size


def _whiten_errors(block: Row, errors: Table, dither: Table) -> Table:
    """Return one row per axis."""
    whitened = errors @ block["whitening"] + PARAMETERS.dither_sigma * dither[:, : block["size"]]
    return np.ascontiguousarray(whitened.T, np.float32)
