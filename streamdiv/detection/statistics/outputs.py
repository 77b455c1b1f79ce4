"""What later stages see of the statistics, besides the raw scores in `table.py`."""

import numpy as np

from streamdiv.density.arrays import KdeArrays, allocate_kde_arrays
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import Entity, State, TableSpec, define_table
from streamdiv.detection.state.topology import BLOCK_FEATURE_COUNT

SYMPTOM_COUNT = 6
RESIDUAL, CONDITIONAL_RESIDUAL, FLATLINE, JITTER, STEP_CHANGE, OUTLIER = range(SYMPTOM_COUNT)
SIGNAL_COUNT = 4  # the first symptoms are also the signals of a slot record
SAMPLE_SIZE = 32
_KDE_CELL_COUNT = 64

WINDOW_SAMPLES = define_table(  # by signal, quantiles of the latest window
    Entity.GROUP_FEATURE,
    "window_sample",
    slot=np.int64(NEVER),
    size=np.zeros(SIGNAL_COUNT, np.int32),
    points=np.zeros((SIGNAL_COUNT, SAMPLE_SIZE), np.float32),
    mean=np.zeros(SIGNAL_COUNT, np.float32),
    mean_log_distance=np.zeros(SIGNAL_COUNT, np.float32),  # to each point's k-th neighbor in the sample
    reference_divergences=np.zeros((SIGNAL_COUNT, 2), np.float32),  # the two smallest, from its own past
)
KDE_TABLES = tuple(
    TableSpec(Entity.FEATURE_BLOCK, f"kde_{name}", array[0, ...])
    for name, array in allocate_kde_arrays(1, BLOCK_FEATURE_COUNT, _KDE_CELL_COUNT)._asdict().items()
)


def get_kde_models(state: State) -> KdeArrays:
    """Return the density of the residuals of each feature block."""
    return KdeArrays(*state.get_tables(*KDE_TABLES))
