"""Detection of a sensor or feature column with an unknown name. If it were missed, several series would be merged."""

from collections import Counter
from itertools import pairwise
from typing import Any

from streamdiv.core.errors import UserError
from streamdiv.inputs.file_settings import FileSettings, Role
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.schema.numbers import is_mostly_numeric
from streamdiv.inputs.files.schema.profile import MAX_COMPARED_COLUMNS, TableProfile
from streamdiv.inputs.files.schema.roles import ExclusionReason
from streamdiv.inputs.tabular.names import make_name_key
from streamdiv.inputs.tabular.sql import Database

# These bound the sample that is fetched into Python.
_MAX_SAMPLE_ROWS = 20_000
_MAX_CANDIDATES = 30
# A key column raises the fraction of distinct (time, keys) combinations from below the first to above the second.
_MAX_DISTINCT_FRACTION_WITHOUT_KEY = 0.8
_MIN_DISTINCT_FRACTION_WITH_KEY = 0.95
_MAX_GRID_SIZE_RATIO = 1.5  # numeric ids fill at least two thirds of the grid of times and ids
# Interleaved sensors change the value in half of the rows or more; a status column changes rarely.
_MIN_CHANGE_FRACTION = 0.45
_MIN_INTERLEAVED_ROWS = 21
_MIN_REGULAR_STEP_FRACTION = 0.8  # one sensor's interval is constant, apart from gaps


def detect_key_column(database: Database, profile: TableProfile, settings: FileSettings) -> dict[str, Role]:
    """Return `{name: role}` for a key column that has no role yet, or `{}`. Raise `UserError` if it is uncertain."""
    table, roles = profile.table, profile.roles
    lacks_sensor = "sensor" not in roles.keys
    excluded_columns = [
        column
        for column, reason in roles.excluded.items()
        if reason in (ExclusionReason.IDS, ExclusionReason.NOT_VALUE_COLUMN)
    ]
    text_columns = [column for column in roles.values if profile.is_text_column(column)]
    text_columns += [column for column in excluded_columns if not is_mostly_numeric(table.sample[column])]
    integer_columns = [
        column
        for column in (roles.values if lacks_sensor else []) + excluded_columns
        if all(map(str.isdecimal, table.sample[column]))
    ]
    configured_keys = set(map(make_name_key, settings.columns))
    candidates = [
        column for column in text_columns + integer_columns if make_name_key(table.names[column]) not in configured_keys
    ][:_MAX_CANDIDATES]
    if not candidates:
        return {}
    times, row_keys, *candidate_cells = _fetch_earliest_rows(
        database, profile, roles.values + excluded_columns, candidates
    )
    cells_by_column = {
        column: cells
        for column, cells in zip(candidates, candidate_cells, strict=True)
        if 1 < len(set(cells)) <= len(cells) / 2
    }
    numeric_keys = [make_name_key(table.names[column]) for column in roles.values if column not in text_columns]
    lacks_feature = "feature" not in roles.keys and len(numeric_keys) == 1 and numeric_keys[0] in vocabulary.VALUE
    for column, cells in cells_by_column.items():
        name, is_text = table.names[column], column in text_columns
        grid_size, pair_count = len(set(row_keys)) * len(set(cells)), len(set(zip(row_keys, cells, strict=True)))
        # If timestamps are coarser than the interval, duplicates remain, but every time has every value of the key.
        is_only_text = cells_by_column.keys() & text_columns == {column}
        expected_count = min(len(cells), grid_size) if is_only_text else len(cells)
        has_duplicates = len(set(row_keys)) < _MAX_DISTINCT_FRACTION_WITHOUT_KEY * len(row_keys)
        if has_duplicates and pair_count > _MIN_DISTINCT_FRACTION_WITH_KEY * expected_count:
            if is_text and (lacks_sensor or lacks_feature):
                return {name: "sensor" if lacks_sensor else "feature"}
            # An integer feature also differs between rows, but does not take all of its values at each time.
            if is_text or grid_size <= _MAX_GRID_SIZE_RATIO * len(cells):
                raise _build_ambiguity_error(table.label, "rows with the same timestamp differ in", name)
        is_suspect = lacks_sensor and (is_text or column in excluded_columns) and (has_duplicates or not settings.shape)
        if is_suspect and _is_interleaved(cells, times):
            raise _build_ambiguity_error(table.label, "there is no sensor column, but the values alternate in", name)
    return {}


def _fetch_earliest_rows(
    database: Database, profile: TableProfile, content_columns: list[int], candidates: list[int]
) -> list[tuple[Any, ...]]:
    """Return, for the earliest distinct rows, the time, its hash with the known keys, and each candidate's cells."""
    keys = "".join(f", c{column}" for column in profile.roles.keys.values())
    compared_columns = content_columns[:MAX_COMPARED_COLUMNS]
    contents = ", ".join(f"c{column}" for column in compared_columns)
    rows = database.execute(f"""
        SELECT hash({contents}), time, hash(time{keys}), {", ".join(map(profile.table.build_text_sql, candidates))}
        FROM {profile.build_rows_sql([], compared_columns + candidates)} ORDER BY time NULLS LAST, 1
        LIMIT {min(_MAX_SAMPLE_ROWS, profile.row_count)}
    """).fetchall()
    return list(zip(*dict.fromkeys(rows), strict=True))[1:]


def _is_interleaved(cells: tuple[str, ...], times: tuple[int, ...]) -> bool:
    """Return whether `cells` change as the names of alternating sensors do.

    One sensor's text, such as a wind direction, may change as often. But its rows have a constant interval, and it
    repeats at least as often as by chance, whereas sensors that alternate at a constant interval rarely repeat.
    """
    change_fraction = sum(previous != current for previous, current in pairwise(cells)) / len(cells)
    if len(cells) < _MIN_INTERLEAVED_ROWS or change_fraction <= _MIN_CHANGE_FRACTION:
        return False
    [(step, step_count)] = Counter(later - earlier for earlier, later in pairwise(times)).most_common(1)
    repeat_probability = sum((count / len(cells)) ** 2 for count in Counter(cells).values())
    is_regular = step > 0 and step_count > _MIN_REGULAR_STEP_FRACTION * len(times)
    return not is_regular or 1 - change_fraction < repeat_probability / 2


def _build_ambiguity_error(label: str, evidence: str, name: str) -> UserError:
    return UserError(
        f"{label}: {evidence} column {name!r}; "
        f"specify its role with --column 'sensor={name}' (or group=, feature=, ignore=)"
    )
