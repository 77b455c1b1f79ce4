"""Gaussian mixtures with known densities, for measuring the error of density estimates.

The fifteen one-dimensional mixtures are from Marron and Wand, "Exact mean integrated squared error" (1992).
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import multivariate_normal


@dataclass
class Mixture:
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def draw_sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        component_indices = rng.choice(len(self.weights), n, p=self.weights)
        noise = rng.normal(size=(n, self.means.shape[1]))
        return self.means[component_indices] + np.einsum(
            "nij,nj->ni", np.linalg.cholesky(self.covariances)[component_indices], noise
        )

    def compute_density(self, points: np.ndarray) -> np.ndarray:
        components = zip(self.weights, self.means, self.covariances, strict=True)
        return sum(
            weight * multivariate_normal(mean, covariance).pdf(points) for weight, mean, covariance in components
        )

    def create_quadrature(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return `n` points and weights whose weighted sum approximates an integral over the whole space."""
        if self.means.shape[1] == 1:
            margin = 6 * np.sqrt(self.covariances[:, 0])
            points, step = np.linspace((self.means - margin).min(), (self.means + margin).max(), n, retstep=True)
            return points[:, None], np.full(n, step)
        # Importance sampling at several scales covers the mass of an oversmoothed estimate too.
        scales = np.array([1, 3, 20])
        proposal = Mixture(
            np.outer([0.5, 0.35, 0.15], self.weights).ravel(),
            np.tile(self.means, (3, 1)),
            np.concatenate([scale * self.covariances for scale in scales]),
        )
        points = proposal.draw_sample(n, rng)
        return points, 1 / (n * proposal.compute_density(points))


def create_mixture(*components: tuple, correlation: float = 0.0) -> Mixture:
    """Create a mixture from (weight, mean, deviation) triples. A deviation is a scalar or one value per axis."""
    weights = np.array([weight for weight, _, _ in components], float)
    means = np.array([np.atleast_1d(mean) for _, mean, _ in components], float)
    d = means.shape[1]
    correlation_matrix = np.full((d, d), correlation) + (1 - correlation) * np.eye(d)
    deviations = [np.broadcast_to(deviation, d) for _, _, deviation in components]
    return Mixture(weights / weights.sum(), means, np.array([np.outer(s, s) * correlation_matrix for s in deviations]))


MARRON_WAND = {
    "Gaussian": create_mixture((1, 0, 1)),
    "skewed": create_mixture((1, 0, 1), (1, 1 / 2, 2 / 3), (3, 13 / 12, 5 / 9)),
    "strongly skewed": create_mixture(*((1, 3 * ((2 / 3) ** i - 1), (2 / 3) ** i) for i in range(8))),
    "kurtotic": create_mixture((2, 0, 1), (1, 0, 0.1)),
    "outlier": create_mixture((1, 0, 1), (9, 0, 0.1)),
    "bimodal": create_mixture((1, -1, 2 / 3), (1, 1, 2 / 3)),
    "separated bimodal": create_mixture((1, -1.5, 0.5), (1, 1.5, 0.5)),
    "skewed bimodal": create_mixture((3, 0, 1), (1, 1.5, 1 / 3)),
    "trimodal": create_mixture((9, -1.2, 0.6), (9, 1.2, 0.6), (2, 0, 0.25)),
    "claw": create_mixture((5, 0, 1), *((1, i / 2 - 1, 0.1) for i in range(5))),
    "double claw": create_mixture(
        (0.49, -1, 2 / 3), (0.49, 1, 2 / 3), *((1 / 350, (i - 3) / 2, 0.01) for i in range(7))
    ),
    "asymmetric claw": create_mixture(
        (0.5, 0, 1), *((2.0 ** (1 - i) / 31, i + 0.5, 2.0**-i / 10) for i in range(-2, 3))
    ),
    "asymmetric double claw": create_mixture(
        *((0.46, 2 * i - 1, 2 / 3) for i in range(2)),
        *((1 / 300, -i / 2, 0.01) for i in (1, 2, 3)),
        *((7 / 300, i / 2, 0.07) for i in (1, 2, 3)),
    ),
    "smooth comb": create_mixture(*((2 ** (5 - i), (65 - 96 / 2**i) / 21, 32 / 63 / 2**i) for i in range(6))),
    "discrete comb": create_mixture(
        *((6, (12 * i - 15) / 7, 2 / 7) for i in range(3)), *((1, 2 * i / 7, 1 / 21) for i in (8, 9, 10))
    ),
}


def create_multiscale_mixtures(d: int) -> dict[str, Mixture]:
    """Return mixtures of separated modes with different widths, which is the case that local regions target."""
    ones = np.ones(d)
    return {
        "narrow and broad": create_mixture((1, 0 * ones, 0.2), (1, 5 * ones, 1)),
        "three widths": create_mixture((3, -5 * ones, 0.15), (4, 0 * ones, 1), (3, 6 * ones, 0.5)),
        "rare narrow": create_mixture((1, 0 * ones, 0.2), (6, 6 * ones, 1)),
        "apart on one axis": create_mixture((1, 0 * ones, 0.25), (1, 5 * np.eye(d)[0], 1)),
    }


def create_general_mixtures(d: int) -> dict[str, Mixture]:
    ones, first_axis = np.ones(d), np.eye(d)[0]
    corners = 4 * (np.arange(2**d)[:, None] >> np.arange(d) & 1)
    return {
        "Gaussian": create_mixture((1, 0 * ones, 1)),
        "overlapping": create_mixture((1, 0 * ones, 1), (1, 2.5 * first_axis, 1)),
        "overlapping, diagonal": create_mixture((1, 0 * ones, 1), (1, 2 * ones, 1)),
        "peak inside": create_mixture((2, 0 * ones, 1), (1, 0 * ones, 0.2)),
        "corners": create_mixture(*((1, corner, 1) for corner in corners)),
        "crossed": create_mixture((1, 0 * ones, 0.3 + first_axis), (1, 0 * ones, 1.3 - first_axis)),
        "correlated 0.5": create_mixture((1, 0 * ones, 1), correlation=0.5),
        "correlated 0.9": create_mixture((1, 0 * ones, 1), correlation=0.9),
    }
