"""`streamdiv run` in a child process."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from streamdiv.mqtt.embedded import find_free_port


class DaemonProcess:
    """The state directory, the HTTP port and the log persist across restarts."""

    def __init__(self, directory, broker, configuration=""):
        self.directory, self.port, self.child = Path(directory), find_free_port(), None
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log_path, self.config_path = self.directory / "log", self.directory / "streamdiv.toml"
        self.config_path.write_text(
            f'broker = "{broker}"\nhttp = "127.0.0.1:{self.port}"\nstate = "state"\n{configuration}'
        )

    def start(self):
        with self.log_path.open("a") as log_file:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "streamdiv", "run", "--config", self.config_path], stderr=log_file
            )
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Send the signal, and return the exit code."""
        self.child.send_signal(signal_number)
        return self.child.wait(timeout=120)

    def is_alive(self):
        return self.child.poll() is None

    def get_status(self):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", "/api/status")
            return json.load(connection.getresponse())
        except OSError, HTTPException:
            return None
        finally:
            connection.close()

    def wait_for_status(self, condition, timeout_seconds=180):
        deadline = time.monotonic() + timeout_seconds
        while not ((status := self.get_status()) and condition(status)):
            assert self.is_alive(), self.log_path.read_text()
            assert time.monotonic() < deadline, f"{status}\n{self.log_path.read_text()}"
            time.sleep(0.05)
        return status

    def wait_until_connected(self):
        return self.wait_for_status(lambda status: status["connected"])

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


class ForkedDaemonProcess(DaemonProcess):
    """Forks from a preloaded server, and so starts in milliseconds. A reading of `crashing_sensor` crashes it."""

    def __init__(self, *args, crashing_sensor=None):
        super().__init__(*args)
        self._crashing_sensor = crashing_sensor

    def start(self):
        from tests.daemon import preloaded

        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([preloaded.__name__])
        self.child = context.Process(
            target=preloaded.run_daemon, args=(self.config_path, self.log_path, self._crashing_sensor)
        )
        self.child.start()
        return self

    def stop(self, signal_number=signal.SIGTERM):
        if self.is_alive():
            os.kill(self.child.pid, signal_number)
        self.child.join(timeout=120)
        return self.child.exitcode

    def is_alive(self):
        return self.child.is_alive()
