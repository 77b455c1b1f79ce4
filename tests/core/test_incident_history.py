from streamdiv.core.alerts import Alert
from streamdiv.core.incidents import IncidentHistory, group_by_incident
from streamdiv.core.times import SECOND, to_datetime


def make_alert(seq, status, score, groups, **overrides):
    fields = {"id": "a", "site": "north", "kind": "anomaly", "basis": "peers", "features": [], "summary": ""}
    fields |= {"started": to_datetime(0), "time": to_datetime(seq * SECOND), "sensors": [f"{groups[0]}-1"]}
    return Alert(seq=seq, status=status, score=score, groups=groups, **fields | overrides)


ALERTS = [
    make_alert(0, "firing", 3, ["hall"]),
    make_alert(1, "updated", 2, ["attic", "hall"], peak=5),
    make_alert(2, "resolved", 4, ["attic"]),
]


def test_open_incident_is_described_by_its_latest_alert():
    incident = IncidentHistory(ALERTS[:2])
    assert (incident.is_open, incident.ended, incident.diagnosis) == (True, None, ALERTS[1])


def test_resolved_incident_is_described_by_its_worst_unresolved_alert():
    incident = IncidentHistory(ALERTS)
    assert (incident.is_open, incident.ended, incident.diagnosis) == (False, ALERTS[2].time, ALERTS[0])
    assert (incident.peak, incident.groups, incident.sensors) == (5, ["hall", "attic"], ["hall-1", "attic-1"])


def test_alerts_are_grouped_by_site_and_id_in_order_of_start():
    other_site = make_alert(0, "firing", 1, ["hall"], site="south", started=to_datetime(-SECOND))
    incidents = group_by_incident([ALERTS[0], other_site, *ALERTS[1:]])
    assert [incident.alerts for incident in incidents] == [[other_site], ALERTS]
