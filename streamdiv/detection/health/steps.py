"""The check of a lasting step that dwarfs all recent ones, and has a size that the series has hardly shown before.

The statistics report such a step at once, unless they have learned garbage as normal. This check depends on no scale
or threshold that garbage can raise, and it fails only if they have stayed quiet.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Row
from streamdiv.numerics.jit import inline_kernel


class StepParameters(NamedTuple):
    min_ratio: float = 15.0
    """To the largest recent step: about 50 deviations of Gaussian noise."""
    epoch_samples: int = 3 * WINDOW_SLOTS
    """The recent steps are those of this epoch and the previous one. Older ones leave no trace, whatever their size."""
    new_normal_slots: int = 6 * WINDOW_SLOTS
    """Nothing but the series' own past shows the fault, so it ends like the joint model's episodes."""


PARAMETERS = StepParameters()


@inline_kernel
def _get_octave_bit(size: float) -> int:
    return 1 << int(np.float32(size).view(np.int32) >> 23) % 32  # the exponent; sizes 32 octaves apart share a bit


@inline_kernel
def _end_epoch(steps: Row) -> None:
    """Count one occasion for each octave that the previous epoch had and this one has not."""
    ended = steps.octaves[1] & ~steps.octaves[0]
    for count in range(len(steps.counted_octaves) - 1, 0, -1):
        steps.counted_octaves[count] |= ended & steps.counted_octaves[count - 1]
    steps.counted_octaves[0] |= ended
    steps.octaves[0], steps.octaves[1] = 0, steps.octaves[0]
    steps.largest[0], steps.largest[1], steps.sample_count = 0, steps.largest[0], 0


@inline_kernel
def check_step(steps: Row, sample: Row, health: Row, run_length: int) -> bool:
    """Return whether `sample` is still displaced by a step that the statistics have missed.

    `run_length` counts the repeats of the previous value. A step from a long run is the repair of a stuck sensor.
    """
    if steps.start_slot != NEVER:
        is_displaced = (sample.value - steps.origin) / steps.size > 0.5 and not sample.step / steps.size < -0.5
        if not is_displaced or sample.slot - steps.start_slot > PARAMETERS.new_normal_slots:
            health.is_new_normal |= steps.is_failing and is_displaced
            steps.start_slot, steps.is_failing = NEVER, False
    size, largest = abs(sample.step), max(steps.largest[0], steps.largest[1])
    if size > 0:
        is_familiar = steps.counted_octaves[-1] & _get_octave_bit(size)
        is_gross = size > PARAMETERS.min_ratio * largest > 0 and run_length < HOP_SLOTS
        if is_gross and not is_familiar and steps.start_slot == NEVER:
            steps.start_slot, steps.origin, steps.size = sample.slot, sample.value - sample.step, sample.step
        steps.largest[0], steps.octaves[0] = max(steps.largest[0], size), steps.octaves[0] | _get_octave_bit(size)
    steps.sample_count += not math.isnan(size)
    if steps.sample_count == PARAMETERS.epoch_samples:
        _end_epoch(steps)
    return bool(steps.is_failing)
