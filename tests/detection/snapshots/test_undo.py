from functools import cache

import pytest
from numpy.lib.recfunctions import repack_fields

from streamdiv import Detector, Layout, Sensor, UserError
from streamdiv.detection.prediction.outputs import BASELINES
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.snapshots import undo
from streamdiv.simulation import Fault
from tests.detection.scenarios import get_hours, run_detector, simulate_network, to_hours


@cache
def create_snapshot():
    return run_detector(simulate_network(length="12h"), finish=False).detector.snapshot()


def test_undone_reset_restores_every_table():
    detector = Detector.restore(create_snapshot())
    detector.reset_sensor("group-5-1", correction_id="c1")
    detector = Detector.restore(detector.snapshot())
    detector.undo_correction("c1")
    expected = {spec.key: table for spec, table in Detector.restore(create_snapshot())._state.arrays.items()}
    for spec, table in detector._state.arrays.items():
        assert (
            repack_fields(table, recurse=True).tobytes() == repack_fields(expected[spec.key], recurse=True).tobytes()
        ), spec.key


@pytest.mark.parametrize("is_undone", [False, True])
@pytest.mark.parametrize(
    ("kind", "correction"), [("offset", "reset"), ("offset", "accept"), ("stuck", "accept"), ("dropout", "accept")]
)
def test_fault_alerts_again_only_if_its_correction_is_undone(kind, correction, is_undone):
    size = {"size": 10} if kind == "offset" else {}
    fault = Fault(kind=kind, groups=[5], sensors=[1], start="20h", length="20h", **size)
    readings = simulate_network(length="34h", faults=[fault])
    hours = get_hours(readings)
    run = run_detector(readings[hours < 23], finish=False)
    (alert,) = run.detector.list_open_incidents()
    if correction == "reset":
        run.add_output(run.detector.reset_sensor("group-5-1", correction_id="c1"))
    else:
        run.add_output(run.detector.accept_incident(alert.id, correction_id="c1"))
    run.add_readings(readings[(hours >= 23) & (hours < 30)])
    run.detector = Detector.restore(run.detector.snapshot())
    if is_undone:
        run.detector.undo_correction("c1")
    run.add_readings(readings[hours >= 30])
    opened = [each for each in run.alerts if each.status == "firing"]
    later = [(round(to_hours(each.time)), each.kind, each.sensors) for each in opened[1:]]
    assert later == ([(30, alert.kind, ["group-5-1"])] if is_undone else [])


def test_undone_reset_of_a_healthy_sensor_raises_no_alert():
    readings = simulate_network(length="40h")
    hours = get_hours(readings)
    run = run_detector(readings[hours < 20], finish=False)
    run.detector.reset_sensor("group-5-1", correction_id="c1")
    run.add_readings(readings[(hours >= 20) & (hours < 32)])
    run.detector.undo_correction("c1")
    run.add_readings(readings[hours >= 32])
    assert run.alerts == []


def test_refusals_give_their_reason(monkeypatch):
    monkeypatch.setattr(undo, "MAX_RECORDS", 3)
    detector = Detector.restore(create_snapshot())
    for index in range(1, 5):
        detector.reset_sensor(f"group-{index}-1", correction_id=f"c{index}")
    with pytest.raises(UserError, match="c1 cannot be undone: what it replaced is not kept"):
        detector.undo_correction("c1")
    settings = DetectionSettings(window=detector.window)
    detector.reconfigure(settings, Layout([Sensor("group-2-1", "annex")]))
    assert "moved to another group" in detector.find_undo_refusal("c2")
    assert detector.find_undo_refusal("c3") is None
    detector.reconfigure(settings.model_copy(update={"timezone": "Asia/Tokyo"}), Layout())
    assert "detection settings" in detector.find_undo_refusal("c3")


def test_saved_rows_stay_within_the_byte_limit(monkeypatch):
    detector = Detector.restore(create_snapshot())
    detector.reset_sensor("group-1-1", correction_id="c1")
    monkeypatch.setattr(undo, "MAX_BYTES", int(2.5 * detector._undo_log.records["c1"].byte_count))
    for index in 2, 3:
        detector.reset_sensor(f"group-{index}-1", correction_id=f"c{index}")
    assert [detector.find_undo_refusal(f"c{index}") is None for index in (1, 2, 3)] == [False, True, True]


def test_undo_drops_the_peers_that_have_expired_since_the_correction():
    readings = simulate_network(groups=6, sensors_per_group=1, period="30m", length="34d")
    hours, is_gone = get_hours(readings), readings.sensor == 5
    run = run_detector(readings[hours < 48], finish=False, window="2h")
    run.add_output(run.detector.reset_sensor("group-1-1", correction_id="c1"))
    run.add_readings(readings[(hours >= 48) & (hours < 34 * 24 - 1) & ~is_gone])
    run.detector.undo_correction("c1")
    state = run.detector._state
    peers = state[BASELINES]["predictors"]
    assert len(run.detector.sensors) == 5
    assert state.series.is_used[peers[peers >= 0]].all()
