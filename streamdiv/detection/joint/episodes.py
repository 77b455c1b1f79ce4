"""From a block's calibrated statistics to its score, and to the episodes in which it is anomalous."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import (
    ADAPTING_DISTANCE,
    DISTANCE,
    DIVERGENCE,
    LOCAL_DISTANCE,
    UNCAPPED_DISTANCE,
    WINDOW_STATISTICS,
)
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import Row, Table


class EpisodeParameters(NamedTuple):
    recovery_score: float = 0.6
    """Well below 1, so that a score near the threshold is one episode."""
    new_normal_ticks: int = 6 * WINDOW_SLOTS // HOP_SLOTS
    """An episode is the new normal when the adapting reference has expected this many of its ticks."""
    window_gain: float = 0.1
    """Above 1, a window's statistic adds this much per e-fold. It tells that a change lasts, not how large it is."""
    local_weight: float = 0.4
    """Of the local distance, in a score below the alert level. Its tail is too heavy to decide an alert."""
    hold_decay: float = 0.3
    """In spreads per tick. The onset of a fault scores highest, and that evidence fades at this rate."""
    hold_spreads: float = 1.5
    """The held score is at most this, plus `hold_gain` for each spread by which the window's divergence is raised."""
    hold_gain: float = 2.0
    max_held_score: float = 0.99
    """Below 1, so that it opens no incident."""
    max_known_score: float = 0.8
    """A lasting change that has been reported raises the score only to this, so that it hides no new event."""


PARAMETERS = EpisodeParameters()


def compute_long_score(scores: Table) -> float:
    """Return the highest of the `scores`, by statistic, that take the long reference into account."""
    window_score = float(np.fmax.reduce(scores[WINDOW_STATISTICS]))
    if window_score > 1:
        window_score = 1 + PARAMETERS.window_gain * math.log(window_score)
    return float(np.fmax(scores[DISTANCE], window_score))


def compute_block_score(block: Row, scores: Table, statistics: Table, spans: Table, is_accepted: bool) -> float:
    """Return the score of a tick that `advance_episode` has counted."""
    long_score = compute_long_score(scores)
    if is_accepted:
        block["held_score"] = 0
        return float(max(scores[ADAPTING_DISTANCE], limit_known_score(long_score)))
    if not block["open_ticks"]:
        return _hold_score(block, _blend_local_score(scores[DISTANCE], scores[LOCAL_DISTANCE]), statistics, spans)
    # A window's statistics count only in an episode, and are news only at its first tick.
    window_score = long_score if block["open_ticks"] == 1 else limit_known_score(long_score)
    return _hold_score(block, max(scores[DISTANCE], window_score), statistics, spans)


def _blend_local_score(score: float, local_score: float) -> float:
    """Rank a tick without an alert higher in a calm period than in a busy one. It stays below the alert level."""
    blended = score + PARAMETERS.local_weight * (local_score - score) if local_score == local_score else score
    return max(min(blended, max(score, limit_known_score(blended))), 0)


def _hold_score(block: Row, score: float, statistics: Table, spans: Table) -> float:
    """Return `score`, or what remains of an earlier alert's while the window still differs from the reference."""
    spread = float(block["spread"][DISTANCE] / spans[DISTANCE])
    remaining = float(block["held_score"]) - PARAMETERS.hold_decay * spread
    divergence = (statistics[DIVERGENCE] - block["center"][DIVERGENCE]) / block["spread"][DIVERGENCE]
    limit = spread * (PARAMETERS.hold_spreads + PARAMETERS.hold_gain * divergence)
    held = max(min(remaining, limit), 0) if limit == limit else 0
    block["held_score"] = max(held, score if score >= 1 else 0)
    return max(score, _limit_score(held, PARAMETERS.max_held_score))


def limit_known_score(score: float) -> float:
    return _limit_score(score, PARAMETERS.max_known_score)


def _limit_score(score: float, limit: float) -> float:
    """Map `score` to below `limit`, keeping its order and leaving a low one unchanged."""
    low = PARAMETERS.recovery_score
    width = limit - low
    return score if score <= low else low + width * math.tanh((score - low) / width)


def advance_episode(block: Row, scores: Table, is_accepted: bool) -> bool:
    """Count a tick with `scores`. Return whether the episode has thereby become the new normal."""
    score = scores[ADAPTING_DISTANCE] if is_accepted else compute_long_score(scores)
    lasting_score = score if is_accepted else max(score, scores[UNCAPPED_DISTANCE])
    is_open = score >= 1 or (block["open_ticks"] > 0 and lasting_score >= PARAMETERS.recovery_score)
    block["open_ticks"] += 1
    block["stable_ticks"] += scores[ADAPTING_DISTANCE] < 1
    is_new_normal = bool(is_open and block["stable_ticks"] >= PARAMETERS.new_normal_ticks)
    if is_new_normal or not is_open:
        block["open_ticks"] = block["stable_ticks"] = 0
    return is_new_normal
