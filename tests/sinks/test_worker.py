"""Tests in virtual time: the clock jumps to the next timer whenever all tasks are waiting."""

import asyncio
import functools
import json
import logging
import math
import random
import selectors
from contextlib import asynccontextmanager

from streamdiv.sinks.base import AlertRejectedError, Sink, SinkError
from streamdiv.sinks.outbox import MAX_DEAD_LETTERS, SinkCheckpoint
from streamdiv.sinks.settings import JsonLinesSettings
from streamdiv.sinks.worker import SinkWorker
from tests.sinks.helpers import MemoryOutbox, make_alert, make_tick, run_in_background


class VirtualClockSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return super().select(0)


def run_in_virtual_time(test):
    @functools.wraps(test)
    def run(**fixtures):
        clock = VirtualClockSelector()
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.now
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(test(**fixtures))

    return run


class RecordingSink(Sink):
    def __init__(self, fault=None):
        self.fault, self.received, self.attempt_count, self.resent = fault, [], 0, None

    async def send_alert(self, alert):
        self.attempt_count += 1
        if self.fault == "hang":
            await asyncio.Future()
        if self.fault:
            raise self.fault
        self.received.append(alert)

    async def resend_open_incidents(self, incidents):
        self.resent = incidents


@asynccontextmanager
async def run_worker(outbox, sink, name="sink", is_muted=lambda alert: False, **filters):
    worker = SinkWorker(name, JsonLinesSettings(path="unused", **filters), sink, outbox, is_muted=is_muted)
    await worker.load_checkpoint()
    async with run_in_background(worker.run()):
        await asyncio.sleep(1)
        yield worker


async def commit_alerts(outbox, workers, *alerts):
    outbox.alerts += alerts
    for worker in workers:
        worker.signal_work()
    await asyncio.sleep(1)


@run_in_virtual_time
async def test_sink_receives_all_alerts_in_order_after_a_one_hour_outage(caplog):
    caplog.set_level(logging.INFO)
    outbox, sink = MemoryOutbox(), RecordingSink(SinkError("down"))
    async with run_worker(outbox, sink) as worker:
        for second in range(3600):
            incident, seq = divmod(second, 3)
            await commit_alerts(outbox, [worker], make_alert(f"i{incident}", seq, "resolved" if seq == 2 else None))
        assert (sink.received, worker.status.error, worker.status.position) == ([], "down", 0)
        assert 120 <= sink.attempt_count <= 250  # one attempt per 15 to 30 s, regardless of new alerts
        sink.fault = None
        await asyncio.sleep(30)
        assert sink.received == outbox.alerts
        assert (worker.status.error, worker.status.delivered, outbox.checkpoints["sink"].position) == (
            None,
            3600,
            3600,
        )
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


@run_in_virtual_time
async def test_hanging_sink_times_out_and_is_retried_without_blocking_others():
    outbox, hanging, healthy = MemoryOutbox(), RecordingSink("hang"), RecordingSink()
    async with (
        run_worker(outbox, hanging, "hanging") as hanging_worker,
        run_worker(outbox, healthy, "healthy") as healthy_worker,
    ):
        await commit_alerts(outbox, [hanging_worker, healthy_worker], make_alert("a"), make_alert("b"))
        assert healthy.received == outbox.alerts
        await asyncio.sleep(60)
        assert hanging_worker.status.error == "timed out"
        hanging.fault = None
        await asyncio.sleep(60)
        assert hanging.received == outbox.alerts


@run_in_virtual_time
async def test_random_restarts_and_outages_lose_and_reorder_no_alerts():
    rng, outbox, sink = random.Random(1), MemoryOutbox(), RecordingSink()
    for run_index in range(60):
        async with run_worker(outbox, sink) as worker:
            for seq in range(5):
                sink.fault = rng.choice([None, None, "hang", OSError()])
                await commit_alerts(
                    outbox, [worker], make_alert(f"i{run_index}", seq, "resolved" if seq == 4 else None)
                )
                await asyncio.sleep(rng.uniform(0, 40))
    sink.fault = None
    async with run_worker(outbox, sink):
        assert list({(a.id, a.seq): a for a in sink.received}.values()) == outbox.alerts


@run_in_virtual_time
async def test_restart_resends_open_incidents_and_duplicates_no_alerts():
    outbox, before, after = MemoryOutbox(), RecordingSink(), RecordingSink()
    async with run_worker(outbox, before) as worker:
        await commit_alerts(
            outbox, [worker], make_alert("a"), make_alert("b"), make_alert("b", 1), make_alert("a", 1, "resolved")
        )
    outbox.alerts.append(make_alert("c"))
    async with run_worker(outbox, after):
        assert (after.resent, after.received) == ([make_alert("b", 1)], [make_alert("c")])


@run_in_virtual_time
async def test_checkpoint_of_format_1_is_loaded():
    outbox, sink = MemoryOutbox(make_alert(), make_alert(seq=1, status="resolved")), RecordingSink()
    outbox.checkpoints["sink"] = SinkCheckpoint(
        1, f'{{"format":1,"told":{{"a1":{make_alert().model_dump_json()}}},"withheld":{{}}}}'
    )
    async with run_worker(outbox, sink):
        assert (sink.resent, sink.received) == ([make_alert()], outbox.alerts[1:])


@run_in_virtual_time
async def test_new_sink_receives_only_open_incidents():
    outbox, sink = (
        MemoryOutbox(make_alert("a"), make_alert("b"), make_alert("a", 1, "resolved"), make_alert("b", 1)),
        RecordingSink(),
    )
    async with run_worker(outbox, sink):
        assert sink.received == [make_alert("b", 1)]


@run_in_virtual_time
async def test_filter_selects_incidents_and_passes_all_their_later_alerts():
    outbox, sink = MemoryOutbox(), RecordingSink()
    moving = [
        make_alert("moving", 0, groups=["yard"]),
        make_alert("moving", 1, groups=["yard", "hall-1"]),
        make_alert("moving", 2, groups=["yard"], score=1.0),
        make_alert("moving", 3, "resolved", groups=["yard"], score=0.2),
    ]
    filtered_out = [
        make_alert("elsewhere", groups=["hall-1"], site="north"),
        make_alert("silent", groups=["hall-1"], kind="silence"),
        make_alert("slight", groups=["hall-1"], score=1.5),
        make_alert("slight", 1, "resolved", groups=["hall-1"], score=9),
    ]
    async with run_worker(outbox, sink, sites=["default"], groups=["hall-*"], kinds=["anomaly"], min_score=2) as worker:
        await commit_alerts(outbox, [worker], *moving, *filtered_out)
    assert sink.received == moving[1:]


@run_in_virtual_time
async def test_rising_score_passes_min_score_unless_the_incident_is_muted():
    outbox, sink, muted = MemoryOutbox(), RecordingSink(), {"b"}
    async with run_worker(outbox, sink, min_score=5, is_muted=lambda alert: alert.id in muted) as worker:
        await commit_alerts(outbox, [worker], make_alert("a"), make_alert("b"), make_alert("c", groups=["attic"]))
        worker.enqueue_scores("default", make_tick(-1, cellar=9.0))
        worker.enqueue_scores("north", make_tick(1, cellar=9.0))
        worker.enqueue_scores("default", make_tick(1, cellar=4.0, attic=float("nan")))
        await asyncio.sleep(1)
        assert sink.received == []
        worker.enqueue_scores("default", make_tick(2, cellar=6.0, attic=3.0))
        await asyncio.sleep(1)
        assert sink.received == [make_alert("a", score=6.0, peak=6.0)]
        muted.clear()
        await asyncio.sleep(60)
        assert sink.received[1:] == [make_alert("b", score=6.0, peak=6.0)]


@run_in_virtual_time
async def test_full_disk_does_not_stop_alerts():
    async def raise_disk_full(sink, checkpoint):
        raise OSError("disk full")

    outbox, sink = MemoryOutbox(), RecordingSink()
    async with run_worker(outbox, sink) as worker:
        outbox.save_checkpoint = raise_disk_full
        for name in "abc":
            await commit_alerts(outbox, [worker], make_alert(name))
            await asyncio.sleep(60)
        assert sink.received == outbox.alerts
        assert "disk full" in worker.status.error


@run_in_virtual_time
async def test_message_of_an_unexpected_error_is_not_exposed(caplog):
    outbox = MemoryOutbox()
    async with run_worker(outbox, RecordingSink(RuntimeError("https://hooks.example/s3cr3t"))) as worker:
        await commit_alerts(outbox, [worker], make_alert())
    assert worker.status.error == "unexpected RuntimeError"
    assert "s3cr3t" not in caplog.text


@run_in_virtual_time
async def test_checkpoint_is_saved_with_the_keys_of_format_1():
    outbox, alert = MemoryOutbox(), make_alert()
    async with run_worker(outbox, RecordingSink()) as worker:
        await commit_alerts(outbox, [worker], alert)
    expected = {"format": 1, "told": {"a1": json.loads(alert.model_dump_json())}, "withheld": {}}
    added_keys = {"rejected_seqs": {}, "consecutive_rejections": 0}
    assert json.loads(outbox.checkpoints["sink"].state_json) == expected | added_keys


@run_in_virtual_time
async def test_retry_waits_for_the_requested_delay():
    outbox, sink = MemoryOutbox(), RecordingSink(SinkError("busy", retry_after_seconds=120))
    async with run_worker(outbox, sink) as worker:
        await commit_alerts(outbox, [worker], make_alert("a"))
        sink.fault = None
        await commit_alerts(outbox, [worker], make_alert("b"))
        await asyncio.sleep(115)
        assert sink.attempt_count == 1
        await asyncio.sleep(5)
        assert sink.received == outbox.alerts


@run_in_virtual_time
async def test_stopped_sink_keeps_its_alerts_until_it_is_resumed():
    outbox, sink = MemoryOutbox(), RecordingSink(SinkError("gone", retry_after_seconds=math.inf))
    async with run_worker(outbox, sink) as worker:
        await commit_alerts(outbox, [worker], make_alert("a"), make_alert("b"))
        await asyncio.sleep(10**6)
        assert (sink.attempt_count, worker.status.error) == (1, "gone")
        sink.fault = None
        worker.signal_resend_requests()
        await asyncio.sleep(1)
        assert sink.received == outbox.alerts


@run_in_virtual_time
async def test_sink_that_rejects_everything_stops_before_a_dead_letter_is_displaced():
    outbox, sink = MemoryOutbox(), RecordingSink(AlertRejectedError("wrong token"))
    async with run_worker(outbox, sink) as worker:
        await commit_alerts(outbox, [worker], *(make_alert(f"i{index}") for index in range(MAX_DEAD_LETTERS + 5)))
    async with run_worker(outbox, sink) as worker:
        assert len(outbox.dead_letters) == MAX_DEAD_LETTERS
        assert "in a row" in worker.status.error
        sink.fault, outbox.resend_requests = None, outbox.alerts[:MAX_DEAD_LETTERS]
        worker.signal_resend_requests()
        await asyncio.sleep(60)
    assert (sink.received, outbox.dead_letters) == (outbox.alerts, {})


@run_in_virtual_time
async def test_resent_alert_does_not_reopen_a_resolved_incident():
    firing, resolved = make_alert(), make_alert(seq=1, status="resolved")
    outbox, sink = MemoryOutbox(), RecordingSink(AlertRejectedError("too large"))
    async with run_worker(outbox, sink) as worker:
        await commit_alerts(outbox, [worker], firing)
        sink.fault = None
        await commit_alerts(outbox, [worker], resolved)
    outbox.resend_requests = [firing]
    async with run_worker(outbox, sink):
        assert sink.received == [resolved, firing]
    async with run_worker(outbox, sink):
        assert sink.resent == []


@run_in_virtual_time
async def test_alert_without_groups_passes_a_group_filter_only_as_a_degradation_or_a_later_alert():
    outbox, sink = MemoryOutbox(), RecordingSink()
    expected = [
        make_alert("a"),
        make_alert("a", 1, groups=[], recurring=True),
        make_alert("b", groups=[], degradation="quarantine"),
    ]
    filtered_out = [make_alert("c", groups=["attic"]), make_alert("c", 1, groups=[], recurring=True)]
    async with run_worker(outbox, sink, groups=["cellar"]) as worker:
        await commit_alerts(outbox, [worker], *filtered_out, *expected)
    assert sink.received == expected
