"""The query that converts one table's rows to the stored layout."""

import json
from datetime import UTC
from zoneinfo import ZoneInfo

from streamdiv.inputs.files.formats.table import COLUMNS_PER_QUERY
from streamdiv.inputs.files.loading.catalog import SourceMapping
from streamdiv.inputs.files.schema.profile import TableProfile
from streamdiv.inputs.files.timestamps.zones import convert_to_utc
from streamdiv.inputs.tabular.sql import Database, quote_literal


def batch_mappings(mappings: list[SourceMapping]) -> list[list[SourceMapping]]:
    """Divide a table's sources by their first column, so that no query parses all columns of a wide table."""
    batches: dict[int, list[SourceMapping]] = {}
    for mapping in mappings:
        batches.setdefault(min(mapping.columns) // COLUMNS_PER_QUERY, []).append(mapping)
    return list(batches.values())


def prepare_load_query(
    database: Database, profile: TableProfile, mappings: list[SourceMapping], value_count: int, timezone: str | None
) -> str:
    """Return a query for `time`, `source` and `value_count` values, and create the tables that it joins.

    `time` is in UTC, and is null for a row that is not a reading.
    """
    columns = sorted({column for mapping in mappings for column in mapping.columns})
    _create_sources_table(database, profile, mappings, columns)
    rows_sql, values = _select_values(_build_utc_rows_sql(database, profile, columns, timezone), mappings, columns)
    padded_values = values + ["NULL::DOUBLE"] * (value_count - len(values))
    value_columns = ", ".join(f"coalesce({value}, 'nan') AS value{index}" for index, value in enumerate(padded_values))
    conditions = [f"key_{role} IS NOT DISTINCT FROM source_{role}" for role in profile.roles.keys]
    # A WHERE clause would be pushed down to the file scan, and parse every cell a second time.
    return f"""
        SELECT CASE WHEN source IS NOT NULL AND coalesce({", ".join(values)}) IS NOT NULL THEN time END AS time,
               source, {value_columns}
        FROM {rows_sql} LEFT JOIN sources ON {" AND ".join(conditions) or "true"}
    """


def _build_utc_rows_sql(database: Database, profile: TableProfile, columns: list[int], timezone: str | None) -> str:
    keys = {f"key_{role}": profile.table.build_text_sql(column) for role, column in profile.roles.keys.items()}
    expressions = [*(f"{sql} AS {name}" for name, sql in keys.items()), *(f"v{column}" for column in columns)]
    rows_sql = f"(SELECT time, is_local, {', '.join(expressions)} FROM {profile.build_rows_sql(columns)})"
    zone = profile.timestamps.declared_zone or (ZoneInfo(timezone) if timezone else UTC)
    if zone is UTC or not any(series.local_time_count for series in profile.series):
        return rows_sql
    rows_sql = f"(SELECT *, hash({', '.join(keys) or 0}) AS series FROM {rows_sql})"
    return convert_to_utc(database, rows_sql, zone, profile.span, profile.table.label)


def _create_sources_table(
    database: Database, profile: TableProfile, mappings: list[SourceMapping], columns: list[int]
) -> None:
    """Create `sources`, which has each source's id, its key values, and its 1-based indices into `columns`."""
    indices = {column: index for index, column in enumerate(columns, 1)}
    rows = [
        {"source": mapping.source_id, "cell_indices": [indices[column] for column in mapping.columns]}
        | {f"source_{role}": cell for role, cell in profile.series[mapping.series_index].keys.items()}
        for mapping in mappings
    ]
    schema = {"source": "INTEGER", "cell_indices": ["INTEGER"]}
    schema |= {f"source_{role}": "VARCHAR" for role in profile.roles.keys}
    list_sql = f"from_json({quote_literal(json.dumps(rows))}, '{json.dumps([schema])}')"
    database.execute(f"CREATE OR REPLACE TABLE sources AS SELECT unnest({list_sql}, max_depth := 2)")


def _select_values(rows_sql: str, mappings: list[SourceMapping], columns: list[int]) -> tuple[str, list[str]]:
    """Return SQL for the rows, and an expression for each stored value."""
    if len({mapping.columns for mapping in mappings}) == 1:
        return rows_sql, [f"v{column}" for column in mappings[0].columns]
    cells = ", ".join(f"v{column}" for column in columns)
    indices = range(1, max(len(mapping.columns) for mapping in mappings) + 1)
    return f"(SELECT *, [{cells}] AS cells FROM {rows_sql})", [f"cells[cell_indices[{index}]]" for index in indices]
