"""Deciding whether a gross step, which the health stage has noticed, needs an alert of its own."""

import math

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.health.outputs import HEALTH, STEPS
from streamdiv.detection.incidents.fault_lifecycle import is_significant_shift
from streamdiv.detection.ingest.outputs import GROUP_CURSORS
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.state.ring_buffer import compute_nan_mean, read_recent_slots
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import State
from streamdiv.detection.state.topology import SERIES

_WAIT_SLOTS = 2 * HOP_SLOTS  # for the statistics, whose diagnosis says more
_MIN_BLIND_RATIO = 2  # of a joint model's deviation to a step that it cannot see; a wide daily range gives about 1
_MAX_GAIN = 3  # sensors respond unequally to one cause, such as the start of the heating


def review_steps(pipeline: Pipeline, slot: int) -> None:
    """At a tick, dismiss the steps that are reported or expected, and fail those that the statistics have missed."""
    state, steps = pipeline.state, pipeline.state[STEPS]
    for row in (steps["start_slot"] != NEVER).nonzero()[0].tolist():
        if steps["is_failing"][row] or not state[GROUP_CURSORS]["is_active"][state[SERIES]["group"][row]]:
            continue
        is_minor = not is_significant_shift(pipeline, row, float(steps["size"][row]))
        if (
            is_minor
            or _is_reported(state, row)
            or _is_expected(state, row, slot)
            or _is_visible_to_joint_model(state, row, slot)
        ):
            pipeline.decide_step(row, is_failure=False)
        elif slot - steps["start_slot"][row] >= _WAIT_SLOTS:
            pipeline.decide_step(row, is_failure=True)


def _is_reported(state: State, row: int) -> bool:
    """Return whether an alert names the sensor, another check covers the series, or nothing may alert yet."""
    series, scores, health = state[SERIES], state[SCORES], state[HEALTH][row]
    siblings = series["group_feature"][(series["sensor"] == series["sensor"][row]) & series["is_attributed"]]
    is_named = series["is_attributed"][row] or not scores["is_minor"][siblings].all()
    is_warming_up = math.isnan(scores["score"][series["group_feature"][row]])
    return bool(is_named or health["is_on_off"] or health["is_failing"] or is_warming_up)


def _is_visible_to_joint_model(state: State, row: int, slot: int) -> bool:
    """Return whether a joint model's deviation is small enough to show the step, which it has then found usual."""
    if not state[SCORES]["is_joint"][state[SERIES]["group_feature"][row]]:
        return False
    scales = read_recent_slots(state, np.array([row]), slot, HOP_SLOTS).scale
    return bool(compute_nan_mean(scales) < _MIN_BLIND_RATIO * abs(state[STEPS]["size"][row]))


def _is_expected(state: State, row: int, slot: int) -> bool:
    """Return whether the step has ended near the expected value, as a repair does, or that value has moved too."""
    step = state[STEPS][row]
    age = min(max(slot - int(step["start_slot"]) + 1, 1), WINDOW_SLOTS)
    recent = read_recent_slots(state, np.array([row]), slot, HOP_SLOTS + age)
    previous, expected = np.split(recent.expected[0], [HOP_SLOTS])
    values = recent.value[0, HOP_SLOTS:]
    expected_shift = compute_nan_mean(expected) - compute_nan_mean(previous)
    has_moved = 1 / _MAX_GAIN < expected_shift / (compute_nan_mean(values) - step["origin"]) < _MAX_GAIN
    has_moved &= compute_nan_mean(np.abs(previous - compute_nan_mean(previous))) < abs(step["size"])  # not by chance
    return bool(has_moved or compute_nan_mean(np.abs(values - expected)) < abs(step["size"]) / 2)
