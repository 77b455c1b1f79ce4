"""Divergences: error against closed forms, and speed against the same estimate on SciPy's `cKDTree`."""

import math
import time
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from benchmarks.harness import measure_best_time, report_comparison, report_figure
from streamdiv import divergence, pairwise_divergences

SEED_COUNT = 20


def compute_gaussian_divergence(kind: str, d: int, shift: float, alpha: float = 0.5) -> float:
    """Return the exact divergence between two unit Gaussians whose means are `shift` apart."""
    return {
        "l2": math.sqrt(2 * (4 * math.pi) ** (-d / 2) * (1 - math.exp(-(shift**2) / 4))),
        "kl": shift**2 / 2,
        "renyi": alpha * shift**2 / 2,
        "hellinger": math.sqrt(1 - math.exp(-(shift**2) / 8)),
    }[kind]


def estimate_per_seed(
    distribution: str, shift: float, d: int, n: int = 2000, seed_count: int = SEED_COUNT, **options
) -> np.ndarray:
    """Estimate, per seed, the divergence of a unit "normal" or "uniform" sample from one shifted along axis 0."""
    pairs = (getattr(np.random.default_rng(seed), distribution)(size=(2, n, d)) for seed in range(seed_count))
    return np.array([divergence(x, y + shift * np.eye(d)[0], **options) for x, y in pairs])


def report_accuracy() -> None:
    print(
        f"Error of the mean of {SEED_COUNT} seeds, n = 2,000, in 1, 2 and 3 dimensions (in brackets, corrected=False)"
    )
    cases = [("normal", shift, {"kind": "l2"}) for shift in (0.5, 1, 3, 10)]
    cases += [("uniform", shift, {"kind": "l2"}) for shift in (0.25, 0.5, 2)]
    cases += [("normal", 1, {"kind": kind}) for kind in ("kl", "hellinger")]
    cases += [("normal", 1, {"kind": "renyi", "alpha": alpha}) for alpha in (0.5, 0.9, 1.5)]
    for distribution, shift, options in cases:
        columns = []
        for d in 1, 2, 3:
            expected = (
                compute_gaussian_divergence(d=d, shift=shift, **options)
                if distribution == "normal"
                else math.sqrt(2 * min(shift, 1))
            )
            corrected, uncorrected = (
                estimate_per_seed(distribution, shift, d, corrected=flag, **options).mean() / expected - 1
                for flag in (True, False)
            )
            columns.append(f"{corrected:+6.1%} ({uncorrected:+6.1%})")
        print(f"  {' '.join(map(str, options.values())):10} {distribution:8}{shift:>5} apart   " + "   ".join(columns))

    print("Root mean square error, 2-D Gaussians 1 apart, n = 125, 500, 2,000 and 8,000")
    for kind in "l2", "kl", "renyi", "hellinger":
        expected = compute_gaussian_divergence(kind, 2, 1)
        errors = (estimate_per_seed("normal", 1, 2, n, kind=kind) / expected - 1 for n in (125, 500, 2000, 8000))
        print(f"  {kind:10}" + "".join(f"{math.sqrt(np.mean(error**2)):8.1%}" for error in errors))

    for d in 1, 2, 3:
        pairs = (np.round(2 * np.random.default_rng(seed).normal(size=(2, 2000, d))) / 2 for seed in range(SEED_COUNT))
        max_error = max(abs(divergence(x, y, "kl", raw=True)) for x, y in pairs)
        report_figure(f"KL of one {d}-D Gaussian rounded to σ/2, worst seed", max_error, at_most=0.1)


def compute_scipy_kl_matrix(samples: list[np.ndarray], k: int = 5) -> np.ndarray:
    """Compute the KL matrix with SciPy, building one tree and running one within-sample search per sample."""
    trees = [cKDTree(x) for x in samples]
    matrix = np.zeros((len(samples), len(samples)))
    for i, x in enumerate(samples):
        within = np.log(trees[i].query(x, [k + 1])[0]).mean()
        for j, tree in enumerate(trees):
            if i != j:
                between = np.log(tree.query(x, [k])[0]).mean()
                matrix[i, j] = x.shape[1] * (between - within) + math.log(tree.n / (len(x) - 1))
    return matrix


def report_matrix_speed() -> None:
    rng = np.random.default_rng(0)
    for n, count in (32, 40), (200, 30), (1024, 8), (4096, 4), (16_384, 2), (100_000, 2):
        for d in (1, 2, 3, 8) if n <= 4096 else (1, 2, 3):
            samples = [rng.normal(size=(n, d)) for _ in range(count)]
            baseline_seconds = measure_best_time(
                partial(compute_scipy_kl_matrix, samples), 1 if n * d > 8000 else 2, time.process_time
            )
            for kind in "kl", "l2":
                seconds = measure_best_time(
                    partial(pairwise_divergences, samples, kind=kind, threads=1), 2, time.process_time
                )
                case, target = f"{kind} matrix, {count} samples of {n:,} in {d}-D", 10 if (n, d) == (200, 3) else 1
                report_comparison(
                    case, seconds, "cKDTree", baseline_seconds, count=count * (count - 1), unit="pairs", target=target
                )


def compute_scipy_kl(x: np.ndarray, y: np.ndarray, k: int = 5) -> float:
    ratios = cKDTree(y).query(x, [k])[0] / cKDTree(x).query(x, [k + 1])[0]
    return x.shape[1] * np.log(ratios).mean() + math.log(len(y) / (len(x) - 1))


def report_single_call_speed() -> None:
    """Time single calls. The baseline has no validation, no tie handling, and no reverse search to correct bias."""
    for n, repeats in (32, 500), (256, 100), (4096, 20):
        x, y = np.random.default_rng(0).normal(size=(2, n, 3))
        seconds, baseline_seconds = (
            measure_best_time(partial(divergence, x, y, "kl"), repeats),
            measure_best_time(partial(compute_scipy_kl, x, y), repeats),
        )
        report_comparison(f"one kl divergence, samples of {n:,} in 3-D", seconds, "cKDTree", baseline_seconds, target=1)


def main() -> None:
    report_accuracy()
    report_matrix_speed()
    report_single_call_speed()


if __name__ == "__main__":
    main()
