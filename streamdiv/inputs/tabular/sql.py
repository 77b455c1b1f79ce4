"""DuckDB connections that are offline and independent of the host's locale, and SQL quoting."""

import glob
import os
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection

_MEMORY_LIMIT = "450MB"  # keeps a whole scan under 1 GB
_MAX_THREADS = 4  # each thread has its own buffers, and more would exceed `_MEMORY_LIMIT`


def connect_database(spill_to: Path | None = None) -> Database:
    """Open an in-memory database. With `spill_to`, memory is bounded and the excess spills to that directory."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
    database.execute(f"SET threads = {min(os.process_cpu_count() or 1, _MAX_THREADS)}")
    if spill_to:
        database.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'; SET temp_directory = {quote_literal(str(spill_to))}")
    return database


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_file_path(path: Path) -> str:
    """Quote `path` so that DuckDB reads exactly that local file, and never treats it as a glob or a URL."""
    return quote_literal(glob.escape(str(path.absolute())))
