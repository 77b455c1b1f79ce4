"""Event-level and reading-level accuracy against labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import to_micros
from streamdiv.offline.evaluation.alert_intervals import MAX_TIME
from streamdiv.offline.evaluation.baseline import Baseline, compute_interval_mask
from streamdiv.offline.evaluation.events import Event, EventResult


class ReadingScores(BaseModel):
    """A reading is flagged while an anomaly incident covers its group, and faulty while its group is labeled."""

    readings: int
    precision: float | None
    recall: float | None
    f1: float | None
    false_alarm_rate: float | None
    f1_of_flagging_all: float | None


class LabelScores(BaseModel):
    """The field names are keys of `evaluate --json`."""

    events: list[EventResult]
    unjudged_events: int
    """The count of events that are excluded because they lie in the warm-up or outside the recording."""
    false_incidents: int
    """The count of anomaly incidents that overlap no label."""
    by_reading: ReadingScores


def score_labels(
    events: Sequence[Event],
    baselines: Mapping[str, Baseline],
    recording: Iterable[Readings],
    resolved_sensors: Mapping[Sensor, Sensor],
    warmup: timedelta | None,
) -> LabelScores:
    alert_indexes = {site: baseline.alert_index for site, baseline in baselines.items()}
    results = [event.match_alerts(alert_indexes) for event in events]
    scored_results = [
        result
        for event, result in zip(events, results, strict=True)
        if result.incidents
        or any(baselines[label.site].overlaps_scored_period(label.start, label.end) for label in event.labels)
    ]
    matched_ids = {incident_id for result in results for incident_id in result.incidents}
    alerts = (alert for baseline in baselines.values() for alert in baseline.scan.alerts)
    return LabelScores(
        events=scored_results,
        unjudged_events=len(events) - len(scored_results),
        false_incidents=len({alert.id for alert in alerts if alert.kind == "anomaly"} - matched_ids),
        by_reading=_score_readings(events, baselines, _split_times_by_group(recording, resolved_sensors), warmup),
    )


def _split_times_by_group(
    recording: Iterable[Readings], resolved_sensors: Mapping[Sensor, Sensor]
) -> Iterator[tuple[str, str, NDArray[np.int64]]]:
    """Yield the site, name and reading times of each group in each batch, in order of first reading."""
    sensor_groups = [(str(sensor.site), str(sensor.group)) for sensor in resolved_sensors.values()]
    groups = list(dict.fromkeys(sensor_groups))
    group_indices = {group: index for index, group in enumerate(groups)}
    sensor_group_indices = np.array([group_indices[group] for group in sensor_groups])
    for readings in recording:
        row_groups = sensor_group_indices[readings.sensor]
        order = np.argsort(row_groups, kind="stable")
        indices, first_rows = np.unique(row_groups[order], return_index=True)
        chunks = zip(indices, np.split(readings.time[order], first_rows[1:]), strict=True)
        for index, times in sorted(chunks, key=lambda chunk: chunk[1][0]):
            site, group = groups[index]
            yield site, group, times


def _score_readings(
    events: Sequence[Event],
    baselines: Mapping[str, Baseline],
    group_times: Iterable[tuple[str, str, NDArray[np.int64]]],
    warmup: timedelta | None,
) -> ReadingScores:
    """Score the readings from `warmup` after each site's first reading or, without `warmup`, from its first score."""
    labeled_intervals: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for event in events:
        for label in event.labels:
            labeled_intervals[label.site, label.group].append((label.start, label.end))
    start_times: dict[str, int] = {}
    confusion_counts = np.zeros(4, np.int64)
    for site, group, times in group_times:
        baseline = baselines[site]
        if warmup is not None:
            start_time = start_times.setdefault(site, int(times[0]) + to_micros(warmup))
        else:
            start_time = baseline.first_score_time if baseline.score_times else MAX_TIME
        times = times[times >= start_time]
        is_faulty = compute_interval_mask(labeled_intervals[site, group], times)
        confusion_counts += np.bincount(2 * is_faulty + baseline.compute_alert_mask(group, times), minlength=4)
    true_negatives, false_positives, false_negatives, true_positives = map(int, confusion_counts)
    faulty_count, healthy_count = true_positives + false_negatives, true_negatives + false_positives
    flagged_count = true_positives + false_positives
    return ReadingScores(
        readings=faulty_count + healthy_count,
        precision=_compute_ratio(true_positives, flagged_count),
        recall=_compute_ratio(true_positives, faulty_count),
        f1=_compute_ratio(2 * true_positives, flagged_count + faulty_count),
        false_alarm_rate=_compute_ratio(false_positives, healthy_count),
        f1_of_flagging_all=_compute_ratio(2 * faulty_count, 2 * faulty_count + healthy_count),
    )


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
