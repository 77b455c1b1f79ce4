"""The pool of columns that have no role yet, and predicates on their names and sample cells."""

import re
from collections.abc import Callable, Iterable

from streamdiv.inputs.file_settings import Role
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.files.schema.numbers import is_mostly_numeric
from streamdiv.inputs.files.time_patterns import TIME_OF_DAY, is_timestamp
from streamdiv.inputs.tabular.names import make_name_key

_MAJORITY_SAMPLE_SIZE = 40  # enough for a majority vote, and cheap for thousands of columns
_MIN_UNIQUE_FRACTION = 0.95  # row numbers may repeat a little, where exports overlap
# Fewer or shorter unique values could be sensor names in a table that starts with one row for each sensor.
_MAX_UNIQUE_NAME_COUNT = 100
_MIN_UUID_LENGTH = 20
_FRACTIONAL_NUMBER = re.compile(r"-?\d+[.,]\d*[1-9]\d*")


class ColumnPool:
    def __init__(self, table: Table, configured_roles: dict[str, Role]) -> None:
        self.table = table
        self.keys = [make_name_key(name) for name in table.names]
        self.unassigned = list(range(len(table.names)))
        self._configured_roles = {make_name_key(name) or name: role for name, role in configured_roles.items()}

    def get_filled_cells(self, column: int) -> list[str]:
        return [cell for cell in self.table.sample[column] if cell]

    def take_first_match(self, keys: Iterable[str], predicate: Callable[[int], bool]) -> int | None:
        """Remove and return the column of the first of `keys` that is present and satisfies `predicate`."""
        columns = {self.keys[column]: column for column in reversed(self.unassigned)}
        column = next((columns[key] for key in keys if key in columns and predicate(columns[key])), None)
        if column is not None:
            self.unassigned.remove(column)
        return column

    def take_configured(self, role: str) -> list[int]:
        """Remove and return the columns that the `columns` setting assigns to `role`, in the setting's order."""
        keys = [key for key, configured_role in self._configured_roles.items() if configured_role == role]
        names = self.table.names
        columns = [column for key in keys for column in self.unassigned if key == (self.keys[column] or names[column])]
        self.remove_columns(columns)
        return columns

    def remove_columns(self, columns: list[int]) -> None:
        self.unassigned = [column for column in self.unassigned if column not in columns]

    def matches_majority(self, column: int, predicate: Callable[[str], object]) -> bool:
        """Return whether more than half of the column's first filled cells satisfy `predicate`."""
        cells = self.get_filled_cells(column)[:_MAJORITY_SAMPLE_SIZE]
        return 2 * sum(bool(predicate(cell)) for cell in cells) > len(cells)

    def has_time_name(self, column: int) -> bool:
        return vocabulary.make_time_key(self.table.names[column]) in vocabulary.TIME

    def has_times_of_day(self, column: int) -> bool:
        if self.matches_majority(column, re.compile("1899-|1900-").match):  # a workbook's date for a bare time
            return True
        if not self.matches_majority(column, TIME_OF_DAY.fullmatch):
            return False
        # 10.03.04 could be a date, unless the column is named as a time and another column has the date.
        is_named = self.has_time_name(column) and not re.search("dat|fecha", self.keys[column])
        other_columns = (other for other in self.unassigned if other != column)
        if is_named and any(self.matches_majority(other, is_timestamp) for other in other_columns):
            return True
        return ":" in self.get_filled_cells(column)[0]

    def has_text(self, column: int) -> bool:
        return not is_mostly_numeric(self.table.sample[column])

    def has_identifiers(self, column: int) -> bool:
        """Return False for measurements under a name such as `probe` or `room`, which have fractional parts."""
        return self.keys[column].endswith(("sensor", "device", "station", "id", "name")) or (
            bool(self.get_filled_cells(column)) and not self.matches_majority(column, _FRACTIONAL_NUMBER.fullmatch)
        )

    def has_row_ids(self, column: int) -> bool:
        """Return whether the cells are nearly all distinct integers, or many distinct long strings such as UUIDs."""
        cells = self.get_filled_cells(column)
        integers = {cell for cell in cells if re.fullmatch(r"\d+([.,]0)?", cell)}
        if len(integers) > _MIN_UNIQUE_FRACTION * len(cells) > 1:
            return True
        return len(set(cells)) == len(cells) > _MAX_UNIQUE_NAME_COUNT and min(map(len, cells)) >= _MIN_UUID_LENGTH
