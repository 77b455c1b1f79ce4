"""The flatline check: one value for far longer than a working sensor holds one."""

import math

import numpy as np

from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.state.slots import NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import INFINITY, MAX_COUNT, NAN, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel

RUNS = define_table(  # the current run of equal samples
    Entity.SERIES,
    "constant_run",
    value=NAN,
    start_slot=np.int64(NEVER),
    length=np.int32(0),  # repeats
    peer_changes=np.float32(0),  # how often a typical peer has changed during it
    peer_low=INFINITY,  # the range of the peers' median during it
    peer_high=-INFINITY,
    is_flatline=np.False_,
    longest_length=np.float32(0),  # of the earlier runs that were no fault; it decays
    accepted_value=NAN,  # a constant value that the operator has accepted as normal
)


@inline_kernel
def update_run(run: Row, sample: Row, summary: Row) -> None:
    if sample.value != run.value or sample.abs_step > 0:
        is_usual = not run.is_flatline and run.value != 0
        run.longest_length = max(run.longest_length * (1 - 1 / PARAMETERS.memory_samples), run.length * is_usual)
        run.value, run.start_slot, run.length, run.is_flatline = sample.value, sample.slot, 0, False
        run.peer_changes, run.peer_low, run.peer_high = 0, np.inf, -np.inf
    else:
        run.length = min(run.length + 1, MAX_COUNT)
    if summary.peer_count >= PARAMETERS.min_peers:
        run.peer_changes += summary.changed_fraction
        run.peer_low, run.peer_high = min(run.peer_low, summary.median), max(run.peer_high, summary.median)


@inline_kernel
def check_flatline(run: Row, sample: Row, profile: Row, summary: Row, saturation_slots: int) -> bool:
    """Return whether the current `run` contradicts the peers, or else the series' own past."""
    if run.length < PARAMETERS.flatline_changes:
        return False
    if run.value == 0 and summary.trough >= 0:  # idle, as a load or a flow is; the outage check covers that
        return False
    is_contradicted = summary.coherence >= PARAMETERS.coherence and run.peer_changes >= PARAMETERS.flatline_changes
    margin = PARAMETERS.saturation_margin * (profile.maximum - profile.minimum)
    if margin > 0 and not profile.minimum + margin < run.value < profile.maximum - margin:
        # It may be saturated, like humidity in fog, but then its peers are near that limit too.
        distance = max(run.value - run.peer_low, run.peer_high - run.value)
        is_far = distance > PARAMETERS.saturation_range_fraction * summary.typical_range
        run.is_flatline |= is_contradicted and is_far and sample.slot - run.start_slot >= saturation_slots
        return bool(run.is_flatline and summary.constant_fraction < 0.5)
    resolution = summary.resolution if math.isinf(sample.resolution) else max(sample.resolution, summary.resolution)
    min_movement = max(
        PARAMETERS.flatline_resolution_steps * resolution, PARAMETERS.flatline_range_fraction * summary.typical_range
    )
    own_changes = run.length * profile.change_count / profile.sample_count
    is_unprecedented = run.length >= PARAMETERS.flatline_hold_ratio * run.longest_length
    # Working peers that have not moved much show a calm period, in which a fine sensor can hold one value for long.
    has_working_peers = summary.peer_count >= PARAMETERS.min_peers and summary.constant_fraction < 0.5
    min_changes = PARAMETERS.flatline_changes * (PARAMETERS.flatline_calm_factor if has_working_peers else 1)
    is_usually_changing = profile.change_count >= 2 * WINDOW_SLOTS and own_changes >= min_changes
    run.is_flatline |= (is_contradicted and run.peer_high - run.peer_low > min_movement) or (
        is_usually_changing and is_unprecedented
    )
    return bool(run.is_flatline)
