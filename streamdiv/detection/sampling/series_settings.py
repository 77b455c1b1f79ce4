"""The stage that resolves the settings of each series, for the kernels of the later stages."""

import numpy as np

from streamdiv.detection.ingest.outputs import SENSOR_CLOCKS
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS, resolve_series_settings
from streamdiv.detection.settings import FeatureSettings
from streamdiv.detection.stage import Context, RowSelection, Stage
from streamdiv.detection.state.tables import NO_ROW, Indices
from streamdiv.detection.state.topology import ANGLE, AUTO_TYPE, COUNTER, GAUGE, SERIES

_SIGNAL_TYPES = {"auto": AUTO_TYPE, "level": GAUGE, "switch": GAUGE, "counter": COUNTER, "angle": ANGLE}


class SettingsResolver(Stage):
    tables = (SERIES_SETTINGS,)

    def __init__(self, context: Context) -> None:
        """A restore and a reconfiguration both construct the stages, so every existing series is resolved here."""
        super().__init__(context)
        self._resolve_series(np.flatnonzero(self.state[SERIES]["sensor"] != NO_ROW))

    def initialize_rows(self, rows: RowSelection) -> None:
        self._resolve_series(rows.series)

    def bind_tables(self) -> None:
        """Make a site median context if half of its series are, since those alone can move it."""
        is_context, rows = self.state[SERIES_SETTINGS]["is_context"], self.index.sensor_series
        margins = np.bincount(self.state[SERIES]["site_series"][rows], is_context[rows] - 0.5, len(is_context))
        is_context[self.index.site_series] = margins[self.index.site_series] >= 0

    def _resolve_series(self, rows: Indices) -> None:
        state, table = self.state, self.state[SERIES_SETTINGS]
        feature_rows = state[SERIES]["feature"][rows]
        # Most series have only their feature's settings, which are resolved once for all of them.
        by_feature = SERIES_SETTINGS.allocate_array(len(state.features))
        for feature in np.unique(feature_rows).tolist():
            by_feature[feature] = _to_record(self.settings.get_feature_settings(state.feature_names[feature]))
        table[rows] = by_feature[feature_rows]
        if self.settings.sensors or self.settings.groups:
            for row in rows.tolist():
                table[row] = _to_record(resolve_series_settings(state, self.settings, row))
        has_tier = state[SENSOR_CLOCKS]["tier_window"][state[SERIES]["sensor"][rows]] > 0
        tier_rows = rows[has_tier & ~table["is_context"][rows]]
        table["is_context"][tier_rows] = table["is_in_tier"][tier_rows] = True


def _to_record(settings: FeatureSettings) -> tuple[object, ...]:
    valid_range = settings.valid_range or (-np.inf, np.inf)
    return valid_range, _SIGNAL_TYPES[settings.kind], settings.kind == "switch", settings.role == "context", False
