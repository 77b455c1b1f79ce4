"""Calls the kernels that a detector needs from its first tick on, so that they are compiled and cached by then."""

import numpy as np

from streamdiv.core.times import HOUR
from streamdiv.detection.pipeline import Pipeline, create_state
from streamdiv.detection.reporting.evidence import evaluate_marginal, fit_density
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.stage import Context, Step
from streamdiv.detection.state.slots import HOP_SLOTS


def compile_tick_kernels() -> None:
    pipeline = Pipeline(Context(create_state(), DetectionSettings()), threads=1)
    pipeline.clock.record["window"] = HOUR
    step = Step(HOP_SLOTS, pipeline.index.executor)
    pipeline.score_tick(step)
    pipeline.learn(step)
    evaluate_marginal(fit_density(np.zeros(1)), 0, 0, np.zeros(1))


if __name__ == "__main__":
    compile_tick_kernels()
