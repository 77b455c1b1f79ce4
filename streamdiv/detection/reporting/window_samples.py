"""The groups' latest windows, for comparing their distributions."""

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.state.tables import State, Table
from streamdiv.detection.state.topology import GROUP_FEATURES
from streamdiv.detection.statistics.outputs import RESIDUAL, WINDOW_SAMPLES


def read_window_samples(state: State, limit: int) -> dict[str, dict[str, Table]]:
    """Return the latest sample of residuals by feature and group, for the `limit` groups with the highest scores."""
    group_features, windows = state[GROUP_FEATURES], state[WINDOW_SAMPLES]
    rows = np.flatnonzero(windows["size"][:, RESIDUAL] > 0)
    samples: dict[str, dict[str, Table]] = {}
    for row in rows[np.argsort(-np.nan_to_num(state[SCORES]["score"][rows]), kind="stable")]:
        if group := state.group_names.get(int(group_features["group"][row])):
            by_group = samples.setdefault(state.feature_names[int(group_features["feature"][row])], {})
            if len(by_group) < limit:
                by_group[group] = windows["points"][row, RESIDUAL, : windows["size"][row, RESIDUAL]].astype(float)
    return {feature: dict(sorted(samples[feature].items())) for feature in sorted(samples)}
