"""How each series has behaved so far."""

import numpy as np

from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.health.outputs import HEALTH
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.prediction.outputs import BASELINES, HISTORY_STRIDE, SCALES
from streamdiv.detection.reporting.status import TYPICAL_WARMUP_SLOTS
from streamdiv.detection.results import SeriesTotals
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Table
from streamdiv.detection.state.topology import ANGLE, COUNTER, GAUGE, SERIES
from streamdiv.detection.totals import SERIES_TOTALS

_STANDING_SIGMAS = 3.0  # robust deviations of the site's offsets beyond which one is reported
_MAX_PEERS = 4
_SIGNAL_TYPE_NAMES = {GAUGE: "level", COUNTER: "counter", ANGLE: "angle"}
_SIGMA_PER_MAD = 1.48


def list_series_totals(pipeline: Pipeline) -> list[SeriesTotals]:
    state, clock, rows = pipeline.state, pipeline.clock, pipeline.index.feature_members.series
    slot_seconds, now = clock.window / WINDOW_SLOTS / SECOND, clock.closed_slot
    peers = state[BASELINES]["predictors"][rows, 1 : 1 + _MAX_PEERS]
    result = []
    for totals, (sensor_row, feature_row, start_slot), offset, signal_type, is_on_off, peer_sensors in zip(
        state[SERIES_TOTALS][rows].tolist(),
        state[SERIES][["sensor", "feature", "start_slot"]][rows].tolist(),
        _find_standing_differences(pipeline),
        state[SAMPLES]["signal_type"][rows].tolist(),
        state[HEALTH]["is_on_off"][rows].tolist(),
        np.where(peers == NO_ROW, NO_ROW, state[SERIES]["sensor"][peers]).tolist(),
        strict=True,
    ):
        scored_slots, alerted_slots, residual_sum, incident_residual_sum, failed_slots, accepted_shift = totals
        sensor, feature = state.sensor_by_row[sensor_row], state.feature_names[feature_row]
        result.append(
            SeriesTotals(
                sensor=sensor.name,
                group=str(sensor.group),
                feature=feature,
                unit=pipeline.settings.get_series_settings(sensor, feature).unit,
                signal_type="switch" if is_on_off else _SIGNAL_TYPE_NAMES[signal_type],
                peers=[(str(peer.group), peer.name) for peer in map(state.sensor_by_row.get, peer_sensors) if peer],
                alerted_seconds=alerted_slots * slot_seconds,
                unjudged_seconds=max(now - start_slot + 1 - scored_slots, 0) * slot_seconds,
                failed_seconds=failed_slots * slot_seconds,
                summed_difference=residual_sum * slot_seconds * SECOND / HOUR,
                incident_difference=incident_residual_sum * slot_seconds * SECOND / HOUR,
                standing_difference=None if np.isnan(offset) else offset,
                new_normal_difference=accepted_shift or None,
            )
        )
    return result


def _find_standing_differences(pipeline: Pipeline) -> Table:
    """Return, for each of `feature_members.series`, its learned offset from the site if that is an outlier, or NaN."""
    state, members = pipeline.state, pipeline.index.feature_members
    differences = np.full(len(members.series), np.nan)
    for site_series in pipeline.index.site_series:
        first, count = members.ranges[["first", "count"]][site_series].tolist()
        rows = members.series[first : first + count]
        is_fitted = state[BASELINES]["point_count"][rows] >= TYPICAL_WARMUP_SLOTS // HISTORY_STRIDE // 2
        if np.count_nonzero(is_fitted) >= 3:
            offsets = state[BASELINES]["site_offset"][rows] - state[SERIES_TOTALS]["accepted_shift"][rows]
            offsets -= np.median(offsets[is_fitted])
            resolution = np.nan_to_num(state[SAMPLES]["resolution"][site_series], posinf=0)
            noise = max(np.median(state[SCALES]["mean_abs_residual"][rows]), resolution)
            threshold = max(_STANDING_SIGMAS * _SIGMA_PER_MAD * np.median(np.abs(offsets[is_fitted])), noise)
            differences[first : first + count] = np.where(is_fitted & (np.abs(offsets) > threshold), offsets, np.nan)
    return differences
