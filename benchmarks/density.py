"""The local-region KDE: error and speed against SciPy's `gaussian_kde`, and speed against River's half-space trees.

Error is the integrated squared error, averaged over seeds, with 2,000 points. All three use their defaults.
"""

import time

import numpy as np
from river.anomaly import HalfSpaceTrees
from scipy.stats import gaussian_kde

from benchmarks.harness import measure_best_time, report_comparison, report_figure
from benchmarks.mixtures import MARRON_WAND, Mixture, create_general_mixtures, create_multiscale_mixtures
from streamdiv import LocalRegionKDE


def estimate_with_local_regions(points: np.ndarray, queries: np.ndarray, **options) -> np.ndarray:
    kde = LocalRegionKDE(**options)
    kde.learn_many(points)
    return kde.density(queries)


def estimate_with_scipy(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return gaussian_kde(points.T)(queries.T)


def measure_errors(truth: Mixture, estimate, n: int = 2000, seed_count: int = 8, **options) -> tuple[float, float]:
    """Return the mean integrated squared error of `estimate`, and its variance component."""
    queries, weights = truth.create_quadrature(2000, np.random.default_rng(seed_count))
    samples = (truth.draw_sample(n, np.random.default_rng(seed)) for seed in range(seed_count))
    estimates = np.array([estimate(points, queries, **options) for points in samples])
    squared_errors = (estimates - truth.compute_density(queries)) ** 2
    return (
        squared_errors.mean(axis=0) @ weights,
        estimates.var(axis=0, ddof=1) @ weights,
        estimates.var(axis=0, ddof=1) @ weights,
    )


def report_accuracy() -> None:
    print("Error of gaussian_kde divided by that of LocalRegionKDE")
    cases = {f"1-D {name}": (truth, 4 if name.endswith("comb") else 0.87) for name, truth in MARRON_WAND.items()}
    for d in 2, 3, 4:
        cases |= {f"{d}-D {name}": (truth, 4) for name, truth in create_multiscale_mixtures(d).items()}
        cases |= {f"{d}-D {name}": (truth, 0.87) for name, truth in create_general_mixtures(d).items()}
    for name, (truth, target) in cases.items():
        ratio = measure_errors(truth, estimate_with_scipy)[0] / measure_errors(truth, estimate_with_local_regions)[0]
        report_figure(f"  {name}", ratio, "×", at_least=target)


def report_regularization() -> None:
    print("Variance and total error without regularization, relative to those with it (500 points)")
    for name in "Gaussian", "corners", "crossed", "peak inside":
        columns = []
        for d in 2, 3, 4:
            enabled, disabled = (
                measure_errors(create_general_mixtures(d)[name], estimate_with_local_regions, 500, 20, regularised=flag)
                for flag in (True, False)
            )
            columns.append(f"{d}-D {disabled[1] / enabled[1]:4.1f}× {disabled[0] / enabled[0]:4.1f}×")
        print(f"  {name:14}" + "    ".join(columns))


def report_sliding_window_speed(d: int, window: int = 5000, batch_size: int = 50) -> None:
    stream = create_multiscale_mixtures(d)["three widths"].draw_sample(3 * window, np.random.default_rng(0))
    kde = LocalRegionKDE(window=window)
    kde.learn_many(stream[:window])
    starts = range(window, len(stream), batch_size)

    def update_incrementally() -> None:
        for start in starts:
            kde.density(stream[start : start + batch_size])
            kde.learn_many(stream[start : start + batch_size])

    def refit_each_batch() -> None:
        for start in starts:
            estimate_with_scipy(stream[start - window : start], stream[start : start + batch_size])

    seconds = measure_best_time(update_incrementally, 3, time.process_time)
    baseline_seconds = measure_best_time(refit_each_batch, 2, time.process_time)
    case = f"score and learn {batch_size}, window of {window:,}, {d}-D"
    report_comparison(case, seconds, "gaussian_kde", baseline_seconds, count=len(starts), unit="batches", target=20)


def report_single_point_speed(d: int) -> None:
    points = np.random.default_rng(0).normal(0.5, 0.1, (10_000, d))  # the trees expect values from 0 to 1
    rows = [dict(zip("abcd", point, strict=False)) for point in points.tolist()]

    def time_model(model) -> float:
        def process_rows() -> None:
            for row in rows:
                model.score_one(row)
                model.learn_one(row)

        return measure_best_time(process_rows, 3, time.process_time)

    seconds, baseline_seconds = time_model(LocalRegionKDE()), time_model(HalfSpaceTrees(seed=0))
    case = f"score_one and learn_one, {d}-D"
    report_comparison(case, seconds, "HalfSpaceTrees", baseline_seconds, count=len(rows), unit="points", target=2)


def main() -> None:
    report_accuracy()
    report_regularization()
    for d in 1, 2, 3, 4:
        report_sliding_window_speed(d)
    for d in 1, 3:
        report_single_point_speed(d)


if __name__ == "__main__":
    main()
