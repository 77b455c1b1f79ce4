"""Fill Numba's cache before the tests start, so that parallel workers do not each compile the same kernels."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import streamdiv
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Simulation, load_scenario


def compile_detector():
    scan_site(Simulation(load_scenario("demo")), streamdiv.Detector())


def compile_estimators():
    for dimensions in 1, 2:
        x, y = np.random.default_rng(0).normal(size=(2, 500, dimensions))
        for kind in "l2", "kl":
            streamdiv.divergence(x, y.round(1), kind=kind)
            streamdiv.pairwise_divergences([x, y], kind=kind)
        kde = streamdiv.LocalRegionKDE()
        kde.learn_many(x)
        kde.density(y)
        point = dict(enumerate(y[0]))
        kde = streamdiv.LocalRegionKDE()
        kde.learn_one(point)
        kde.score_one(point)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        for job in [pool.submit(compile_detector), pool.submit(compile_estimators)]:
            job.result()
