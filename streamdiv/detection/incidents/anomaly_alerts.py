"""What an alert says about an anomaly, and when a new alert is due."""

import numpy as np

from streamdiv.core.alerts import Alert, FeatureChange
from streamdiv.core.readings import Sensor
from streamdiv.detection.incidents.alert_builder import MAX_ALERT_SENSORS, AlertBuilder
from streamdiv.detection.incidents.models import Finding, Incident, rank_findings
from streamdiv.detection.incidents.summary import round_pair
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.sampling.outputs import SAMPLES, resolve_series_settings
from streamdiv.detection.state.geometry import compute_enclosing_circle
from streamdiv.detection.state.tables import NO_ROW, State
from streamdiv.detection.state.topology import COUNTER, SERIES, SITE_GROUP

_MAX_ALERT_FEATURES = 5


def build_anomaly_alert(
    pipeline: Pipeline, builder: AlertBuilder, incident: Incident, slot: int, is_delayed: bool
) -> Alert | None:
    """Return an alert if `incident` is new, or if its sensors or its diagnosis have changed."""
    faults, state, previous = (
        [fault for fault in incident.faults if fault.is_listed],
        pipeline.state,
        incident.last_alert,
    )
    if len(faults) == incident.reported_count and not any(fault.is_changed for fault in faults):
        return None
    if not faults:
        incident.reported_count = 0
        if previous and previous.groups and any(fault.is_dormant for fault in incident.faults):
            incident.last_affected = {"groups": previous.groups, "sensors": previous.sensors}
            incident.last_alert = builder.build_pause(previous, slot)
            return incident.last_alert
        return None
    incident.reported_count, findings = len(faults), rank_findings(faults)
    for fault in faults:
        fault.is_changed = False
    groups = sorted({state.group_names[fault.group] for fault in faults if fault.group != SITE_GROUP})
    sensors = _list_sensors(state, findings, groups)
    names = list(dict.fromkeys(finding.feature for finding in findings))[:_MAX_ALERT_FEATURES]
    features = [_summarize_feature(pipeline, [f for f in findings if f.feature == name]) for name in names]
    sensor_names = [sensor.name for sensor in sensors[:MAX_ALERT_SENSORS]]
    if previous and not _is_update_due(previous, groups, sensor_names, features):
        return None
    incident.last_alert = builder.build_alert(
        previous,
        "anomaly",
        slot,
        min(finding.onset_slot for finding in findings),
        score=incident.score,
        peak=incident.peak_score,
        groups=groups,
        sensors=sensor_names,
        basis=findings[0].basis,
        features=features,
        place=compute_enclosing_circle(sensors),
        scope="local" if groups else "site",
        delayed=is_delayed,
        recurring=findings[0].is_recurring,
    )
    return incident.last_alert


def _is_update_due(previous: Alert, groups: list[str], sensors: list[str], features: list[FeatureChange]) -> bool:
    old, new = previous.features[0], features[0]
    if (previous.groups, old.name, old.change, old.check) != (groups, new.name, new.change, new.check):
        return True
    if new.check:
        return set(sensors) != set(previous.sensors) or {f.name for f in features} != {
            f.name for f in previous.features
        }
    old_size, new_size = (abs((feature.observed or 0) - (feature.expected or 0)) for feature in (old, new))
    has_grown = new.change in ("higher", "lower") and new_size > Finding.GROWTH_RATIO * old_size
    return has_grown or not set(sensors) <= set(previous.sensors)


def _list_sensors(state: State, findings: list[Finding], groups: list[str]) -> list[Sensor]:
    """Return the sensors that `findings` name, or those of `groups` if they name only a site median."""
    rows = state[SERIES]["sensor"][[row for finding in findings for row in finding.attribution]]
    sensors = [state.sensor_by_row[row] for row in dict.fromkeys(rows.tolist()) if row != NO_ROW]
    if sensors or not groups:
        return sensors
    return sorted((sensor for sensor in state.sensor_by_row.values() if sensor.group in groups), key=lambda s: s.name)


def _summarize_feature(pipeline: Pipeline, findings: list[Finding]) -> FeatureChange:
    worst = findings[0]
    diagnosis = worst.change, worst.basis, worst.check
    pairs = [(f.observed, f.expected) for f in findings if (f.change, f.basis, f.check) == diagnosis]
    observed, expected = round_pair(*np.mean(np.array(pairs), axis=0).tolist())
    unit = resolve_series_settings(pipeline.state, pipeline.settings, worst.worst_series).unit
    if pipeline.state[SAMPLES]["signal_type"][worst.worst_series] == COUNTER and worst.basis != "range":
        unit = f"{unit}/h" if unit else "per hour"
    unit = "s" if worst.check == "duration" else unit
    return FeatureChange(
        name=worst.feature, change=worst.change, observed=observed, expected=expected, unit=unit, check=worst.check
    )
