import sqlite3
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from streamdiv.core.errors import UserError
from streamdiv.store import incidents, journal, outbox, quarantine
from streamdiv.store.backends.postgres import SupersededError, claim_site, format_schema_name, open_site
from streamdiv.store.journal import Entry
from streamdiv.store.records import StoreError
from streamdiv.store.snapshots import SnapshotFiles
from tests.daemon.state_fixtures import check_daemon_resumes, extract_fixture
from tests.sinks.helpers import make_alert
from tests.store.test_dead_letters import check_dead_letter_queries
from tests.store.test_history import check_history_queries

ENTRY = Entry("north", "readings", 2**60, b"\0?%s\xff")


@pytest.fixture
def site(postgres, request):
    """The leading arguments of `claim_site` and `open_site`, for a unique site with special characters."""
    return postgres.url, "test", f"""Süd"; DROP %s '{request.node.name}"""


def append_entry(store):
    with store.database.begin_write() as transaction:
        return journal.append_entries(transaction, [ENTRY])


def read_entries(store):
    with store.database.begin_read() as transaction:
        return journal.read_entries(transaction, 0, 100, 10**6)


def test_old_owner_cannot_write(site):
    with open_site(*site, claim_site(*site)) as old:
        append_entry(old)
        old.snapshots.save_snapshot(1, {"part": b"old"})
        with open_site(*site, claim_site(*site)) as new:
            for write in (
                lambda: append_entry(old),
                lambda: old.snapshots.save_snapshot(1, {}),
                lambda: old.snapshots.delete_snapshot(1),
            ):
                with pytest.raises(SupersededError):
                    write()
            assert (read_entries(new), new.snapshots.load_snapshot(1)) == ([ENTRY], {"part": b"old"})
            assert append_entry(new) == 2


def test_claim_waits_for_open_write_transaction(site):
    with open_site(*site, claim_site(*site)) as old, ThreadPoolExecutor() as executor:
        with old.database.begin_write() as transaction:
            pending_claim = executor.submit(claim_site, *site)
            threading.Event().wait(0.5)
            assert not pending_claim.done()
            journal.append_entries(transaction, [ENTRY])
        with open_site(*site, pending_claim.result()) as new:
            assert read_entries(new) == [ENTRY]


def test_old_coordinator_cannot_reclaim_site(site):
    epoch = claim_site(*site, claim_site(*site))
    claim_site(*site)
    with pytest.raises(SupersededError):
        claim_site(*site, epoch)


def test_sites_with_similar_names_have_separate_schemas(postgres):
    one, other = (postgres.url, "test", "hall 2"), (postgres.url, "test", "Hall/2")
    with open_site(*one, claim_site(*one)) as first, open_site(*other, claim_site(*other)) as second:
        append_entry(first)
        assert read_entries(second) == []


def test_snapshot_with_missing_chunk_is_corrupt(site, monkeypatch):
    monkeypatch.setattr("streamdiv.store.backends.postgres._CHUNK_BYTES", 100)
    parts = {"large": bytes(range(256)) * 5, "empty": b""}
    with open_site(*site, claim_site(*site)) as store:
        for position in (3, 9):
            store.snapshots.save_snapshot(position, parts)
        with store.database.begin_write() as transaction:
            transaction.execute("DELETE FROM snapshots WHERE position = 9 AND start = 200")
        assert (
            store.snapshots.list_positions(),
            store.snapshots.load_snapshot(9),
            store.snapshots.load_snapshot(3),
        ) == ([9, 3], None, parts)
        store.snapshots.delete_snapshot(9)
        assert store.snapshots.list_positions() == [3]


def test_store_recovers_from_server_crash(site, postgres):
    with open_site(*site, claim_site(*site)) as store:
        append_entry(store)
        postgres.crash()
        try:
            for _ in range(2):
                with pytest.raises(StoreError):
                    append_entry(store)
        finally:
            postgres.start()
        assert append_entry(store) == 2


def test_newer_format_is_rejected(site):
    with open_site(*site, claim_site(*site)) as store, store.database.begin_write() as transaction:
        transaction.execute("UPDATE owner SET format = 99")
    with pytest.raises(UserError, match="state format 99"):
        claim_site(*site)


@pytest.mark.parametrize("password", ["wr0ng", "x@wr0ng", "wr0ng%zz", "wr0ng/x"])
def test_errors_contain_no_password(postgres, password):
    with pytest.raises((UserError, StoreError), match=r"password authentication failed|percent-encoded") as raised:
        claim_site(postgres.url.replace("db-s3cr3t", password), "test", "north")
    assert "wr0ng" not in str(raised.value)


def create_format_1_schema(url, deployment, site, state_directory):
    """Create the schema of `site` in database format 1, with the rows and snapshots of `state_directory`."""
    schema, snapshots = format_schema_name(deployment, site), SnapshotFiles(state_directory)
    with psycopg.connect(url) as target, closing(sqlite3.connect(state_directory / "state.sqlite")) as source:
        target.execute(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
        target.execute(Path(__file__).with_name("format-1.sql").read_text())
        tables = [name for (name,) in source.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        rows_by_table = {table: source.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
        rows_by_table["owner"] = [(site, 1, 4)]
        rows_by_table["snapshots"] = [
            (position, part, 0, data, zlib.crc32(data))
            for position in snapshots.list_positions()
            for part, data in snapshots.load_snapshot(position).items()
        ]
        for table, rows in rows_by_table.items():
            for row in rows:
                target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)


@pytest.mark.parametrize("snapshot_format", [1, 2])
async def test_daemon_resumes_from_format_1_schema(site, tmp_path, mosquitto, snapshot_format):
    extract_fixture(snapshot_format, tmp_path)
    create_format_1_schema(*site, tmp_path / "state")
    assert claim_site(*site) == 5
    with open_site(*site, claim_site(*site)) as store:  # a second claim must not migrate again
        await check_daemon_resumes(tmp_path, mosquitto.url, store)


def test_dead_letter_queries(site):
    with open_site(*site, claim_site(*site)) as store:
        check_dead_letter_queries(store)


def test_history_queries(site):
    with open_site(*site, claim_site(*site)) as store, store.database.begin_write() as transaction:
        check_history_queries(transaction)


def test_corrupt_alert_is_restored_from_its_copy(site):
    with open_site(*site, claim_site(*site)) as store:
        with store.database.begin_write() as transaction:
            incidents.record_alert(transaction, make_alert(), None, [])
            transaction.execute("UPDATE outbox SET body = 'x'")
        entries = quarantine.run_transaction(store.database, lambda tx: outbox.read_alerts(tx, 0, 10), write=False)
        assert entries == [(1, make_alert())]
        assert quarantine.run_transaction(store.database, quarantine.count_records, write=False) == 1
