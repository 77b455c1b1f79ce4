"""The operator's corrections: dismissing an incident, and resetting a sensor."""

import pytest

from streamdiv import Detector, UserError
from streamdiv.simulation import Fault
from tests.detection.scenarios import (
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    simulate_network,
    to_hours,
)


def create_offset(start, size, length="2h", **fields):
    return Fault(kind="offset", groups=[5], start=f"{start}h", length=length, size=size, **fields)


@pytest.mark.parametrize(
    ("hour", "is_undone", "expected"),
    [(21, False, [20, 38]), (25, False, [20, 38]), (21, True, [20, 21, 29, 38]), (25, True, [20, 29, 38])],
)
def test_dismissed_event_is_quiet_after_a_restart_but_a_stronger_one_alerts(hour, is_undone, expected):
    readings = simulate_network(
        length="42h", faults=[create_offset(20, 8), create_offset(29, 8), create_offset(38, 24)]
    )
    run = run_detector(readings[get_hours(readings) < hour], finish=False)
    run.add_output(run.detector.dismiss_incident(list(run.alerts)))
    assert run.detector.list_open_incidents() == []
    run.detector = Detector.restore(run.detector.snapshot())
    if is_undone:
        run.detector.undo_correction(run.alerts[0].id)
    run.add_readings(readings[get_hours(readings) >= hour])
    assert [int(to_hours(alert.time)) for alert in run.opened] == expected


def test_reset_sensor_is_learned_again_and_then_alerts_again():
    faults = [create_offset(20, 10, "30h", sensors=[1]), create_offset(44, 10, sensors=[1])]
    readings = simulate_network(length="48h", faults=faults)
    run = run_detector(readings[get_hours(readings) < 22], finish=False)
    run.add_output(run.detector.reset_sensor("group-5-1"))
    assert [alert.reason for alert in run.alerts if alert.reason] == ["accepted"]
    run.add_readings(readings[get_hours(readings) >= 22])
    assert [int(to_hours(alert.time)) for alert in run.opened] == [20, 44]
    with pytest.raises(UserError, match="no sensor is named 'group-5-9'"):
        run.detector.reset_sensor("group-5-9")


def test_silence_that_an_undo_reopens_in_its_own_slot_has_a_new_id():
    times = create_hours(5)
    readings = build_readings(times, level=draw_noise(times, 3))
    detector = run_detector(readings, finish=False).detector
    heartbeats = (detector.heartbeat(int(readings.time[-1]) + index * 5_000_000) for index in range(1000))
    (first,) = next(output.alerts for output in heartbeats if output.alerts)
    detector.accept_incident(first.id, correction_id="accepted")
    detector.undo_correction("accepted")
    (second,) = next(heartbeats).alerts
    assert (second.time, second.sensors, second.seq) == (first.time, first.sensors, 0)
    assert second.id != first.id
