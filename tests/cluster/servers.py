"""A real PostgreSQL and a real Ray cluster, on loopback."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx
import psutil

from streamdiv.mqtt.embedded import find_free_port
from tests.brokers import require_program

PASSWORD = "db-s3cr3t"
COMMAND = [sys.executable, "-m", "streamdiv"]


class PostgresServer:
    def __enter__(self):
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), reverse=True)
        self._bin_directory = Path(require_program("pg_ctl", *map(str, debian_paths))).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._directory, self._port = Path(tempfile.mkdtemp()), find_free_port()
        self.url = f"postgresql://plant:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        (self._directory / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run_program(
            "initdb", "-D", "data", "-U", "plant", "-A", "md5", "-E", "UTF8", "--pwfile=password", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._directory)

    def start(self):
        self._run_program("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k ''", "start")

    def crash(self):
        self._run_program("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, check=True, stdout=subprocess.DEVNULL)


class RayCluster:
    """Two nodes: the head, and one that can be killed."""

    def __init__(self, directory):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray is started only where there is no network"
        assert (Path.home() / "ray_bootstrap_config.yaml").read_text() == ""
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        self._directory, self._nodes = directory, []
        self.address = f"127.0.0.1:{find_free_port()}"

    def __enter__(self):
        port = self.address.rpartition(":")[2]
        self._start_node("--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats")
        self._start_node(f"--address={self.address}")
        return self

    def __exit__(self, *_):
        while self._nodes:
            self.kill_last_node()

    def _start_node(self, *options):
        log_path = self._directory / f"node-{len(self._nodes)}.log"
        command = [Path(sys.executable).with_name("ray"), "start", "--block", "--node-ip-address=127.0.0.1", *options]
        command += ["--num-cpus=1", "--object-store-memory=100000000"]
        short_health_checks = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        with log_path.open("w") as output:
            environment = os.environ | short_health_checks | {"PYTHONUNBUFFERED": "1"}
            self._nodes.append(node := subprocess.Popen(command, stdout=output, stderr=output, env=environment))
        deadline = time.monotonic() + 180
        while "runtime started" not in log_path.read_text():
            assert node.poll() is None, log_path.read_text()
            assert time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.1)

    def list_actors_on_last_node(self):
        return [
            process
            for process in psutil.Process(self._nodes[-1].pid).children(recursive=True)
            if "SiteActor" in process.cmdline()[0]
        ]

    def kill_last_node(self):
        """Simulate a power failure: send SIGKILL to every process of the node."""
        node = self._nodes.pop()
        for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()


async def wait_until(condition, timeout=240):  # noqa: ASYNC109
    async with asyncio.timeout(timeout):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    return result


@asynccontextmanager
async def run_coordinator(cluster, postgres, config_path, log_path):
    """Run `streamdiv run --cluster`. The yielded process has an API client as `http`, and `get_status`."""
    address = f"127.0.0.1:{find_free_port()}"
    arguments = ["run", "--cluster", cluster.address, "--config", config_path, "--http", address]
    environment = os.environ | {"STREAMDIV_CLUSTER__DATABASE": postgres.url}
    with log_path.open("w") as output:
        process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, env=environment, stderr=output)

    async def get_status():
        assert process.returncode is None, log_path.read_text()
        try:
            return (await process.http.get("/api/status")).json()
        except httpx.ConnectError:
            return {"connected": False}

    async def is_connected():
        return (await get_status())["connected"]

    process.get_status = get_status
    try:
        async with httpx.AsyncClient(base_url=f"http://{address}", timeout=60) as process.http:
            await wait_until(is_connected)
            yield process
    finally:
        print(log_path.read_text(), end="", file=sys.stderr)
        if process.returncode is None:
            process.kill()
            await process.wait()
