"""The status of a site and of its groups."""

from collections.abc import Iterator

import numpy as np

from streamdiv.core.times import SECOND, to_datetime, to_timedelta
from streamdiv.detection.calibration.outputs import GROUP_SCORES, MIN_TICKS, SCORES
from streamdiv.detection.incidents.models import Silence
from streamdiv.detection.ingest.outputs import GROUP_CURSORS, SENSOR_CLOCKS, SiteClock, read_clock_change
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.results import Counts, GroupStatus, SensorStatus, SiteStatus
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS, count_slots
from streamdiv.detection.state.tables import NO_ROW, State
from streamdiv.detection.state.topology import GROUP_FEATURES, GROUPS, SENSORS
from streamdiv.detection.statistics.table import PRIMARY_STATISTIC

TYPICAL_WARMUP_SLOTS = 7 * WINDOW_SLOTS


def read_counts(clock: SiteClock) -> Counts:
    counts = {name: int(clock.record[name]) for name in Counts.model_fields}
    return Counts(**counts | {"accepted": max(counts["accepted"], int(clock.record["max_accepted"]))})


def build_site_status(pipeline: Pipeline, site: str, window: int, silences: list[Silence]) -> SiteStatus:
    state, clock, settings = pipeline.state, pipeline.clock, pipeline.settings
    sensor_clocks, has_started = state[SENSOR_CLOCKS], clock.closed_slot != NEVER
    silent = {
        sensor: slot for silence in silences if silence.feature is None for sensor, slot in silence.last_slots.items()
    }
    warmup_slots = max(TYPICAL_WARMUP_SLOTS, count_slots(settings.warmup, window) if window else 0)
    groups = list(_build_group_statuses(pipeline, list(silent), warmup_slots))
    scoring_begins = None
    if window and state.sensor_by_row and not np.isfinite(state[SCORES]["thresholds"]).any():
        remaining_slots = (1 - max((group.progress for group in groups), default=0)) * warmup_slots
        now = max(sensor_clocks["latest_time"].max() + clock.record["offset"], 0)
        scoring_begins = to_datetime(int(now + remaining_slots * window / WINDOW_SLOTS))
    unmatched_tables = settings.find_unmatched_tables(state.sensor_by_row.values(), state.feature_names.values())
    return SiteStatus(
        site=site,
        window=to_timedelta(window) if window else None,
        grace=to_timedelta(clock.grace) if has_started else settings.grace,
        timezone=settings.timezone or "UTC",
        watermark=to_datetime(clock.to_time(clock.closed_slot)) if has_started else None,
        scoring_begins=scoring_begins,
        readings=read_counts(clock),
        sensors=len(state.sensor_by_row),
        features=sorted(state.feature_names.values()),
        groups=groups,
        silent=[_describe_sensor(state, row, since=to_datetime(clock.to_time(slot))) for row, slot in silent.items()],
        bad_clocks=[
            _describe_sensor(state, row, offset_seconds=sensor_clocks["offset"][row] / SECOND)
            for row in np.flatnonzero(sensor_clocks["offset"]).tolist()
        ],
        clock_change=read_clock_change(clock.record),
        unmatched_settings=list(unmatched_tables) if has_started else [],
    )


def _describe_sensor(state: State, row: int, **fields: object) -> SensorStatus:
    sensor = state.sensor_by_row[row]
    return SensorStatus.model_validate({"sensor": sensor.name, "group": sensor.group, **fields})


def _build_group_statuses(pipeline: Pipeline, silent_sensors: list[int], warmup_slots: int) -> Iterator[GroupStatus]:
    state, now, used = pipeline.state, pipeline.clock.closed_slot, pipeline.state.group_features.used_rows
    group_by_sensor, group_features = state[SENSORS]["group"], state[GROUP_FEATURES]
    sensor_counts = np.bincount(group_by_sensor[group_by_sensor != NO_ROW], minlength=len(state.groups))
    silent_counts = np.bincount(group_by_sensor[silent_sensors], minlength=len(state.groups))
    time_progress = (now - group_features["start_slot"][used]) / warmup_slots
    calibration_progress = 0.5 + 0.5 * state[SCORES]["tick_counts"][used, PRIMARY_STATISTIC] / MIN_TICKS
    progress = np.zeros(len(state.groups))
    np.maximum.at(progress, group_features["group"][used], np.minimum(time_progress, calibration_progress).clip(0, 1))
    scores, start_slots = state[GROUP_SCORES].tolist(), state[GROUPS]["start_slot"].tolist()
    is_learning = np.zeros(len(state.groups), bool)
    is_learning[group_features["group"][used[time_progress < 1]]] = True
    is_delayed = state[GROUP_CURSORS]["late_arrival_slot"] >= state[GROUP_CURSORS]["last_reading_slot"]
    for row, name in zip(pipeline.index.groups.tolist(), pipeline.index.group_names, strict=True):
        score, scored_slot = scores[row]
        if silent_counts[row] == sensor_counts[row]:
            group_state = "silent"
        elif now - scored_slot < HOP_SLOTS:
            group_state = "scored"
        elif is_delayed[row]:
            group_state = "delayed"
        elif progress[row] < 1 and (progress[row] > 0.5 or is_learning[row]):
            group_state = "warming up"
        else:
            group_state = "too few readings"
        is_scored = group_state == "scored"
        yield GroupStatus(
            name=name,
            sensors=sensor_counts[row],
            state=group_state,
            unscored_since=None
            if is_scored
            else to_datetime(pipeline.clock.to_time(max(scored_slot, start_slots[row]))),
            progress=1.0 if is_scored else round(progress[row], 3),
            score=score if is_scored else None,
        )
