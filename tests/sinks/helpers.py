"""Factories, fakes and servers for the delivery tests."""

import asyncio
import json
import ssl
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np

from streamdiv.core.alerts import Alert
from streamdiv.core.times import HOUR, to_micros
from streamdiv.detection.results import Tick
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.sinks.dispatcher import Dispatcher
from streamdiv.sinks.settings import SinkSettings

NOON = datetime(2024, 5, 6, 12, tzinfo=UTC)


def make_alert(id="a1", seq=0, status=None, **fields):
    status = status or ("updated" if seq else "firing")
    defaults = {
        "kind": "anomaly",
        "time": NOON,
        "started": NOON.replace(hour=11),
        "site": "default",
        "score": 2.5,
        "groups": ["cellar"],
        "sensors": ["t1", "t2"],
        "basis": "peers",
        "features": [{"name": "humidity", "change": "higher", "observed": 81.0, "expected": 64.0}],
        "summary": "cellar: humidity 81, expected 64",
        "reason": "recovered" if status == "resolved" else None,
    }
    return Alert(id=id, seq=seq, status=status, **defaults | fields)


def make_tick(hours_after_noon=1, **scores):
    return Tick(to_micros(NOON) + hours_after_noon * HOUR, tuple(scores), np.array(list(scores.values()), float))


class MemoryOutbox:
    def __init__(self, *alerts):
        self.alerts, self.checkpoints = list(alerts), {}
        self.dead_letters, self.resend_requests = {}, []

    async def read_alerts(self, after, limit):
        return list(enumerate(self.alerts[after : after + limit], start=after + 1))

    async def load_checkpoint(self, sink_name):
        return self.checkpoints.get(sink_name)

    async def save_checkpoint(self, sink_name, checkpoint):
        self.checkpoints[sink_name] = checkpoint

    async def save_dead_letter(self, sink_name, alert, reason):
        await self.delete_dead_letter(sink_name, alert)
        self.dead_letters[alert.id, alert.seq] = reason

    async def list_resend_requests(self, sink_name):
        return list(self.resend_requests)

    async def delete_dead_letter(self, sink_name, alert):
        self.dead_letters.pop((alert.id, alert.seq), None)
        self.resend_requests = [other for other in self.resend_requests if other != alert]


@asynccontextmanager
async def run_in_background(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def run_dispatcher(outbox=None, **settings):
    """Run a `Dispatcher`. Its added `commit_alerts` appends to the outbox and waits until every worker is idle."""
    outbox = outbox or MemoryOutbox()
    dispatcher = Dispatcher(SinkSettings(**settings), outbox)

    async def commit_alerts(*alerts):
        outbox.alerts += alerts
        await dispatcher.drain(timeout=60)

    dispatcher.commit_alerts = commit_alerts
    await dispatcher.load_checkpoints()
    async with run_in_background(dispatcher.run()):
        yield dispatcher


async def wait_until(condition):
    async with asyncio.timeout(60):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result


async def read_retained_messages(url, topic_filter):
    """Return the retained payloads that match `topic_filter`, by topic."""
    payloads = {}
    async with asyncio.timeout(60), connect(BrokerSettings(broker=url)) as client:
        await client.subscribe_checked([topic_filter, "end"])
        await client.publish_checked("end", "end")
        async for message in client.messages:
            if message.topic.value == "end":
                break
            if message.retain:
                payloads[message.topic.value] = message.payload.decode()
    return payloads


@contextmanager
def run_http_server(tls=None):
    """Run a server that responds to each POST with `.status`, and records successful requests in `.requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = server.select_status(json.loads(body))
            server.attempt_count += 1
            if status == 200:
                request = SimpleNamespace(path=self.path, headers=self.headers, body=body, json=json.loads(body))
                server.requests.append(request)
            self.send_response(status)
            self.send_header("location", "/elsewhere")
            for name, value in server.response_headers.items():
                self.send_header(name, value)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.server_cert, tls.server_key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.status, server.requests = 200, []
        server.select_status, server.response_headers, server.attempt_count = lambda _: server.status, {}, 0
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
