"""The two applications in Póczos, Xiong and Schneider: embedding distributions, and group anomaly detection.

    python examples/divergence_paper.py [OUTPUT_DIRECTORY]

Requires matplotlib and scikit-learn. Writes two PNG files.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from streamdiv import pairwise_divergences
from streamdiv.divergences import embed, group_anomaly_scores


def plot_embedding(rng: np.random.Generator) -> Figure:
    """Embed Gaussians on a grid of means and standard deviations, using only their samples."""
    means, deviations = (axis.ravel() for axis in np.meshgrid(np.linspace(-1, 1, 10), np.geomspace(0.6, 1.8, 8)))
    samples = [rng.normal(mean, deviation, 4000) for mean, deviation in zip(means, deviations, strict=True)]
    coordinates = embed(pairwise_divergences(samples, kind="hellinger", k=40), method="isomap")

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    parameters = {"mean": means, "deviation": deviations}
    for axes, (name, values) in zip(figure.subplots(1, 2), parameters.items(), strict=True):
        figure.colorbar(axes.scatter(*coordinates.T, c=values), label=name)
        axes.set(title=f"80 samples, colored by {name}", xticks=[], yticks=[])
    return figure


def plot_group_anomaly(rng: np.random.Generator) -> Figure:
    """Score 30 groups, one of which lies on a ring but has typical points and the same mean and covariance."""
    groups, anomalous_index = rng.normal(size=(30, 200, 2)), 17
    groups[anomalous_index] *= rng.normal(1.4, 0.15, (200, 1)) / np.linalg.norm(
        groups[anomalous_index], axis=1, keepdims=True
    )
    scores = group_anomaly_scores(pairwise_divergences(groups))
    print(f"Group {scores.argmax()} scores {scores.max():.2f}; the next, {np.sort(scores)[-2]:.2f}")

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    scatter_axes, bar_axes = figure.subplots(1, 2, width_ratios=[2, 3])
    scatter_axes.scatter(*groups[:8].reshape(-1, 2).T, s=4, c="silver", label="other groups")
    scatter_axes.scatter(*groups[anomalous_index].T, s=5, c="crimson", label=f"group {anomalous_index}")
    scatter_axes.set(title="No single point is an outlier", aspect="equal")
    scatter_axes.legend(loc="lower right", fontsize="small")
    bar_axes.bar(range(30), scores, color=np.where(np.arange(30) == anomalous_index, "crimson", "silver"))
    bar_axes.set(title="One distribution is an outlier", xlabel="group", ylabel="L2 from its 3 nearest groups")
    return figure


def main(output_directory: str = ".") -> None:
    for name, plot_figure in {"embedding": plot_embedding, "odd-group": plot_group_anomaly}.items():
        path = Path(output_directory, f"divergence-{name}.png")
        plot_figure(np.random.default_rng(0)).savefig(path, dpi=90)
        print("Wrote", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
