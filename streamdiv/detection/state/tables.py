"""State as record arrays with one fixed-size row per entity, which kernels can index and snapshots can store."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.readings import Sensor

type Table = NDArray[Any]
type Row = Any  # one record of a table; kernels access its fields as attributes
type Indices = NDArray[np.intp]
type Floats = NDArray[np.float32]

NO_ROW = -1
MAX_COUNT = 2**30  # counters saturate here, well within int32
NAN = np.float32(np.nan)
INFINITY = np.float32(np.inf)


class Entity(StrEnum):
    """What a table has one row for."""

    SITE = auto()
    SENSOR = auto()
    FEATURE = auto()
    GROUP = auto()
    SERIES = auto()
    """One feature of one sensor, or the site median of one feature."""
    GROUP_FEATURE = auto()
    """One feature of one group: the unit that is scored."""
    FEATURE_BLOCK = auto()
    """A few features of one group whose residuals share a density."""


@dataclass(frozen=True, eq=False)
class TableSpec:
    """The declaration of a table, and its key in `State`. Snapshots store the table under `key`."""

    entity: Entity
    name: str
    blank: Table
    """The initial value of a row."""
    is_column_major: bool = False

    @property
    def key(self) -> str:
        return f"{self.entity}.{self.name}"

    def allocate_array(self, row_count: int) -> Table:
        """Return an array of `row_count` blank rows."""
        shape = row_count, *self.blank.shape
        array = np.zeros(shape, self.blank.dtype, order="F" if self.is_column_major else "C")
        view_as_bytes(array)[:] = view_as_bytes(self.blank)
        return array


def define_record(**fields: Any) -> Table:
    """Return a blank row. Each field takes its type, shape and initial value from a NumPy scalar or array."""
    arrays = {name: np.asarray(value) for name, value in fields.items()}
    blank = np.zeros((), np.dtype([(name, array.dtype, array.shape) for name, array in arrays.items()], align=True))
    for name, array in arrays.items():
        blank[name] = array
    return blank


def define_table(entity: Entity, name: str, /, **fields: Any) -> TableSpec:
    """Declare a table whose rows are records with `fields`."""
    return TableSpec(entity, name, define_record(**fields))


def view_as_bytes(array: Table) -> Table:
    """Return a view with opaque items, which NumPy copies many times faster than records."""
    return array.view(np.dtype((np.void, array.itemsize)))


class RowSet:
    """The rows of one entity, shared by all of its tables. Freed rows are reset and reused, lowest index first."""

    def __init__(self, entity: Entity, specs: Iterable[TableSpec], state: State) -> None:
        self._is_used = TableSpec(entity, "is_used", np.array(False))
        self._specs = [self._is_used, *(spec for spec in specs if spec.entity == entity)]
        self._state = state
        for spec in self._specs:
            state[spec] = spec.allocate_array(1 if entity == Entity.SITE else 4)

    def __len__(self) -> int:
        return len(self.is_used)

    @property
    def is_used(self) -> NDArray[np.bool_]:
        return self._state[self._is_used]

    @property
    def used_rows(self) -> Indices:
        return np.flatnonzero(self.is_used)

    def allocate_rows(self, count: int) -> Indices:
        """Return `count` blank rows. This may replace the arrays of the entity."""
        if (shortfall := np.count_nonzero(self.is_used) + count - len(self)) > 0:
            self._grow_tables(max(int(shortfall), len(self) // 16))
        rows = np.flatnonzero(~self.is_used)[:count]
        self.is_used[rows] = True
        return rows

    def allocate_row(self) -> int:
        """Return one blank row, in amortized constant time."""
        row = int(self.is_used.argmin())
        if self.is_used[row]:
            row = len(self)
            self._grow_tables(max(4, len(self) // 8))
        self.is_used[row] = True
        return row

    def free_rows(self, rows: Indices) -> None:
        for spec in self._specs:
            self._state[spec][rows] = spec.blank

    def _grow_tables(self, extra_count: int) -> None:
        for spec in self._specs:
            old = self._state[spec]
            self._state[spec] = new = spec.allocate_array(len(old) + extra_count)
            view_as_bytes(new)[: len(old)] = view_as_bytes(old)


class State:
    """All tables of one site, and the names of their rows."""

    def __init__(self, specs: Iterable[TableSpec]) -> None:
        specs = list(specs)
        self.arrays: dict[TableSpec, Table] = {}
        self.version = 0
        """Changes whenever an array is replaced, which invalidates references to it."""
        row_sets = {entity: RowSet(entity, specs, self) for entity in Entity}
        self.sensors = row_sets[Entity.SENSOR]
        self.features = row_sets[Entity.FEATURE]
        self.groups = row_sets[Entity.GROUP]
        self.series = row_sets[Entity.SERIES]
        self.group_features = row_sets[Entity.GROUP_FEATURE]
        self.feature_blocks = row_sets[Entity.FEATURE_BLOCK]
        self.sensor_by_row: dict[int, Sensor] = {}
        self.reported_sensors: dict[int, Sensor] = {}
        """As their readings name them, while a sensors table overrides that."""
        self.feature_names: dict[int, str] = {}
        self.group_names: dict[int, str] = {}

    def __getitem__(self, spec: TableSpec) -> Table:
        return self.arrays[spec]

    def __setitem__(self, spec: TableSpec, array: Table) -> None:
        self.arrays[spec] = array
        self.version += 1

    def get_tables(self, *specs: TableSpec) -> list[Table]:
        return [self.arrays[spec] for spec in specs]

    def reset_rows(self, rows: Indices | int, *specs: TableSpec) -> None:
        """Restore `rows` of each table in `specs` to their initial value."""
        for spec in specs:
            self.arrays[spec][rows] = spec.blank
