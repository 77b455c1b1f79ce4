"""Compare the local-region KDE with SciPy's on modes of different widths.

    python examples/density_paper.py [OUTPUT_DIRECTORY]

Requires matplotlib. Writes one PNG file.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde, norm

from streamdiv import LocalRegionKDE

MEANS = np.array([[-3.5, -2.5], [0.5, 1.5], [4.5, -2.0]])
DEVIATIONS = np.array([0.25, 1.0, 0.5])


def main(output_directory: str = ".") -> None:
    rng = np.random.default_rng(0)
    mode = rng.integers(3, size=2000)
    points = rng.normal(MEANS[mode], DEVIATIONS[mode, None], (2000, 2))
    local_kde, scipy_kde = LocalRegionKDE(), gaussian_kde(points.T)
    local_kde.learn_many(points)

    x, y = np.linspace(-5.5, 7, 180), np.linspace(-4.5, 5, 130)
    grid = np.dstack(np.meshgrid(x, y)).reshape(-1, 2)
    truth = norm.pdf(grid[:, None], MEANS, DEVIATIONS[:, None]).prod(axis=2).mean(axis=1)
    densities = {"Truth": truth, "LocalRegionKDE": local_kde.density(grid), "gaussian_kde": scipy_kde(grid.T)}

    figure = Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplot_mosaic([list(densities), ["marginal"] * 3])
    for name, density in densities.items():
        error = ((density - truth) ** 2).sum() * (x[1] - x[0]) * (y[1] - y[0])
        title = f"{name}, error {error:.4f}" if error else name
        print(title)
        levels = np.geomspace(0.003, 1, 9)
        panels[name].contourf(x, y, density.reshape(len(y), len(x)), levels, norm="log", cmap="Blues")
        panels[name].set_title(title, fontsize="medium")
    for axis, draw_line in enumerate([panels["LocalRegionKDE"].axvline, panels["LocalRegionKDE"].axhline]):
        for region in local_kde.regions(axis)[1:]:
            draw_line(region.low, color="grey", linestyle=":", linewidth=1)

    marginal = panels["marginal"]
    marginal.fill_between(x, norm.pdf(x[:, None], MEANS[:, 0], DEVIATIONS).mean(axis=1), color="0.85", label="truth")
    marginal.plot(x, local_kde.marginal(0, x), label="LocalRegionKDE")
    marginal.plot(x, scipy_kde.marginal(0)(x), label="gaussian_kde")
    marginal.set_title("The marginal on the first axis", fontsize="medium")
    marginal.legend()
    path = Path(output_directory, "density-beside-scipy.png")
    figure.savefig(path, dpi=90)
    print("Wrote", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
