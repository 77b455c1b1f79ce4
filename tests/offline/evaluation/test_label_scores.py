"""Label scoring on explicit alerts, for which the expected scores are known. Times are in minutes."""

from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import to_datetime
from streamdiv.detection.results import Tick
from streamdiv.offline.evaluation.baseline import Baseline
from streamdiv.offline.evaluation.evaluate import resolve_sensors
from streamdiv.offline.evaluation.events import Event, Label
from streamdiv.offline.evaluation.label_column import RecordingWithoutColumn, read_label_column
from streamdiv.offline.evaluation.label_scores import score_labels
from streamdiv.offline.evaluation.label_table import read_label_table

MINUTE = 60_000_000
SENSORS = Sensor("a1", "a"), Sensor("b1", "b"), Sensor("b2", "b")
RESOLVED_SENSORS = resolve_sensors(SENSORS, Layout())
READINGS = Readings.from_rows((minute * MINUTE, sensor, {"t": 1.0}) for minute in range(200) for sensor in SENSORS)


def make_alert(incident, status, minute, groups, kind="anomaly", sensors=()):
    time = to_datetime(minute * MINUTE)
    identity = {"id": incident, "status": status, "time": time, "started": time, "kind": kind}
    defaults = {"seq": 0, "site": "default", "score": 2, "basis": "peers", "features": [], "summary": ""}
    return Alert(**identity, **defaults, groups=list(groups), sensors=list(sensors))


def make_baseline(*alerts):
    """Both groups are scored from minute 20 to 200, with a window of 4."""
    ticks = [Tick(minute * MINUTE, ("a", "b"), np.full(2, 0.0 if minute >= 20 else np.nan)) for minute in range(201)]
    status = SimpleNamespace(site="default", window=timedelta(minutes=4), groups=["a", "b"])
    return Baseline(SimpleNamespace(ticks=ticks, alerts=alerts, status=status))


def make_event(group, start, end, sensor=None):
    return Event("e", None, [Label("default", group, sensor, start * MINUTE, end * MINUTE)])


def compute_scores(events, *alerts, warmup=None):
    batches = [READINGS[:100], READINGS[100:]]
    return score_labels(events, {"default": make_baseline(*alerts)}, batches, RESOLVED_SENSORS, warmup)


def test_baseline_rates_are_relative_to_the_scored_period():
    site = make_baseline(
        *(
            make_alert("1", "firing", 50, "a"),
            make_alert("1", "updated", 60, "b"),
            make_alert("1", "resolved", 80, "b"),
        ),
        make_alert("2", "firing", 90, "a", "silence"),
    ).build_summary()
    assert (site.judged, site.incidents, site.silences, site.alerts) == (timedelta(hours=3), 1, 1, 4)
    assert (site.incidents_a_week, site.alerts_a_week) == (56, 224)
    assert site.share_alerting == (10 + 20) / (2 * 181)


@pytest.mark.parametrize(("minute", "group", "delay"), [(53, "a", 3), (64, "a", 14), (65, "a", None), (53, "b", None)])
def test_event_matches_alerts_of_its_group_until_one_window_after_its_end(minute, group, delay):
    scores = compute_scores([make_event("a", 50, 60)], make_alert("1", "firing", minute, group))
    assert scores.events[0].delay == (delay and timedelta(minutes=delay))
    assert scores.false_incidents == (delay is None)


def test_incident_resolved_before_an_event_does_not_match():
    scores = compute_scores(
        [make_event("a", 50, 60)], make_alert("1", "firing", 40, "a"), make_alert("1", "resolved", 50, "a")
    )
    assert (scores.events[0].incidents, scores.false_incidents) == ([], 1)


def test_site_wide_incident_matches_without_identifying_a_group():
    (result,) = compute_scores([make_event("a", 50, 60)], make_alert("1", "firing", 55, [])).events
    assert (result.incidents, result.groups_named) == (["1"], 0)


@pytest.mark.parametrize("reported_sensor", ["b1", "b2"])
def test_attribution_is_compared_with_the_labeled_sensor(reported_sensor):
    (result,) = compute_scores(
        [make_event("b", 50, 60, "b2")], make_alert("1", "firing", 55, "b", sensors=[reported_sensor])
    ).events
    assert result.sensors_named == (reported_sensor == "b2")


def test_events_outside_the_scored_period_are_excluded():
    scores = compute_scores([make_event("a", 5, 15), make_event("a", 15, 25), make_event("a", 300, 310)])
    assert (len(scores.events), scores.unjudged_events) == (1, 2)


@pytest.mark.parametrize(("warmup", "minutes"), [(None, 180), (timedelta(minutes=40), 160)])
def test_readings_are_flagged_while_their_group_is_under_an_incident(warmup, minutes):
    alerts = make_alert("1", "firing", 55, "b"), make_alert("1", "resolved", 80, "b")
    scores = compute_scores([make_event("b", 50, 70)], *alerts, warmup=warmup).by_reading
    true_positives, false_positives, false_negatives = 2 * 15, 2 * 10, 2 * 5
    assert (scores.readings, scores.precision, scores.recall) == (3 * minutes, true_positives / 50, true_positives / 40)
    assert scores.f1 == 2 * true_positives / (2 * true_positives + false_positives + false_negatives)
    assert scores.false_alarm_rate == false_positives / (3 * minutes - 40)


@pytest.mark.parametrize("batch_size", [1, 5, 100])
def test_label_column_yields_one_event_per_run_for_any_batch_size(batch_size):
    labels = {"a1": [0, 1, 1, 0, 2, np.nan], "b1": [0] * 6, "b2": [1, 0, 0, 0, 1, 1]}
    readings = Readings.from_rows((t, s, {"label": labels[s.name][t], "t": 7.0}) for t in range(6) for s in SENSORS)
    batches = [readings[start : start + batch_size] for start in range(0, len(readings), batch_size)]
    runs = [event.labels[0][2:] for event in read_label_column(batches, "label", RESOLVED_SENSORS)]
    assert runs == [("b2", 0, 1), ("a1", 1, 3), ("a1", 4, 5), ("b2", 4, 6)]
    assert all(
        batch.features == ("t",) and (batch.values == 7).all() for batch in RecordingWithoutColumn(batches, "label")
    )


def test_label_table_supports_spreadsheet_csv_with_local_times(tmp_path):
    path = tmp_path / "log.csv"
    rows = "Störungen;;;\n\nFrom;To;Group;Sensor\n13.01.1970 01:00;13.01.1970 02:30;;b2\n"
    rows += "14.01.1970 01:00;14.01.1970 02:00;;\n"
    path.write_text(rows, "cp1252", newline="\r\n")
    sensor_event, site_event = read_label_table(path, RESOLVED_SENSORS, "Europe/Berlin")
    assert sensor_event.labels == [Label("default", "b", "b2", 12 * 1440 * MINUTE, (12 * 1440 + 90) * MINUTE)]
    assert [(label.group, label.sensor) for label in site_event.labels] == [("a", None), ("b", None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("when,group\n", "`start` column"),
        ("start,group\n", "`end` column"),
        ("start,end,room\n", "has room, but no column sensor, group or site"),
        ("start,end\n2026-01-01,\n", "row 2: a label needs both"),
        ("start,end\n2026-01-02,2026-01-01\n", "end 2026-01-01 is before start 2026-01-02"),
        ("start,end\n2026-01-01,ongoing\n", "'ongoing'"),
        ("start,end\n01/02/2026,03/02/2026\n", "--date-order"),
        ("start,end,sensor,group\n2026-01-01,2026-01-02,b1,a\n", "row 2: the recording has no sensor 'b1', group 'a'"),
    ],
)
def test_invalid_label_table_raises_user_error(tmp_path, text, message):
    path = tmp_path / "log.csv"
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        read_label_table(path, RESOLVED_SENSORS)
