"""Predictions and scales, as later stages see them. The slot records hold the recent ones."""

import numpy as np

from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import INFINITY, NAN, NO_ROW, Entity, define_table

PREDICTOR_COUNT = 8  # the site median, and then the peers
HISTORY_STRIDE = WINDOW_SLOTS // 8  # slots per point of a series' history
BAND_SCALES = 2.5  # the half-width of the expected band

BASELINES = define_table(  # a summary of the series' history
    Entity.SERIES,
    "baseline",
    predictors=np.full(PREDICTOR_COUNT, NO_ROW, np.int32),
    point_count=np.int32(0),
    median=NAN,
    mean_abs_deviation=np.float32(0),
    minimum=np.float32(0),
    maximum=np.float32(0),
    floor=-INFINITY,  # the limits at which it saturates, if it does
    ceiling=INFINITY,
    low_frequency_fraction=np.float32(0),  # of its variance
    site_offset=np.float32(0),  # from the site median
)
PREDICTIONS = define_table(  # for the current slot
    Entity.SERIES,
    "prediction",
    residual=NAN,  # in the feature's units; NaN if there is no sample or no baseline
    expected_step=np.float32(0),
    predictor_count=np.int8(0),  # how many had a value
    error_ratio=np.float32(1),  # the usual error of those, over that of all its predictors
    is_eligible_peer=np.True_,
)
SCALES = define_table(
    Entity.SERIES,
    "scale",
    effective_sample_count=np.float32(0),  # a saturated or unfamiliar sample counts for less than one
    mean_abs_residual=np.float32(0),
    step_change=np.float32(0),  # the size of a recent lasting step, in units of the usual one
    is_saturated=np.False_,  # it is at a limit of its range, as expected
)
