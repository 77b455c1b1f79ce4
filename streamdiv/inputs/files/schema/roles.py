"""Assignment of a role to each column, from its name and its sample cells."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import get_args

from streamdiv.core.errors import UserError
from streamdiv.inputs.file_settings import Role
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.files.schema.columns import ColumnPool
from streamdiv.inputs.files.schema.time_columns import take_time_columns
from streamdiv.inputs.files.time_patterns import COMPACT_TIMESTAMP, TIME_OF_DAY, is_timestamp

_MAX_TIME_OF_DAY_HEADINGS = 3  # more than this is a table with one column for each time of day
# A first column that counts 1, 2, 3 holds row numbers, whatever its name.
_MIN_COUNTER_ROWS, _MAX_COUNTER_ROWS = 3, 50


class ExclusionReason(StrEnum):
    """Why a column is not a feature. The values appear in the report."""

    CONFIGURED = "ignored by setting"
    OTHER_TIMES = "other time columns"
    ROW_NUMBERS = "row numbers"
    IDS = "ids"
    LABELS = "labels"
    UNNAMED = "no name"
    NOT_VALUE_COLUMN = "not the value column"
    TEXT = "text"
    EMPTY = "empty"
    BLANK = "blank"
    """No name and no numbers. This reason is not reported."""


@dataclass
class ColumnRoles:
    time: list[int]
    keys: dict[str, int] = field(default_factory=dict)
    """The columns that identify a row's series: any of sensor, group, site, feature and unit.

    Further columns of one role have a numeric suffix, as in `sensor1`.
    """
    position: dict[str, int] = field(default_factory=dict)
    values: list[int] = field(default_factory=list)
    """The candidate feature columns. The profile of the whole table decides which of them are numeric."""
    kept: list[int] = field(default_factory=list)
    """The columns that are features by setting."""
    excluded: dict[int, ExclusionReason] = field(default_factory=dict)


def assign_roles(table: Table, configured_roles: dict[str, Role]) -> ColumnRoles:
    """Assign the `configured_roles` first, and then match known names from the most specific to the least."""
    pool = ColumnPool(table, configured_roles)
    configured = {role: pool.take_configured(role) for role in get_args(Role)}
    roles = ColumnRoles(configured["time"] or take_time_columns(pool), kept=configured["keep"] + configured["value"])
    roles.excluded = dict.fromkeys(configured["ignore"], ExclusionReason.CONFIGURED)
    roles.keys = {
        f"{role}{index or ''}": column
        for role in ("sensor", "group", "site", "feature")
        for index, column in enumerate(configured[role])
    }
    value_columns = configured["value"]

    def assign_key(role: str, keys: Iterable[str], predicate: Callable[[int], bool] = lambda _: True) -> None:
        if role not in roles.keys and (column := pool.take_first_match(keys, predicate)) is not None:
            roles.keys[role] = column

    assign_key("sensor", vocabulary.SENSOR, pool.has_identifiers)
    assign_key("group", vocabulary.GROUP)
    value_columns = value_columns or [column for column in pool.unassigned if pool.keys[column] in vocabulary.VALUE][:1]
    if value_columns:
        assign_key("feature", vocabulary.FEATURE, pool.has_text)
    assign_key(
        "sensor",
        (*vocabulary.FALLBACK_SENSOR, *filter(vocabulary.STATION_NUMBER.fullmatch, pool.keys)),
        lambda column: pool.has_identifiers(column) and not pool.has_row_ids(column),
    )
    assign_key("site", vocabulary.SITE)
    for axis, keys in vocabulary.POSITION.items():
        if (column := pool.take_first_match(keys, lambda column: not pool.has_text(column))) is not None:
            roles.position[axis] = column
    for column in list(pool.unassigned):
        if column not in value_columns and (reason := _find_exclusion_reason(pool, column)):
            roles.excluded[column] = reason
            pool.unassigned.remove(column)
    if value_columns:
        if all(column in value_columns or pool.has_text(column) for column in pool.unassigned):
            assign_key("feature", vocabulary.FALLBACK_FEATURE, pool.has_text)
        assign_key("unit", vocabulary.UNIT)
    roles.values = sorted({*value_columns, *roles.kept, *pool.unassigned})
    if "feature" in roles.keys:
        if not value_columns:
            raise UserError(f"{table.label} has a feature column but no value column; pass --column value=NAME")
        # The first value column has the feature that the row names; other columns are features only by setting.
        roles.values = list(dict.fromkeys(value_columns + roles.kept))
        roles.excluded |= dict.fromkeys(set(pool.unassigned) - set(roles.values), ExclusionReason.NOT_VALUE_COLUMN)
    return roles


def _find_exclusion_reason(pool: ColumnPool, column: int) -> ExclusionReason | None:
    table = pool.table
    name, key = table.names[column], pool.keys[column]
    if _is_time_column(pool, column):
        return ExclusionReason.OTHER_TIMES
    is_time_of_day = TIME_OF_DAY.fullmatch
    if (
        is_time_of_day(name)
        and ":" in name
        and len(list(filter(is_time_of_day, table.names))) > _MAX_TIME_OF_DAY_HEADINGS
    ):
        raise UserError(f"{table.label} has one column per time of day; save it with one row per timestamp")
    if _is_row_number_column(pool, column):
        return ExclusionReason.ROW_NUMBERS
    if not key:
        has_numbers = pool.get_filled_cells(column) and not pool.has_text(column)
        return ExclusionReason.UNNAMED if has_numbers else ExclusionReason.BLANK
    if key in vocabulary.LABEL:
        return ExclusionReason.LABELS
    has_id_name = key in vocabulary.IDENTIFIER or re.search(r"([_ ](?i:id)|[a-z]I[dD])$", name)
    return ExclusionReason.IDS if has_id_name and pool.has_identifiers(column) and not pool.has_text(column) else None


def _is_time_column(pool: ColumnPool, column: int) -> bool:
    if pool.table.types[column] in ("instant", "local") or pool.matches_majority(column, is_timestamp):
        return True
    if pool.matches_majority(column, lambda cell: len(cell) > len("YYYYMMDDhh") and COMPACT_TIMESTAMP.fullmatch(cell)):
        return True
    has_field_name = pool.keys[column] in [keys[0] for keys in vocabulary.TIME_PARTS]
    if has_field_name and pool.matches_majority(column, str.isdecimal):
        return True
    return pool.has_time_name(column) and pool.matches_majority(column, re.compile(r"\d{5}|\d{4}$|\d\d?:").match)


def _is_row_number_column(pool: ColumnPool, column: int) -> bool:
    cells = pool.get_filled_cells(column)[:_MAX_COUNTER_ROWS]
    counter = [str(number) for number in range(1, max(len(cells), _MIN_COUNTER_ROWS) + 1)]
    return (
        pool.table.names[column] == "#"
        or (column == 0 and cells == counter)
        or (pool.keys[column] in ("", *vocabulary.ROW_NUMBER) and pool.has_row_ids(column))
    )
