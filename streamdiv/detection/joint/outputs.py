"""What incident tracking sees of the joint model, besides the scores that it replaces."""

import numpy as np

from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import Entity, Indices, State, define_table

NO_BLOCK = 0
NORMAL, UNINVOLVED, DEVIATING, NEW_NORMAL = range(4)  # UNINVOLVED in an episode of its block

JOINT_SERIES = define_table(
    Entity.SERIES,
    "joint",
    block_id=np.int64(NO_BLOCK),  # the block that scores it
    accepted_slot=np.int64(NEVER),  # when its change became the new normal, until the long reference expects it too
    is_named=np.False_,  # it explains its block's latest score
    status=np.int8(NORMAL),
)


def accept_operating_point(state: State, rows: Indices, slot: int) -> None:
    """Take the present values of the series `rows` as normal: their blocks then alert only on new events."""
    state[JOINT_SERIES]["accepted_slot"][rows] = slot
