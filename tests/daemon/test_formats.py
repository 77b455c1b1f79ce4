import json
import sqlite3
from contextlib import closing

import pytest

from streamdiv.core.errors import UserError
from streamdiv.daemon.ingest.state import IngestState
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.metadata import read_metadata
from streamdiv.store.schema import FORMAT
from tests.daemon.state_fixtures import RELEASED_FORMATS, check_daemon_resumes, extract_fixture


def dump_database(directory):
    with closing(sqlite3.connect(directory / "state.sqlite")) as connection:
        return connection.execute("PRAGMA user_version").fetchone(), list(connection.iterdump())


@pytest.mark.parametrize("format_number", RELEASED_FORMATS)
async def test_daemon_resumes_from_released_state_directory(tmp_path, broker_url, format_number):
    extract_fixture(format_number, tmp_path)
    await check_daemon_resumes(tmp_path, broker_url)


def test_migrated_tables_equal_new_tables(tmp_path):
    def read_schema(directory):
        with open_directory(directory) as store, store.database.begin_read() as transaction:
            assert transaction.execute("PRAGMA user_version").fetchone() == (FORMAT,)
            columns = "SELECT t.name, c.* FROM sqlite_schema t LEFT JOIN pragma_table_info(t.name) c ORDER BY 1, 2"
            return transaction.execute(columns).fetchall()

    extract_fixture(1, tmp_path)
    assert read_schema(tmp_path / "state") == read_schema(tmp_path / "new")


def test_migration_keeps_ingest_and_decoder_state(tmp_path):
    extract_fixture(2, tmp_path)
    session = {"address": "mqtt://a:1", "filters": ["#"], "last_heard": 5, "lost": 6, "dropped": 7, "drop_counter": 8}
    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as connection, connection:
        old_metadata = dict(connection.execute("SELECT name, body FROM notes"))
        old_state = json.loads(old_metadata["ledger"]) | {"sessions": {"main": session}}
        rows = [("ledger", json.dumps(old_state)), ("decoder", '{"t1": 7200}')]
        connection.executemany("REPLACE INTO notes VALUES (?, ?)", rows)
    with open_directory(tmp_path / "state") as store, store.database.begin_read() as transaction:
        state = IngestState.model_validate_json(read_metadata(transaction, "ingest-state")).model_dump(mode="json")
        assert read_metadata(transaction, "decoder-state") == '{"t1": 7200}'
        assert read_metadata(transaction, "processed-position") == old_metadata["stored-until"]
    # Keys are renamed in place, so the values line up.
    assert list(state.pop("sessions")["main"].values()) == list(old_state.pop("sessions")["main"].values())
    assert list(state.values()) == list(old_state.values())


def test_failed_migration_leaves_database_unchanged(tmp_path):
    extract_fixture(2, tmp_path)
    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as connection:
        connection.execute("DROP TABLE scores")  # the last table that the migration alters
    before = dump_database(tmp_path / "state")
    with pytest.raises(UserError, match="no such table: scores"), open_directory(tmp_path / "state"):
        pass
    assert dump_database(tmp_path / "state") == before
