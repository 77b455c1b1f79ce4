"""A daemon under load that is killed repeatedly, with broker restarts in between."""

import random
import signal
import threading
import time
from dataclasses import dataclass

import paho.mqtt.client as paho

from streamdiv.core.alerts import Alert
from streamdiv.mqtt.message_format import encode_readings
from tests.daemon.process import ForkedDaemonProcess


@dataclass
class CrashResult:
    counts: dict
    alerts: list
    """Anomaly alerts as a subscriber received them, without exact duplicates."""


class RecordingClient:
    """Publishes readings and records alerts. Its session survives broker restarts, so any loss is the daemon's."""

    def __init__(self, port):
        self.payloads, self._unacknowledged = [], threading.Semaphore(200)
        self._client = paho.Client(paho.CallbackAPIVersion.VERSION2, "recorder", clean_session=False)
        self._client.on_message = lambda _, __, message: self.payloads.append(message.payload)
        self._client.on_publish = lambda *_: self._unacknowledged.release()
        self._client.reconnect_delay_set(0.1, 0.1)
        self._client.max_inflight_messages_set(0)
        self._client.connect("127.0.0.1", port)
        self._client.subscribe("streamdiv/alerts/#", qos=1)

    def publish_messages(self, messages, messages_per_second=None):
        start_time = time.monotonic()
        for index, (topic, payload) in enumerate(messages):
            assert self._unacknowledged.acquire(timeout=120)
            self._client.publish(topic, payload, qos=1)
            if messages_per_second and index % 20 == 0:
                time.sleep(max(0, start_time + index / messages_per_second - time.monotonic()))

    def __enter__(self):
        self._client.loop_start()
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


def run_with_crashes(
    broker, directory, readings, *, version, window, kill_count, restart_count, seed=0, messages_per_second=4000
):
    """Inject one failure at a random time in each segment of `readings`. Some recoveries are also killed."""
    rng, messages = random.Random(seed), list(encode_readings(readings))
    failures = ["kill"] * kill_count + ["restart"] * restart_count
    rng.shuffle(failures)
    segment_length = len(messages) // (len(failures) + 1)
    # A small journal causes a snapshot every few thousand readings, so that some failures interrupt one.
    configuration = f'mqtt_version = "{version}"\nwindow = "{window}"\nmax_journal = "400kB"'
    with ForkedDaemonProcess(directory, broker.url, configuration) as daemon, RecordingClient(broker.port) as client:
        daemon.wait_until_connected()
        for index, failure in enumerate(failures):
            segment = messages[index * segment_length : (index + 1) * segment_length]
            publisher = threading.Thread(target=client.publish_messages, args=(segment, messages_per_second))
            publisher.start()
            time.sleep(rng.uniform(0, segment_length / messages_per_second))
            if failure == "restart":
                broker.restart()
            else:
                daemon.stop(signal.SIGKILL)
                if index % 5 == 4:
                    daemon.start()
                    time.sleep(rng.uniform(0, 0.3))
                    daemon.stop(signal.SIGKILL)
                daemon.start()
            publisher.join()
            daemon.wait_until_connected()

        # The broker preserves a publisher's order, so when this last message is counted, all have arrived.
        client.publish_messages([*messages[len(failures) * segment_length :], ("sensors/the/end", b"{")])
        daemon.wait_for_status(lambda status: status["readings"]["invalid"] and not status["journal"]["lag_seconds"])
        assert daemon.stop() == 0
        status = daemon.start().wait_for_status(lambda status: not any(sink["pending"] for sink in status["sinks"]))
        client.publish_messages([("streamdiv/alerts/end", b"")])
        deadline = time.monotonic() + 60
        while b"" not in client.payloads and time.monotonic() < deadline:
            time.sleep(0.02)
    alerts = [Alert.model_validate_json(payload) for payload in dict.fromkeys(client.payloads) if payload]
    return CrashResult(status["readings"], [alert for alert in alerts if alert.kind == "anomaly"])
