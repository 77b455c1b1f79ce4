"""Faults of series that have no peers, through the detector."""

import numpy as np
import pytest

from streamdiv import Detector
from streamdiv.core.layout import Layout
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.stage import PARTS
from tests.detection.joint.machines import WARMUP, list_features, mask_hours, run_machine, simulate_machine
from tests.detection.scenarios import (
    DetectorRun,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    to_hours,
)


@pytest.mark.parametrize("feature_count", [1, 6, 70])
def test_healthy_machine_is_scored_without_alerts(feature_count):
    run = run_machine(*simulate_machine(feature_count=feature_count))
    assert run.alerts == []
    assert np.isfinite(run.get_scores(since=21)).all()


@pytest.mark.parametrize("feature_count", [6, 70])
def test_offset_within_the_usual_range_is_attributed_to_its_feature(feature_count):
    times, features = simulate_machine(feature_count=feature_count)
    features["f03"] += 1.5 * mask_hours(times, 30, 33)
    run = run_machine(times, features)
    first, last = run.anomalies[0], run.anomalies[-1]
    assert len(run.opened) == 1
    assert list_features(run) == {"f03"}
    assert 30 <= to_hours(first.started) <= to_hours(first.time) < 30.3
    assert first.features[0].change == "higher"
    assert first.features[0].observed - first.features[0].expected == pytest.approx(1.5, abs=0.4)
    assert (last.reason, 33 <= to_hours(last.time) <= 34) == ("recovered", True)


def test_feature_that_stops_following_the_others_is_found():
    times, features = simulate_machine()
    features["f01"] = np.where(mask_hours(times, 30, 33), simulate_machine(seed=5)[1]["f01"], features["f01"])
    run = run_machine(times, features)
    assert (len(run.opened), list_features(run)) == (1, {"f01"})


def test_new_operating_point_ends_as_new_normal_and_hides_no_later_event():
    times, features = simulate_machine(length=90)
    features["f00"] += 8 * mask_hours(times, 30)
    features["f04"] -= 2 * mask_hours(times, 42, 43) + 2 * mask_hours(times, 80, 81)
    run = run_machine(times, features)
    assert [(alert.features[0].name, round(to_hours(alert.time))) for alert in run.opened] == [
        ("f00", 30),
        ("f04", 42),
        ("f04", 80),
    ]
    resolved = [alert for alert in run.anomalies if alert.status == "resolved"]
    assert [alert.reason for alert in resolved] == ["new-normal", "recovered", "recovered"]
    assert 36 <= to_hours(resolved[0].time) < 40
    assert np.median(run.get_scores(since=70, until=79)) < 0.3


def test_open_incident_hides_no_fault_of_another_feature():
    times, features = simulate_machine()
    features["f00"] += 8 * mask_hours(times, 30, 35)
    features["f04"] -= 2 * mask_hours(times, 32, 33)
    run = run_machine(times, features)
    assert [alert.features[0].name for alert in run.opened] == ["f00", "f04"]
    ends = {alert.features[0].name: to_hours(alert.time) for alert in run.anomalies if alert.status == "resolved"}
    assert ends["f04"] <= 34 < ends["f00"]


def test_accepted_change_alerts_again_only_if_the_acceptance_is_undone():
    times, features = simulate_machine()
    features["f00"] += 8 * mask_hours(times, 30)
    readings = build_readings(times, **features)
    for is_undone in False, True:
        run = run_detector(readings[get_hours(readings) < 30.6], finish=False, warmup=WARMUP)
        run.add_output(run.detector.accept_incident(run.opened[0].id, correction_id="c"))
        if is_undone:
            run.detector.undo_correction("c")
        run.add_readings(readings[get_hours(readings) >= 30.6])
        assert len(run.opened) == 1 + is_undone


def test_value_between_two_operating_points_is_found_by_the_kde():
    times = create_hours(80)
    mode = np.sin(times * 2 * np.pi / 0.7) > 0
    level = 10 + np.where(mask_hours(times, 60, 63), 5, 10 * mode) + 0.3 * draw_noise(times, 1)
    readings, settings = build_readings(times, level=level), {"features": {"level": {"kind": "level"}}}
    opened = run_detector(readings, parts=PARTS - {"divergence"}, **settings).opened
    assert [round(to_hours(alert.time)) for alert in opened] == [60]
    assert run_detector(readings, parts=PARTS - {"divergence", "density"}, **settings).alerts == []


def test_l2_divergence_can_replace_kl_at_any_time():
    times, features = simulate_machine(length=90, feature_count=3)
    features["f01"] += 1.5 * mask_hours(times, 80, 82)
    readings = build_readings(times, **features)
    runs = [run_detector(readings[get_hours(readings) < 25], finish=False, warmup=WARMUP) for _ in range(2)]
    runs[1].detector.reconfigure(DetectionSettings(window="1h", warmup=WARMUP, divergence="l2"), Layout())
    for run in runs:
        run.add_readings(readings[get_hours(readings) >= 25])
        assert [round(to_hours(alert.time)) for alert in run.opened] == [80]
    assert runs[0].get_scores(since=80).tolist() != runs[1].get_scores(since=80).tolist()


def test_divergence_makes_a_faint_lasting_offset_one_incident():
    times, features = simulate_machine(feature_count=4)
    features["f01"] += 0.36 * np.clip((times - 30) * 2, 0, 1)
    run = run_machine(times, features, parts=PARTS - {"density"})
    assert (len(run.opened), list_features(run), run.anomalies[-1].reason) == (1, {"f01"}, "new-normal")
    assert len(run_machine(times, features, parts=PARTS - {"density", "divergence"}).opened) != 1


def test_context_explains_a_change_and_never_alerts():
    times, features = simulate_machine(feature_count=2)
    features = {name: values + 9 * mask_hours(times, 30, 33) for name, values in features.items()}
    assert run_machine(times, features).opened
    assert run_machine(times, features, features={"f00": {"role": "context"}}).alerts == []


def test_lost_readings_and_a_missing_feature_raise_no_anomaly_and_hide_none():
    times, features = simulate_machine(length=60)
    rng = np.random.default_rng(0)
    for name in "f00", "f01", "f05":
        features[name][rng.random(times.shape) < 0.1] = np.nan
    features["f02"][mask_hours(times, 25, 45)] = np.nan
    features["f05"] += 8 * mask_hours(times, 40, 42)
    assert list_features(run_machine(times, features)) == {"f05"}


def test_feature_that_joins_later_is_predicted_from_the_older_ones():
    times, features = simulate_machine(length=60)
    features["f05"][times < 15] = np.nan
    features["f05"] += 1.5 * mask_hours(times, 50, 52)
    features["f00"] += 5 * mask_hours(times, 42, 44)
    assert [[each.name for each in alert.features] for alert in run_machine(times, features).opened] == [
        ["f00"],
        ["f05"],
    ]


@pytest.mark.parametrize("index", range(1500, 1512, 2))
def test_one_stray_reading_does_not_alert_but_two_in_a_row_do(index):
    times, features = simulate_machine(length=34)
    features["f03"][index] += 5
    run = run_machine(times, features)
    assert run.alerts == []
    assert run.get_scores(since=30).max() > 1
    features["f03"][index + 1] += 5
    assert list_features(run_machine(times, features)) == {"f03"}


def test_one_gross_value_does_not_blind_the_model():
    times, features = simulate_machine(length=60)
    features["f03"][(25 * 48)] = 1e9
    features["f03"] += 1.5 * mask_hours(times, 50, 52)
    assert 50 <= to_hours(run_machine(times, features).opened[-1].time) < 51


def test_daily_event_of_the_warmup_never_alerts():
    times, features = simulate_machine(length=24 * 4)
    features["f02"] += 3 * mask_hours(times % 24, 12.2, 12.25)
    assert run_machine(times, features, warmup="2d").alerts == []


def test_restored_detector_continues_identically():
    times, features = simulate_machine(length=44)
    features["f00"] += 8 * mask_hours(times, 30)
    readings, run = build_readings(times, **features), DetectorRun(Detector(window="1h", warmup=WARMUP))
    for rows in np.array_split(np.arange(len(readings)), 37):
        run.add_readings(readings[rows])
        run.detector = Detector.restore(run.detector.snapshot())
    assert run.anomalies
    assert run.full_output == run_detector(readings, finish=False, warmup=WARMUP).full_output


def test_feature_that_gains_peers_is_scored_against_them():
    times = create_hours(70)
    values = 20 + 3 * np.sin(times / 4) + 0.1 * draw_noise(times, 6)
    values[times[:, 0] < 30, 1:] = np.nan
    values[times[:, 0] > 50, 0] += 3
    run = run_detector(build_readings(times, level=values))
    assert [(alert.groups, alert.basis) for alert in run.opened] == [(["g0"], "peers")]
    assert "resolved" not in {alert.status for alert in run.anomalies}


def test_feature_that_becomes_context_stops_alerting():
    times, features = simulate_machine()
    features["f00"] += 8 * mask_hours(times, 30)
    readings = build_readings(times, **features)
    run = run_detector(readings[get_hours(readings) < 25], finish=False, warmup=WARMUP)
    settings = DetectionSettings(window="1h", warmup=WARMUP, features={"f00": {"role": "context"}})
    run.detector.reconfigure(settings, Layout())
    assert run.add_readings(readings[get_hours(readings) >= 25]).alerts == []


def test_series_starts_again_after_garbage_was_learned():
    times, features = simulate_machine(length=60)
    features["f03"] += 1e9 * draw_noise(times, 1, seed=7) * mask_hours(times, 0, 22)
    features["f03"] += 3 * mask_hours(times, 55, 57)
    assert [round(to_hours(alert.time)) for alert in run_machine(times, features, warmup=None).opened][-1:] == [55]


def test_replacement_of_a_lone_sensor_is_named():
    times = create_hours(60)
    values = 20 + draw_noise(times, 3)
    for sensor in range(3):
        values[~mask_hours(times, *[(0, 10), (10, 20), (20, 60)][sensor])[:, 0], sensor] = np.nan
    values[times[:, 0] > 55, 2] += 100
    assert run_detector(build_readings(times, level=values)).opened[-1].sensors == ["s02"]


def test_shift_within_the_noise_is_found_in_the_means_of_a_span():
    times = create_hours(34)
    features = {f"f{i}": draw_noise(times, 1, seed=i) for i in range(8)}
    features["f2"] += 2.5 * mask_hours(times, 30, 33)
    run = run_machine(times, features)
    assert (list_features(run), 30 < to_hours(run.opened[0].time) < 31) == ({"f2"}, True)
    assert run_machine(times, features, parts=PARTS - {"density"}).alerts == []
