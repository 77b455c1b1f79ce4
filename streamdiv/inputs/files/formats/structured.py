"""Parquet and JSON as a `Table`. Each leaf of a nested structure becomes a column."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, batched
from typing import Any

from streamdiv.core.errors import UserError
from streamdiv.inputs.files.errors import NoReadingsError
from streamdiv.inputs.files.formats.header import Header
from streamdiv.inputs.files.formats.input_file import InputFile
from streamdiv.inputs.files.formats.table import (
    COLUMNS_PER_QUERY,
    SAMPLE_ROW_COUNT,
    CellType,
    Table,
    check_column_count,
)
from streamdiv.inputs.tabular.names import normalize_name
from streamdiv.inputs.tabular.sql import Database, quote_file_path, quote_identifier, quote_literal

type FieldPath = tuple[str, ...]

_CASTS_BY_CELL_TYPE = {"text": "::VARCHAR", "number": "", "local": "::TIMESTAMP", "instant": "::TIMESTAMPTZ"}
_DEPTH_STEPS = {"{": 1, "[": 1, "}": -1, "]": -1}
_MAX_JSON_DEPTH = 64  # far below the recursion limit
_MAX_JSON_STRUCTURES = 100_000  # bounds memory if every object has different keys


def open_parquet_table(database: Database, file: InputFile) -> Table:
    source_sql = f"read_parquet({quote_file_path(file.path)})"
    schema = database.execute(f"FROM {source_sql} LIMIT 0").description
    fields = [field for name, sql_type, *_ in schema for field in _flatten_struct((name,), sql_type)]
    header = _build_header(file, [path for path, _ in fields])
    types, expressions = [], []
    for column, (path, sql_type) in enumerate(fields):
        types.append(cell_type := _classify_sql_type(sql_type.id))
        cast = "::TINYINT" if sql_type.id == "boolean" else _CASTS_BY_CELL_TYPE[cell_type]
        expressions.append(f"{'.'.join(map(quote_identifier, ('file', *path)))}{cast} AS c{column}")

    def select_columns(columns: Sequence[int]) -> str:
        return f"(SELECT {', '.join(expressions[column] for column in columns)} FROM {source_sql} AS file)"

    return Table(file, "Parquet", header, types, _fetch_sample(database, select_columns, len(types)), select_columns)


def open_json_table(database: Database, file: InputFile) -> Table:
    """Extract every field as text, so that timestamps and numbers are parsed by the same rules as in CSV."""
    options = "format = 'auto', compression = 'uncompressed', hive_partitioning = false"
    source_sql = f"read_json_objects({quote_file_path(file.path)}, {options})"
    structures = database.execute(
        f"SELECT DISTINCT json_structure(json) FROM {source_sql} LIMIT {_MAX_JSON_STRUCTURES}"
    ).fetchall()
    if any(_measure_json_depth(structure) > _MAX_JSON_DEPTH for (structure,) in structures):
        raise UserError(f"{file.label} exceeds the limit of {_MAX_JSON_DEPTH} levels of nested objects and arrays")
    paths = sorted({path for (structure,) in structures for path in _flatten_json((), json.loads(structure))})
    # A field that is null in one row and an object in another is not a leaf.
    parent_paths = {path[:depth] for path in paths for depth in range(len(path))}
    if not (paths := [path for path in paths if path and path not in parent_paths]):
        raise NoReadingsError(f"{file.label} does not contain one JSON object per reading")
    header = _build_header(file, paths)

    def select_columns(columns: Sequence[int]) -> str:
        pointers = ", ".join(quote_literal(_format_json_pointer(paths[column])) for column in columns)
        return f"""(
            SELECT {", ".join(f"cells[{index}] AS c{column}" for index, column in enumerate(columns, 1))}
            FROM (SELECT json_extract_string(json, [{pointers}]) AS cells FROM {source_sql})
        )"""

    sample = _fetch_sample(database, select_columns, len(paths))
    return Table(file, "JSON", header, ["text"] * len(paths), sample, select_columns)


def _flatten_struct(path: FieldPath, sql_type: Any) -> list[tuple[FieldPath, Any]]:
    if sql_type.id != "struct":
        return [(path, sql_type)]
    return [leaf for name, child in sql_type.children for leaf in _flatten_struct((*path, name), child)]


def _classify_sql_type(type_id: str) -> CellType:
    if type_id.startswith(("timestamp", "date")):
        return "instant" if "zone" in type_id or "tz" in type_id else "local"
    return "number" if type_id.endswith(("int", "integer", "float", "double", "decimal", "boolean")) else "text"


def _measure_json_depth(text: str) -> int:
    steps = (_DEPTH_STEPS.get(token, 0) for token in re.findall(r'"(?:[^"\\]|\\.)*"|[][{}]', text))
    return max(accumulate(steps), default=0)


def _flatten_json(path: FieldPath, structure: object) -> list[FieldPath]:
    if not isinstance(structure, dict):
        return [path]
    return [leaf for name, child in structure.items() for leaf in _flatten_json((*path, name), child)]


def _format_json_pointer(path: FieldPath) -> str:
    return "".join("/" + name.replace("~", "~0").replace("/", "~1") for name in path)


def _build_header(file: InputFile, paths: list[FieldPath]) -> Header:
    """Name each field by its last path component, or by its dotted path if that component is not unique."""
    check_column_count(file.label, len(paths))
    counts = Counter(path[-1] for path in paths)
    return Header([normalize_name(path[-1] if counts[path[-1]] == 1 else ".".join(path)) for path in paths])


def _fetch_sample(database: Database, select_columns: Callable[[Sequence[int]], str], width: int) -> list[list[str]]:
    sample = []
    for columns in batched(range(width), COLUMNS_PER_QUERY, strict=False):
        query = f"SELECT COLUMNS(*)::VARCHAR FROM (FROM {select_columns(columns)} LIMIT {SAMPLE_ROW_COUNT})"
        rows = database.execute(query).fetchall()
        sample += [[(row[index] or "").strip() for row in rows] for index in range(len(columns))]
    return sample
