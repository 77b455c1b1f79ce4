"""Telling one stray reading from the start of a fault."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import ADAPTING, INNOVATION, find_recent_rows
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.state.tables import Row, Table


class GlitchParameters(NamedTuple):
    distant_score: float = 0.6
    """A row with this score is distant."""
    max_rows: int = 2
    """A glitch makes this many rows distant: its own, and the one that returns from it."""
    max_lasting_fraction: float = 0.25
    """Of the squared distance of its jump, what may remain in the next row."""


PARAMETERS = GlitchParameters()


class Peak(Enum):
    CONFIRMED = auto()
    GLITCH = auto()
    UNDECIDED = auto()
    """The next row will tell."""


def classify_peak(block: Row, statistic: int, spans: Table, slot: int) -> Peak:
    """Return whether the recent peak of the distance `statistic` is only one stray reading."""
    positions = find_recent_rows(block, slot - 2 * HOP_SLOTS + 1)
    distances = block["row_distances"][positions, statistic]
    min_distance = block["center"][statistic] + PARAMETERS.distant_score * spans[statistic]
    distant = np.flatnonzero(distances >= min(min_distance, distances.max(initial=-np.inf)))
    if not len(distant) or distant[-1] - distant[0] >= PARAMETERS.max_rows:
        return Peak.CONFIRMED
    if distant[0] == len(positions) - 1:
        return Peak.UNDECIDED
    values, previous_values = np.split(block["rows"][positions[distant[0] : distant[0] + 2]], 2, axis=1)
    changes = (values - previous_values[0]) * block["inverse_scale"][ADAPTING]
    jump, lasting = ((changes @ block["metric"][ADAPTING, INNOVATION]) * changes).sum(axis=1)
    return Peak.GLITCH if lasting < PARAMETERS.max_lasting_fraction * jump else Peak.CONFIRMED
