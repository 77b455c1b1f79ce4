import sqlite3
from contextlib import closing

import pytest

from streamdiv.core.errors import UserError
from streamdiv.store import journal
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.journal import Entry


def test_locked_directory_is_rejected_until_released(tmp_path):
    with (
        open_directory(tmp_path),
        pytest.raises(UserError, match="another streamdiv is using"),
        open_directory(tmp_path),
    ):
        pass
    with open_directory(tmp_path):
        pass


def test_newer_format_is_rejected_and_unmodified(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as newer:
        newer.execute("PRAGMA user_version = 99")
    before = (tmp_path / "state.sqlite").read_bytes()
    with pytest.raises(UserError, match="format 99"), open_directory(tmp_path):
        pass
    assert (tmp_path / "state.sqlite").read_bytes() == before


@pytest.mark.parametrize("invalid_path", ["state", "state/state.sqlite"])
def test_invalid_state_directory_is_rejected(tmp_path, invalid_path):
    (tmp_path / invalid_path).parent.mkdir(exist_ok=True)
    (tmp_path / invalid_path).write_text("not a database")
    with pytest.raises(UserError, match=r"cannot use .* as the state directory"), open_directory(tmp_path / "state"):
        pass


def test_commits_are_synchronous(transaction):
    full = 2
    assert transaction.execute("PRAGMA synchronous").fetchone() == (full,)


def test_failed_transaction_is_rolled_back(store):
    with pytest.raises(KeyError), store.database.begin_write() as transaction:  # noqa: PT012
        journal.append_entries(transaction, [Entry("", "heartbeat", 1)])
        raise KeyError
    with store.database.begin_read() as transaction:
        assert journal.get_last_position(transaction) == 0


def test_journal_reads_are_bounded_and_numbering_survives_pruning(transaction):
    entries = [Entry("site", "readings", time, bytes(100)) for time in range(10)]
    assert journal.append_entries(transaction, entries) == 10
    assert journal.read_entries(transaction, 2, 10, max_bytes=250) == entries[2:5]
    assert journal.read_entries(transaction, 2, 10, max_bytes=1) == entries[2:3]
    assert journal.read_entries(transaction, 2, 4, max_bytes=10**6) == entries[2:4]
    journal.delete_before(transaction, 10)
    assert journal.append_entries(transaction, entries[:1]) == 11


def test_corrupt_snapshot_never_loads_different_content(store, tmp_path):
    parts = {"setup.json": b"{}", "site-0": bytes(range(64))}
    store.snapshots.save_snapshot(7, parts)
    assert store.snapshots.load_snapshot(7) == parts
    (path,) = (tmp_path / "state").glob("snapshot-*")
    original = path.read_bytes()
    for offset in range(len(original)):
        for corrupt in (
            original[:offset],
            original[:offset] + bytes([original[offset] ^ 0xFF]) + original[offset + 1 :],
        ):
            path.write_bytes(corrupt)
            assert store.snapshots.load_snapshot(7) in (None, parts), offset
