"""Real brokers on loopback, as pytest fixtures: Mosquitto where it is installed, else the embedded one."""

import asyncio
import getpass
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from streamdiv.mqtt.embedded import find_free_port, run_embedded_broker


def find_program(*names):
    """Return the first of `names` that is installed. Daemons are often outside a user's PATH."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"])
    return next(filter(None, (shutil.which(name, path=path) for name in names)), None)


def require_program(*names):
    return find_program(*names) or pytest.skip(f"needs {names[0]}, which is not installed")


MOSQUITTO = os.environ.get("MOSQUITTO", find_program("mosquitto"))  # set it empty to use the embedded broker


def wait_for_port(port, process, log, timeout=60):
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
    process.kill()
    raise RuntimeError(f"{process.args[0]} did not start:\n{log.read_text()}")


class Mosquitto:
    """A Mosquitto process that keeps its port across restarts. Its queue limit is high enough to drop nothing."""

    def __init__(
        self,
        directory,
        *,
        persistent=False,
        users=None,
        acl=None,
        tls=None,
        client_certificates=False,
        websockets=False,
        config="",
    ):
        """`users` maps names to passwords, `tls` is the `certificates` fixture, `config` adds lines to the file."""
        self.directory, self.port, self.process = Path(directory), find_free_port(), None
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = self.directory / "mosquitto.log"
        self.url = f"{'ws' if websockets else 'mqtt'}{'s' if tls else ''}://127.0.0.1:{self.port}"
        lines = [
            f"user {getpass.getuser()}",
            f"allow_anonymous {'false' if users else 'true'}",
            "max_queued_messages 1000000",
            "set_tcp_nodelay true",
        ]
        if persistent:
            lines += ["persistence true", f"persistence_location {self.directory}/"]
        if users:
            lines += [f"password_file {self._write_passwords(users)}"]
        if acl:
            (self.directory / "acl").write_text(acl)
            lines += [f"acl_file {self.directory / 'acl'}"]
        if websockets:  # Mosquitto 2.0 does not start with websocket listeners alone
            lines += [f"listener {find_free_port()} 127.0.0.1"]
        lines += [f"listener {self.port} 127.0.0.1"]
        if websockets:
            lines += ["protocol websockets", "socket_domain ipv4"]
        if tls:
            lines += [f"cafile {tls.ca}", f"certfile {tls.server_cert}", f"keyfile {tls.server_key}"]
            lines += [f"require_certificate {'true' if client_certificates else 'false'}"]
        (self.directory / "mosquitto.conf").write_text("\n".join([*lines, config, ""]))

    def _write_passwords(self, users):
        file = self.directory / "passwords"
        file.write_text("".join(f"{name}:{password}\n" for name, password in users.items()))
        file.chmod(0o600)
        sibling_program = Path(MOSQUITTO).parent.parent / "bin" / "mosquitto_passwd"
        subprocess.run(
            [find_program(str(sibling_program), "mosquitto_passwd"), "-U", file], check=True, capture_output=True
        )
        return file

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [MOSQUITTO, "-c", self.directory / "mosquitto.conf"], stdout=log, stderr=log
            )
        wait_for_port(self.port, self.process, self.log)
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """On SIGTERM, a persistent broker saves its sessions."""
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait(timeout=60)
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)


@contextmanager
def run_embedded_broker_in_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    broker_context = run_embedded_broker()
    try:
        yield asyncio.run_coroutine_threadsafe(broker_context.__aenter__(), loop).result(60)
        asyncio.run_coroutine_threadsafe(broker_context.__aexit__(None, None, None), loop).result(60)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Certificates:
    """A private CA with a server certificate for 127.0.0.1 and a client certificate, and an unrelated CA."""

    def __init__(self, directory):
        self._directory = directory
        self.ca, _ = self._issue_certificate("ca")
        self.other_ca, _ = self._issue_certificate("other-ca")
        self.server_cert, self.server_key = self._issue_certificate("server", issuer="ca")
        self.client_cert, self.client_key = self._issue_certificate("client", issuer="ca")
        self.other_cert, self.other_key = self._issue_certificate("other", issuer="other-ca")

    def _issue_certificate(self, name, issuer=None):
        command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} "
        command += f"-out {name}.crt -keyout {name}.key "
        if issuer:
            command += f"-CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=CA:FALSE "
            command += "-addext subjectAltName=IP:127.0.0.1"
        else:
            command += "-addext keyUsage=keyCertSign"
        subprocess.run(
            [require_program("openssl"), *command.split()], cwd=self._directory, check=True, capture_output=True
        )
        return self._directory / f"{name}.crt", self._directory / f"{name}.key"


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def start_mosquitto(tmp_path_factory):
    """A factory that starts a `Mosquitto` with the given options."""
    if not MOSQUITTO:
        pytest.skip("needs Mosquitto, which is not installed; the embedded broker cannot replace it")
    started = []

    def start(**options):
        started.append(Mosquitto(tmp_path_factory.mktemp("mosquitto"), **options))
        try:
            return started[-1].start()
        except RuntimeError as error:
            if "Websockets support not available" in str(error):
                pytest.skip("needs a Mosquitto built with websockets")
            raise

    yield start
    for broker in started:
        broker.stop(signal.SIGKILL)


@pytest.fixture
def mosquitto(start_mosquitto):
    """A running Mosquitto that keeps sessions over `restart()`."""
    return start_mosquitto(persistent=True)


@pytest.fixture
def broker_url(request):
    """The URL of a fresh broker of either kind."""
    if MOSQUITTO:
        yield request.getfixturevalue("start_mosquitto")().url
    else:
        with run_embedded_broker_in_thread() as url:
            yield url


def pytest_report_header():
    return f"broker: {MOSQUITTO or 'embedded; tests of redelivery, TLS, logins and restarts need Mosquitto'}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skipping is not allowed in CI. {report.longrepr[-1]}"
    return report
