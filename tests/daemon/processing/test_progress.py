from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.processing.progress import log_site_events
from streamdiv.detection.results import ClockChange, Output, WindowChange
from tests.sinks.helpers import NOON


def test_changes_are_logged_and_shed_features_are_throttled(caplog):
    throttle = LogThrottle()
    output = Output(
        clock_changes=[ClockChange(time=NOON, step_seconds=-3600)],
        window_changes=[WindowChange(previous="10m", current="1h")],
        shed_features=["co2"],
    )
    log_site_events("north", output, throttle)
    log_site_events("north", Output(shed_features=["co2"]), throttle)
    assert [record.event for record in caplog.records] == ["clock-changed", "learning-again", "shed"]
    for text in ("jumped back by 1h", "learning restarts for everything", "from 10m to 1h", "new features: co2"):
        assert text in caplog.text
