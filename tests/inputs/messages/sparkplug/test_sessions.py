"""Births, deaths, rebirth requests and held values. Times are in seconds after `NOW`."""

import json
import random

import pytest

from streamdiv import Detector
from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, RejectionCause
from tests.inputs.messages.helpers import NOW, NOW_SECONDS, make_message, to_rows
from tests.inputs.messages.sparkplug.encoding import BOOLEAN, EdgeNode, encode_metric, encode_sparkplug

PRESS = "plant/line1/press"


class Host:
    """Drives a decoder as the daemon does, and records its output."""

    def __init__(self, **settings):
        self._settings = {"preset": "sparkplug"} | settings
        self.decoder = self._create_decoder({})
        self.batches, self.causes, self.commands, self._time = [], [], [], 0

    def _create_decoder(self, state):
        return Decoder(DecoderSettings(subscriptions=(Subscription(**self._settings),)), state)

    def restart(self, seconds, **settings):
        self._settings |= settings
        self.decoder, self._time = self._create_decoder(json.loads(self.decoder.serialize_state())), seconds

    def receive_messages(self, seconds, *pairs, retained=False):
        """Wait until `seconds`, receive `pairs`, and return the time, sensor name and values of all new rows."""
        start = len(self.batches)
        while self._time + 20 < seconds:
            self._time += 20
            self.batches += self.decoder.decode([], NOW + round(self._time * SECOND)).readings
        self._time, arrival = seconds, NOW + round(seconds * SECOND)
        result = self.decoder.decode([make_message(*pair, arrival, retained=retained) for pair in pairs], arrival)
        self.batches += result.readings
        self.causes += result.rejections
        self.commands += result.commands
        return [((row.time - NOW) / SECOND, row.sensor.name, row.values) for row in to_rows(self.batches[start:])]


def start_session(**settings):
    """Return a host and a node whose press has published its load every 10 seconds, until 30."""
    host, node = Host(**settings), EdgeNode()
    host.receive_messages(0, *node.build_births(NOW_SECONDS, press={"load": 0.0, "oil": 7.0}))
    for seconds in (10, 20, 30):
        host.receive_messages(seconds, node.build_data(NOW_SECONDS + seconds, "press", load=seconds))
    return host, node


def test_unchanged_values_are_repeated_at_the_usual_interval():
    host, _ = start_session()
    rows = host.receive_messages(85)
    assert [time for time, _, values in rows if values.get("load") == 30] == [50, 60, 70, 80]
    assert [time for time, _, values in rows if values.get("oil") == 7] == [30, 40, 50, 60, 70, 80]


def test_periodic_metric_with_jitter_is_never_repeated():
    host, node, generator = Host(), EdgeNode(), random.Random(1)
    rows = host.receive_messages(0, *node.build_births(NOW_SECONDS, press={"load": 0.0}))
    for step in range(1, 200):
        seconds = 10 * step + generator.uniform(-0.4, 0.4)
        rows += host.receive_messages(seconds, node.build_data(NOW_SECONDS + seconds, "press", load=step))
    assert [values["load"] for _, _, values in rows] == list(range(200))


def test_scan_that_is_split_into_messages_does_not_shorten_the_interval():
    host, node, names = Host(), EdgeNode(), [f"tag{number}" for number in range(20)]
    host.receive_messages(0, *node.build_births(NOW_SECONDS, press=dict.fromkeys(names, 0.0)))
    for seconds in (30, 60, 90):
        for index, name in enumerate(names):
            time = seconds + index / 1000
            host.receive_messages(time, node.build_data(NOW_SECONDS + time, "press", **{name: seconds}))
    assert 9 <= len(host.receive_messages(400)) <= 10


def test_historical_and_null_values_are_not_held():
    host, _ = start_session()
    historical = encode_metric(None, 99.0, alias=0, is_historical=True, seconds=NOW_SECONDS - 500)
    payload = encode_sparkplug(NOW_SECONDS + 31, historical, encode_metric(alias=1, is_null=True))
    assert (-500, PRESS, {"load": 99}) in host.receive_messages(31, ("spBv1.0/plant/DDATA/line1/press", payload))
    assert host.receive_messages(65)[-1][1:] == (PRESS, {"load": 30})


def test_rebirth_replaces_the_aliases_and_its_values_are_current():
    host, _ = start_session()
    node = EdgeNode()
    rows = host.receive_messages(31, *node.build_births(NOW_SECONDS - 900, press={"oil": 8.0, "load": 1.0}))
    assert rows[-1] == (31, PRESS, {"oil": 8, "load": 1})
    assert host.receive_messages(32, node.build_data(NOW_SECONDS + 32, "press", oil=9)) == [(32, PRESS, {"oil": 9})]


def test_aliases_and_values_survive_a_restart_without_filling_the_gap():
    host, node = start_session()
    host.restart(500)
    assert host.receive_messages(500, node.build_data(NOW_SECONDS + 500, "press", load=5)) == [
        (500, PRESS, {"load": 5})
    ]
    assert host.receive_messages(525)[-1] == (520, PRESS, {"load": 5, "oil": 7})


def test_restart_applies_new_settings_to_stored_devices():
    host, _ = start_session()
    host.restart(40, ignore="oil", topic="spBv1.0/{site}/#")
    host.receive_messages(100)
    assert to_rows(host.batches)[-1][:2] == (Sensor(PRESS, site="plant"), {"load": 30})
    host.receive_messages(100, ("spBv1.0/plant/NDATA/line1", b""))
    host.restart(100, topic="spBv1.0/another/#")
    assert host.receive_messages(200) == []


@pytest.mark.parametrize("is_node_death", [True, False])
def test_death_ends_the_holds_and_invalidates_the_aliases(is_node_death):
    host, node = start_session()
    death = node.build_will() if is_node_death else node.build_device_death(NOW_SECONDS + 33, "press")
    assert host.receive_messages(33, death)[-1] == (33, PRESS, {"load": 30, "oil": 7})
    assert host.receive_messages(300, node.build_data(NOW_SECONDS + 300, "press", load=1)) == []
    assert host.decoder.get_sparkplug_status().waiting_for_birth == [PRESS]


def test_will_of_a_replaced_connection_is_ignored():
    host, node = Host(), EdgeNode()
    node.bd_seq = 255
    old_will, node.bd_seq = node.build_will(), 0
    host.receive_messages(0, *node.build_births(NOW_SECONDS, press={"load": 1.0}), old_will)
    assert len(host.receive_messages(300)) == 4


def test_death_with_a_later_bd_seq_is_revoked_by_more_data():
    host, node = start_session()
    node.bd_seq += 1
    host.receive_messages(33, node.build_will())
    assert host.receive_messages(200) == []
    host.receive_messages(200, node.build_data(NOW_SECONDS + 200, "press", load=1))
    assert host.receive_messages(325)[-1][1:] == (PRESS, {"load": 1, "oil": 7})


def test_data_without_a_birth_waits_and_publishes_nothing_by_default():
    host, node = Host(), EdgeNode()
    births = node.build_births(NOW_SECONDS, press={"load": 0.0})
    assert host.receive_messages(1, node.build_data(NOW_SECONDS + 1, "press", load=1)) == []
    assert (host.causes, host.commands) == ([RejectionCause.NO_BIRTH], [])
    assert host.decoder.get_sparkplug_status().waiting_for_birth == [PRESS]
    host.receive_messages(2, *births)
    assert host.decoder.get_sparkplug_status().waiting_for_birth == []


def test_unanswered_rebirth_requests_back_off():
    host, node = Host(rebirth=True), EdgeNode()
    node.build_births(NOW_SECONDS, press={"load": 0.0})
    for seconds in range(0, 500, 10):
        host.receive_messages(seconds, node.build_data(NOW_SECONDS + seconds, "press", load=1))
    assert host.commands == [
        (
            "main",
            "spBv1.0/plant/NCMD/line1",
            encode_sparkplug(
                time, encode_metric("Node Control/Rebirth", timestamp=1000 * time, datatype=BOOLEAN, boolean_value=True)
            ),
        )
        for time in (NOW_SECONDS + seconds for seconds in (0, 60, 180, 420))
    ]


def test_sequence_gap_is_counted_and_wraparound_is_not():
    host, node = start_session(rebirth=True)
    messages = [node.build_data(NOW_SECONDS + 31, "press", load=number) for number in range(300)]
    host.receive_messages(31, *messages[:-2])
    assert (host.decoder.get_sparkplug_status().sequence_gaps, len(host.commands)) == (0, 0)
    host.receive_messages(31, messages[-1])
    assert (host.decoder.get_sparkplug_status().sequence_gaps, len(host.commands)) == (1, 1)


def test_certificates_in_any_order_supply_only_the_definitions():
    host, node = Host(), EdgeNode()
    births = node.build_births(NOW_SECONDS - 9000, press={"load": 0.0, "oil": 7.0})
    certificates = [(f"$sparkplug/certificates/{topic}", payload) for topic, payload in reversed(births)]
    assert host.receive_messages(0, *certificates, retained=True) == []
    assert host.receive_messages(1, node.build_data(NOW_SECONDS + 1, "press", load=4)) == [(1, PRESS, {"load": 4})]
    host.receive_messages(2, *certificates, retained=True)
    assert host.receive_messages(100)[-1][1:] == (PRESS, {"load": 4})


def test_commands_and_host_state_are_not_readings():
    host, payload = Host(), encode_sparkplug(NOW_SECONDS, encode_metric("Setpoint", 5.0))
    topics = "spBv1.0/plant/DCMD/line1/press", "spBv1.0/plant/NCMD/line1", "spBv1.0/STATE/scada"
    assert host.receive_messages(0, *((topic, payload) for topic in topics)) == []
    assert host.causes == [RejectionCause.NOT_A_READING]


def test_node_with_a_fast_clock_does_not_move_the_holds_of_others():
    host, _ = start_session()
    host.receive_messages(31, *EdgeNode("line2").build_births(NOW_SECONDS + 7231, saw={"load": 1.0}))
    last_times = {name: time for time, name, _ in host.receive_messages(100)}
    assert last_times == pytest.approx({PRESS: 100, "plant/line2/saw": 7300}, abs=10)


@pytest.mark.parametrize(("interval", "window", "speed"), [(0.1, "4s", 1), (10, None, 1), (60, None, 5000)])
def test_quiet_devices_are_not_silent_and_a_node_death_is_one_silence(interval, window, speed):
    """Of each node's devices, one keeps changing, one stops changing, and one never changes."""
    host, generator, step_count = Host(), random.Random(2), 700
    nodes = [EdgeNode(f"line{number}") for number in range(3)]
    start = NOW_SECONDS - (0 if speed == 1 else step_count * interval)
    for node in nodes:
        host.receive_messages(0, *node.build_births(start, busy={"load": 0.0}, idle={"load": 0.0}, fixed={"load": 0.0}))
    for step in range(1, step_count):
        messages = [nodes.pop().build_will()] if step == 500 else []
        for node in nodes:
            for device in ("busy", "idle")[: 2 if step < 150 else 1]:
                messages.append(node.build_data(start + step * interval, device, load=generator.gauss(0, 1)))
        host.receive_messages(step * interval / speed, *messages)

    detector = Detector(window=window)
    silences = [alert for batch in host.batches for alert in detector.update(batch).alerts if alert.kind == "silence"]
    assert len({alert.id for alert in silences}) == 1
    assert silences[-1].sensors == [f"plant/line2/{device}" for device in ("busy", "fixed", "idle")]
    assert silences[0].started.timestamp() == pytest.approx(start + 500 * interval, abs=2 * interval)
    assert detector.counts.late == 0


def test_history_that_follows_a_rebirth_fills_the_outage():
    host, nodes = Host(), [EdgeNode(f"line{number}") for number in range(4)]
    for node in nodes:
        host.receive_messages(0, *node.build_births(NOW_SECONDS, press={"load": 0.0}))
    for seconds in range(10, 4000, 10):
        if seconds == 2000:
            host.receive_messages(seconds, nodes[0].build_will())
        if seconds == 3000:
            history = (
                encode_metric(None, float(past), alias=0, is_historical=True, seconds=NOW_SECONDS + past)
                for past in range(2010, 3000, 10)
            )
            births = nodes[0].build_births(NOW_SECONDS + seconds, press={"load": 1.0})
            host.receive_messages(
                seconds, *births, ("spBv1.0/plant/DDATA/line0/press", encode_sparkplug(NOW_SECONDS + seconds, *history))
            )
        online_nodes = nodes[1:] if 2000 <= seconds <= 3000 else nodes
        host.receive_messages(
            seconds, *(node.build_data(NOW_SECONDS + seconds, "press", load=seconds % 7) for node in online_nodes)
        )

    detector = Detector(window="8m")
    alerts = [alert for batch in host.batches for alert in detector.update(batch).alerts]
    assert [alert.status for alert in alerts if alert.kind == "silence"] == ["firing", "resolved"]
    assert (detector.counts.accepted, detector.counts.late) == (sum(map(len, host.batches)), 0)
