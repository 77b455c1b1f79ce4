"""The linear algebra of the joint model, against direct formulas."""

import numpy as np
import pytest

from streamdiv.detection.joint.attribution import attribute_distance
from streamdiv.detection.joint.block import ADAPTING, INNOVATION, LEVEL, MAX_BLOCK_SIZE, create_block
from streamdiv.detection.joint.distances import allocate_scratch, impute_missing, marginalize_diagonal
from streamdiv.detection.joint.reference import fit_reference, learn_rows
from streamdiv.detection.joint.selection import cluster_series, select_predictors


def create_covariance(size, seed):
    factors = np.random.default_rng(seed).normal(size=(size, 2))
    return factors @ factors.T + 0.01 * np.eye(size)


@pytest.mark.parametrize("seed", range(5))
def test_imputation_gives_the_distance_of_the_observed_series(seed):
    rng, covariance = np.random.default_rng(seed), create_covariance(9, seed)
    errors, is_missing = rng.normal(size=9), rng.random(9) < 0.5
    observed = errors[~is_missing]
    expected = observed @ np.linalg.solve(covariance[~is_missing][:, ~is_missing], observed)
    precision = np.ascontiguousarray(np.linalg.inv(covariance))
    impute_missing(precision, errors, is_missing, allocate_scratch())
    assert errors @ precision @ errors == pytest.approx(expected)


def test_fit_recovers_a_known_process():
    rng, values = np.random.default_rng(0), np.zeros((15_000, 2))
    for index in range(1, len(values)):
        values[index] = 0.5 * values[index - 1, ::-1] + rng.normal(size=2)
    block = create_block(2)
    block["resolutions"] = 1e-6
    for rows in np.array_split(np.hstack([values[1:], values[:-1]]), 300):
        learn_rows(block["references"][ADAPTING], rows, np.ones(len(rows)))
    fit_reference(block, ADAPTING, np.array([True, False]))
    assert block["inverse_scale"][ADAPTING] == pytest.approx(np.sqrt(0.75), abs=0.02)
    assert block["transition"][ADAPTING] == pytest.approx(np.array([[0, 0.5], [0.5, 0]]), abs=0.03)
    assert block["precision"][ADAPTING, INNOVATION] == pytest.approx(np.eye(2) / 0.75, abs=0.05)
    assert block["metric"][ADAPTING, LEVEL] == pytest.approx(np.diag([1, 0]), abs=0.03)


@pytest.mark.parametrize("faulty", [[2], [0, 5]])
def test_attribution_names_only_the_faulty_series(faulty):
    covariance = create_covariance(12, 0)
    errors = np.random.default_rng(1).multivariate_normal(np.zeros(12), covariance)
    errors[faulty] += 3
    reductions = attribute_distance(np.linalg.inv(covariance), errors, np.ones(12, bool), 40)
    assert np.flatnonzero(reductions).tolist() == faulty


def test_blocks_follow_correlation_and_not_order():
    rng, sources = np.random.default_rng(0), np.arange(150) % 3
    values = rng.normal(size=(3, 96))[sources] + 0.5 * rng.normal(size=(150, 96))
    blocks = list(cluster_series(values))
    assert sorted(sources[block].tolist() for block in blocks) == [[source] * 50 for source in range(3)]
    assert set(sources[select_predictors(values[blocks[0]], values)]) == {sources[blocks[0][0]]}
    assert len(select_predictors(values[blocks[0]], values)) == MAX_BLOCK_SIZE - 50


@pytest.mark.parametrize("seed", range(5))
def test_marginal_diagonal_is_that_of_the_observed_series(seed):
    covariance, is_missing = create_covariance(9, seed), np.random.default_rng(seed).random(9) < 0.5
    marginalize_diagonal(np.ascontiguousarray(np.linalg.inv(covariance)), is_missing, scratch := allocate_scratch())
    expected = np.diag(np.linalg.inv(covariance[~is_missing][:, ~is_missing]))
    assert scratch.diagonal[:9][~is_missing] == pytest.approx(expected)
