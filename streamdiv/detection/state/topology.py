"""Which rows belong together, and which are under alert. Every stage reads these tables; none writes them."""

import numpy as np

from streamdiv.detection.state.slots import FOREVER, NEVER
from streamdiv.detection.state.tables import NO_ROW, Entity, define_table

SITE_GROUP = 0  # the row of the group that holds the site medians
BLOCK_FEATURE_COUNT = 4
COVARIATE_COUNT = BLOCK_FEATURE_COUNT - 1
PEER_GROUP_COUNT = 12

AUTO_TYPE = -1
GAUGE, COUNTER, ANGLE = range(3)  # signal types

SENSORS = define_table(
    Entity.SENSOR,
    "topology",
    salt=np.int64(0),
    group=np.int32(NO_ROW),  # until that group has a row
    first_slot=np.int64(FOREVER),
)
FEATURES = define_table(Entity.FEATURE, "topology", salt=np.int64(0))
GROUPS = define_table(Entity.GROUP, "topology", start_slot=np.int64(NEVER))
SERIES = define_table(
    Entity.SERIES,
    "topology",
    sensor=np.int32(NO_ROW),  # NO_ROW for a site median
    group=np.int32(NO_ROW),
    feature=np.int32(NO_ROW),
    group_feature=np.int32(NO_ROW),
    site_series=np.int32(NO_ROW),  # the series that holds the site median of its feature
    salt=np.int32(0),
    covariate_indices=np.full(COVARIATE_COUNT, NO_ROW, np.int32),  # its sensor's other series in the feature block
    is_alerted=np.False_,  # its group feature is under alert
    is_attributed=np.False_,  # the alert names it
    is_learning_suspended=np.False_,
    start_slot=np.int64(NEVER),
)
GROUP_FEATURES = define_table(
    Entity.GROUP_FEATURE,
    "topology",
    group=np.int32(NO_ROW),
    feature=np.int32(NO_ROW),
    block=np.int32(NO_ROW),
    axis=np.int32(0),  # in that feature block
    first_member=np.int32(0),  # in `Index.series_by_group_feature`
    member_count=np.int32(0),
    peers=np.full(PEER_GROUP_COUNT, NO_ROW, np.int32),  # the group features that it is compared with
    is_site_wide=np.False_,  # it is a site median over several groups
    is_alerted=np.False_,
    is_learning_suspended=np.False_,
    start_slot=np.int64(NEVER),  # when it last began to learn
)
FEATURE_BLOCKS = define_table(
    Entity.FEATURE_BLOCK,
    "topology",
    group=np.int32(NO_ROW),
    salt=np.int32(0),
    first_point=np.int32(0),  # in `Index.block_points`
    point_count=np.int32(0),
)
TABLES = SENSORS, FEATURES, GROUPS, SERIES, GROUP_FEATURES, FEATURE_BLOCKS
