from datetime import UTC, datetime

import pytest

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime
from streamdiv.detection.results import Densities, Evidence, Trace
from streamdiv.store import incidents, mutes, outbox
from streamdiv.store.records import Mute


def build_alert(incident="a", seq=0, status="firing", groups=("hall",), score=2.0):
    time = datetime(2026, 3, 1, tzinfo=UTC)
    return Alert(
        id=incident, seq=seq, kind="anomaly", status=status, time=time, started=time, site="default", score=score,
        groups=list(groups), sensors=["t1"], basis="peers", features=[], summary="",
    )  # fmt: skip


def record_alerts(transaction, *alerts):
    for alert in alerts:
        incidents.record_alert(transaction, alert, None, mutes.list_active(transaction, 0))


def add_mute(transaction, until=100, **target):
    mutes.save_mute(transaction, Mute(id=str(target), until=to_datetime(until), **target))


def list_released(transaction):
    return [(alert.id, alert.seq, alert.status) for _, alert in outbox.read_alerts(transaction, 0, 1000)]


def test_renumbered_alerts_fire_once_and_resolve_once(transaction):
    record_alerts(
        transaction,
        build_alert(seq=3, status="updated"),
        build_alert(),
        build_alert(status="resolved"),
        build_alert(seq=9),
    )
    record_alerts(transaction, build_alert("never-opened", 1, "resolved"))
    assert list_released(transaction) == [("a", 0, "firing"), ("a", 1, "updated"), ("a", 2, "resolved")]


@pytest.mark.parametrize("target", [{}, {"incident": "a"}, {"site": "default"}, {"group": "hall"}, {"sensor": "t1"}])
def test_open_incident_is_released_when_mute_expires(transaction, target):
    add_mute(transaction, **target)
    record_alerts(transaction, build_alert(), build_alert(seq=1, status="updated"))
    incidents.release_unmuted(transaction, 99)
    assert list_released(transaction) == []
    incidents.release_unmuted(transaction, 100)
    incidents.release_unmuted(transaction, 101)
    assert list_released(transaction) == [("a", 0, "firing"), ("a", 1, "updated")]


@pytest.mark.parametrize("target", [{"incident": "b"}, {"site": "other"}, {"group": "hall", "site": "other"}])
def test_mute_of_other_target_withholds_nothing(transaction, target):
    add_mute(transaction, **target)
    record_alerts(transaction, build_alert())
    assert len(list_released(transaction)) == 1


def test_incident_spreading_beyond_muted_groups_is_released(transaction):
    add_mute(transaction, group="hall")
    add_mute(transaction, group="lab")
    record_alerts(transaction, build_alert(groups=["hall", "lab"]))
    assert list_released(transaction) == []
    record_alerts(transaction, build_alert(seq=1, status="updated", groups=["hall", "lab", "attic"]))
    assert list_released(transaction) == [("a", 0, "firing"), ("a", 1, "updated")]


def test_muted_resolution_is_released_only_if_opening_was(transaction):
    record_alerts(transaction, build_alert("released"))
    add_mute(transaction)
    record_alerts(
        transaction,
        build_alert("withheld"),
        build_alert("withheld", 1, "resolved"),
        build_alert("released", 1, "resolved"),
    )
    incidents.release_unmuted(transaction, 100)
    assert list_released(transaction) == [("released", 0, "firing"), ("released", 1, "resolved")]


def test_history_is_bounded_and_keeps_first_alert_and_peak_evidence(transaction):
    for seq in range(120):
        score = 9 if seq == 5 else 2
        incidents.record_alert(transaction, build_alert(seq=seq, score=score), Evidence(sensor_blame={str(seq): 1}), [])
    incident = incidents.get_incident(transaction, 0, "a")
    assert len(incident.alerts) == incidents.MAX_ALERTS_PER_INCIDENT
    assert (incident.alerts[0].seq, incident.alerts[-1].seq) == (0, 119)
    assert incident.evidence.sensor_blame == {"5": 1}


def test_resolved_incident_keeps_last_traces_and_peak_densities(transaction):
    def build_evidence(name):
        densities = Densities(feature=name, difference=[], window=[], reference=[])
        return Evidence(traces=[Trace(sensor=name, feature=name, observed=[])], densities=densities)

    incidents.record_alert(transaction, build_alert(score=9), build_evidence("opening"), [])
    incidents.record_alert(transaction, build_alert(seq=1, status="resolved", score=0.1), build_evidence("end"), [])
    kept = incidents.get_incident(transaction, 0, "a").evidence
    assert (kept.traces[0].sensor, kept.densities.feature) == ("end", "opening")


def test_only_resolved_incidents_are_pruned(transaction, monkeypatch):
    monkeypatch.setattr(incidents, "MAX_RESOLVED_INCIDENTS", 2)
    record_alerts(transaction, build_alert("z-open"))
    for name in "abcd":
        record_alerts(transaction, build_alert(name), build_alert(name, 1, "resolved"))
    incidents.prune_resolved(transaction)
    kept = incidents.list_incidents(transaction, 0, None, 100, open_only=False, history=False)
    assert [incident.latest.status for incident in kept] == ["firing", "resolved", "resolved"]
    assert transaction.execute("SELECT count(*) FROM alerts").fetchone() == (5,)


def test_outbox_keeps_undelivered_alerts_and_open_incidents(transaction):
    record_alerts(
        transaction,
        build_alert("open"),
        build_alert("open", 1, "updated"),
        build_alert("closed"),
        build_alert("closed", 1, "resolved"),
    )
    record_alerts(transaction, build_alert("new"), build_alert("new", 1, "resolved"))
    for sink, position in {"quick": 6, "slow": 4, "removed": 0}.items():
        outbox.save_checkpoint(transaction, sink, position, "")
    outbox.prune_checkpoints(transaction, ["quick", "slow"])
    assert outbox.prune_alerts(transaction) == []
    assert list_released(transaction) == [("open", 1, "updated"), ("new", 0, "firing"), ("new", 1, "resolved")]


def test_overrun_sink_is_reported(transaction, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_ALERTS", 2)
    outbox.save_checkpoint(transaction, "dead", 0, "")
    for name in "ab":
        record_alerts(transaction, build_alert(name), build_alert(name, 1, "resolved"))
    assert outbox.prune_alerts(transaction) == ["dead"]
    assert list_released(transaction) == [("b", 0, "firing"), ("b", 1, "resolved")]
