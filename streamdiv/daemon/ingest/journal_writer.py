"""The ingest loop: decode a batch of messages, commit it to the journal, and only then acknowledge it."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.codec import drop_unused_sensors, encode_readings
from streamdiv.daemon.ingest.broker_consumer import MAX_ARRIVAL_DELAY, BrokerConsumer
from streamdiv.daemon.ingest.legacy_sensors import build_removal_entries
from streamdiv.daemon.ingest.message_queue import Batch, MessageQueue
from streamdiv.daemon.ingest.state import load_ingest_state
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.settings import DetectorSetup, RunSettings
from streamdiv.daemon.status import Rejection
from streamdiv.daemon.warm_start import SensorMatcher
from streamdiv.daemon.worker import WorkerThread
from streamdiv.inputs.messages import Decoder, DecodeResult, RejectionCause
from streamdiv.store import journal
from streamdiv.store.database import Database, Transaction
from streamdiv.store.journal import ALL_SITES, Entry
from streamdiv.store.metadata import MetadataKey, parse_metadata, write_metadata
from streamdiv.store.quarantine import run_transaction

log = logging.getLogger(__name__)

MIN_HEARTBEAT_SECONDS = 1.0
"""Also the interval at which the loop runs when no message arrives."""
_STALLED_COMMIT_SECONDS = 30
_WRITE_FAILURE = "the journal cannot be written, so acknowledgment has stopped"


class JournalWriter:
    def __init__(self, settings: RunSettings, setup: DetectorSetup, database: Database, snapshot_position: int) -> None:
        self._settings, self._setup, self._database = settings.daemon, setup, database
        self._throttle = LogThrottle()
        self._commit_start_time: float | None = None
        self._is_journal_full = False
        self._snapshot_saved = asyncio.Event()
        # Both byte offsets count from `snapshot_position`.
        self._snapshot_offset = 0
        with database.begin_read() as transaction:
            self._write_offset = journal.count_bytes_after(transaction, snapshot_position)
            self.last_position = journal.get_last_position(transaction)
        self.state = run_transaction(database, load_ingest_state, write=False)
        self.decoder = run_transaction(database, partial(_load_decoder, settings=settings), write=False)
        self.reading_count = 0
        """Readings that this process has passed to the journal."""
        self.queue = MessageQueue()
        self.brokers = [
            BrokerConsumer(source, settings.daemon, self.queue, self.state) for source in settings.list_sources()
        ]
        self.thread = WorkerThread("journal")
        self.sensor_matcher: SensorMatcher | None = None
        self.heartbeat_seconds = MIN_HEARTBEAT_SECONDS
        self.on_commit: Callable[[], None] = lambda: None

    @property
    def bytes_since_snapshot(self) -> int:
        return self._write_offset - self._snapshot_offset

    def record_snapshot(self, snapshot_offset: int) -> None:
        self._snapshot_offset = snapshot_offset
        self._snapshot_saved.set()

    def get_problem(self) -> str | None:
        """Return why acknowledgment has stopped, or None."""
        if self._is_journal_full:
            return "the journal is at max_journal, so acknowledgment has stopped until the detector catches up"
        if self.thread.problem:
            return self.thread.problem
        if self._commit_start_time and time.monotonic() - self._commit_start_time > _STALLED_COMMIT_SECONDS:
            return f"a commit to the journal has taken more than {_STALLED_COMMIT_SECONDS} s"
        return None

    async def commit_setup(self) -> None:
        """Append the setup if it has changed. This also stores the client id before any broker sees it."""
        digest = self._setup.compute_digest()
        entries = [self._build_setup_entry()] if digest != self.state.setup_digest else []
        self.state.setup_digest = digest
        await self.commit_entries(entries, with_state=True)

    def _build_setup_entry(self) -> Entry:
        return Entry(ALL_SITES, "configure", get_wall_time(), self._setup.model_dump_json().encode())

    async def run(self) -> None:
        """Commit batches until the queue is closed and empty."""
        linger_seconds, next_heartbeat_time = self._settings.commit_delay.total_seconds(), 0.0
        while self.queue or not self.queue.is_closed:
            batch = await self.queue.take_batch(MIN_HEARTBEAT_SECONDS, linger_seconds)
            now = get_wall_time()
            entries = list(self._build_entries(batch, now))
            is_heartbeat_due = time.monotonic() >= next_heartbeat_time and not self.queue
            if is_heartbeat_due and self.state.sites and all(broker.is_caught_up for broker in self.brokers):
                entries.append(Entry(ALL_SITES, "heartbeat", now))
                next_heartbeat_time = time.monotonic() + self.heartbeat_seconds
            for broker in self.brokers:
                broker.record_commit(now)
            if entries or batch.messages or batch.shed_count or self.state.is_dirty:
                await self._commit_with_retry(entries)
                batch.acknowledge_messages()
                if get_wall_time() - now > MAX_ARRIVAL_DELAY:
                    for broker in self.brokers:
                        broker.record_interruption()
        await self._commit_with_retry([])  # stores the decoder's latest values

    async def commit_entries(self, entries: Sequence[Entry], *, with_state: bool = False) -> int:
        """Append `entries`, and return the last position. Raise `StoreError` instead of retrying."""
        metadata = self._serialize_state() if with_state else {}
        position = await self.thread.run(partial(_write_entries, self._database, entries, metadata))
        self._record_commit(position, entries)
        return position

    async def repeat_setup(self) -> None:
        """Append the setup although it has not changed. Retry until the store is writable."""
        entries = [self._build_setup_entry()]
        write = partial(_write_entries, self._database, entries, {})
        self._record_commit(await self.thread.run_with_retry(write, _WRITE_FAILURE), entries)

    async def _commit_with_retry(self, entries: Sequence[Entry]) -> None:
        self._commit_start_time = time.monotonic()
        await self._wait_for_capacity()
        write = partial(_write_entries, self._database, entries, self._serialize_state())
        self._record_commit(await self.thread.run_with_retry(write, _WRITE_FAILURE), entries)
        self._commit_start_time = None

    def _serialize_state(self) -> dict[MetadataKey, str]:
        self.state.is_dirty = False
        metadata: dict[MetadataKey, str] = {"ingest-state": self.state.model_dump_json()}
        if decoder_state := self.decoder.serialize_state(None if self.queue.is_closed else get_wall_time()):
            metadata["decoder-state"] = decoder_state
        return metadata

    def _record_commit(self, position: int, entries: Sequence[Entry]) -> None:
        self.last_position = max(self.last_position, position)
        self._write_offset += sum(entry.size for entry in entries)
        self.on_commit()

    async def _wait_for_capacity(self) -> None:
        while self.bytes_since_snapshot >= self._settings.max_journal:
            self._is_journal_full = True
            if self._throttle.should_log("journal-full"):
                log.error("%s", self.get_problem(), extra={"event": "journal-full"})
            self._snapshot_saved.clear()
            await self._snapshot_saved.wait()
        self._is_journal_full = False

    def _build_entries(self, batch: Batch, now: int) -> Iterator[Entry]:
        """Decode `batch` into entries of one site each, and update the counters."""
        state, layout = self.state, self._setup.layout
        if batch.shed_count:
            self._record_shed(batch.shed_count, "QoS 0 messages, because the receive queue is full")
        is_caught_up = not self.queue and all(broker.is_caught_up for broker in self.brokers)
        result = self.decoder.decode(batch.messages, now if is_caught_up else None)
        if batch.messages:
            state.message_count += len(batch.messages)
            state.last_message_time = now
        for broker in self.brokers:
            broker.publish_commands(result.commands)
        self._record_rejections(result)
        # Before the readings, or the sensor would fall silent among them; and after, as the first may recreate it.
        yield from (removal_entries := build_removal_entries(result.merged_sensors, self._setup, now))
        for readings in result.readings:
            for site, site_readings in layout.split_by_site(readings).items():
                if site not in state.sites and len(state.sites) >= self._settings.max_sites:
                    self._record_shed(len(site_readings), "readings of new sites, because max_sites is reached")
                    continue
                state.sites.add(site)
                self.reading_count += len(site_readings)
                if len(site_readings) < len(readings):
                    site_readings = drop_unused_sensors(site_readings)
                if self.sensor_matcher:
                    self.sensor_matcher.record_sensors(site, map(layout.resolve_sensor, site_readings.sensors))
                yield Entry(site, "readings", now, encode_readings(site_readings))
        yield from removal_entries

    def _record_shed(self, count: int, description: str) -> None:
        self.state.discarded_counts.shed += count
        if self._throttle.should_log(description):
            log.warning("shed %d %s", count, description, extra={"event": "shed", "count": count})

    def _record_rejections(self, result: DecodeResult) -> None:
        self.state.discarded_counts.invalid += result.invalid_count
        for cause, summary in result.rejections.items():
            previous = self.state.rejections.get(cause.value)
            count = summary.count + (previous.count if previous else 0)
            self.state.rejections[cause.value] = Rejection(cause=cause.value, count=count, example=summary.example)
            if cause is RejectionCause.STALE:
                self.state.discarded_counts.late += summary.count
            needs_action = cause.is_invalid or cause is RejectionCause.NO_BIRTH
            if (needs_action or not previous) and self._throttle.should_log(cause.value):
                log.log(
                    logging.WARNING if needs_action else logging.INFO,
                    "rejected, %s (%d in total): %s",
                    cause.value,
                    count,
                    summary.example,
                    extra={"event": "rejected", "cause": cause.value, "count": count},
                )


def _load_decoder(transaction: Transaction, settings: RunSettings) -> Decoder:
    decoder_settings = settings.get_decoder_settings()
    new_decoder = Decoder(decoder_settings)  # first, so that an invalid setting is not taken for a corrupt state
    restored = parse_metadata(transaction, "decoder-state", lambda text: Decoder(decoder_settings, json.loads(text)))
    return restored or new_decoder


def _write_entries(database: Database, entries: Sequence[Entry], metadata: dict[MetadataKey, str]) -> int:
    with database.begin_write() as transaction:
        for key, value in metadata.items():
            write_metadata(transaction, key, value)
        return journal.append_entries(transaction, entries)
