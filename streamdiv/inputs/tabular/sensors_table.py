"""Reading the sensors table, and checking it against the sensors of a recording."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.names import fold_name
from streamdiv.core.readings import Sensor
from streamdiv.core.text import format_truncated_list
from streamdiv.inputs.tabular.names import find_canonical_names, make_name_key, normalize_name
from streamdiv.inputs.tabular.separators import (
    AMBIGUOUS_NUMBER,
    GROUP_SEPARATORS,
    OTHER_SEPARATOR,
    deduce_decimal_separator,
)
from streamdiv.inputs.tabular.small_tables import SmallTable, read_small_table

_KEYS_BY_ROLE = {
    "sensor": ("sensor", "sensors", "sensorid", "sensorname", "entityid", "device", "deviceid"),
    "group": ("group", "groups", "groupid", "groupname"),
    "site": ("site", "siteid", "sitename"),
    "alias": ("alias", "aliases"),
    "x": ("x", "xm"),
    "y": ("y", "ym"),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "lng", "long", "longitude"),
}
_MAX_ABS_COORDINATES = {"x": 1e12, "y": 1e12, "lat": 90, "lon": 180}
_AXIS_PAIRS = ("x", "y"), ("lat", "lon")
_MISSING_MARKERS = {"", "na", "n/a", "#n/a", "nan", "null", "-"}
_SUMMARY_NAME = re.compile(r"(grand|sub)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|count)|合計|合计|итого")


def read_layout(path: Path | str | None) -> Layout:
    """Read a table with the column `sensor` and any of `group`, `site`, `x`, `y`, `lat`, `lon` and `alias`."""
    return read_sensors_table(path)[0]


def read_sensors_table(path: Path | str | None) -> tuple[Layout, list[str]]:
    """Return the layout, and the names of the summary rows at the end of the table, which are not sensors."""
    if path is None:
        return Layout(), []
    table = read_small_table(Path(path), _KEYS_BY_ROLE, required="sensor")
    _check_header(table, Path(path))
    summary_names = []
    while table.rows and _is_summary_row(table.rows[-1][1]):
        summary_names.append(table.rows.pop()[1].get("sensor", ""))
    decimal_separator = _infer_decimal_separator(table, Path(path))
    canonical_groups, canonical_sites = (
        find_canonical_names(Counter(row.get(role, "") for _, row in table.rows)) for role in ("group", "site")
    )
    sensors: dict[tuple[str, str | None], Sensor] = {}
    aliases: dict[str, str] = {}
    for row_number, row in table.rows:
        if not (name := row.get("sensor")):
            continue
        location = f"{path}, row {row_number}"
        group, site = canonical_groups[row.get("group", "")], canonical_sites[row.get("site", "")]
        sensor = Sensor(name, group or None, site or None, **_parse_position(row, decimal_separator, location))
        if sensors.setdefault((name, sensor.group), sensor) != sensor:
            raise UserError(f"{location}: duplicate sensor {name!r} with a different site or position")
        for alias in filter(None, map(normalize_name, row.get("alias", "").split("|"))):
            if aliases.setdefault(alias, name) != name:
                raise UserError(f"{location}: alias {alias!r} is already assigned to sensor {aliases[alias]!r}")
    return Layout(sensors.values(), aliases), list(filter(None, summary_names))


def check_layout(layout: Layout, sensors: Iterable[Sensor]) -> list[str]:
    """Return warnings about names that are in only one of `layout` and `sensors`. Raise if no name is in both."""
    matches = {sensor: layout.find_sensor(sensor) for sensor in sensors}
    if not layout.sensors or not matches:
        return []
    unlisted_names = sorted({sensor.name for sensor, match in matches.items() if match is None})
    unused_names = sorted({sensor.name for sensor in set(layout.sensors) - set(matches.values())})
    hint = _suggest_near_matches(unlisted_names, unused_names)
    if not any(matches.values()):
        raise UserError(
            f"no name in the sensors table ({format_truncated_list(unused_names, 3)}) "
            f"matches the readings ({format_truncated_list(unlisted_names, 3)}): "
            + (hint or "correct its `sensor` column, or put the readings' names in an `alias` column")
        )
    warnings = [
        f"not in the table: {format_truncated_list(unlisted_names)}" if unlisted_names else "",
        hint,
        f"no readings from {format_truncated_list(unused_names)}" if unused_names else "",
    ]
    return [warning for warning in warnings if warning]


def _suggest_near_matches(unlisted_names: list[str], unused_names: list[str]) -> str:
    """Describe the names that differ only in case, punctuation or leading zeros, which spreadsheets drop."""
    unused_by_key = {make_name_key(name).lstrip("0"): name for name in unused_names}
    pairs = [
        f"{unused_by_key[key]!r} for {name!r}"
        for name in unlisted_names
        if (key := make_name_key(name).lstrip("0")) in unused_by_key
    ]
    if not pairs:
        return ""
    return f"the table may have {format_truncated_list(pairs, 3)}; correct the name or add an `alias` column"


def _check_header(table: SmallTable, path: Path) -> None:
    for first_axis, second_axis in _AXIS_PAIRS:
        if (first_axis in table.columns) != (second_axis in table.columns):
            raise UserError(f"{path} needs both of the columns {first_axis} and {second_axis}, or neither")
    unknown_names = [
        name for column, name in enumerate(table.header) if make_name_key(name) and column not in table.columns.values()
    ]
    if unknown_names and len(table.columns) == 1:
        raise UserError(
            f"{path} has {format_truncated_list(unknown_names)}, "
            "but none of the columns group, site, x, y, lat, lon and alias"
        )


def _is_summary_row(row: dict[str, str]) -> bool:
    """Return whether `row` has a name such as `Total`, and no group, site or alias that would make it a sensor."""
    has_assignment = any(row.get(role, "").strip("0123456789") for role in ("group", "site", "alias"))
    return "sensor" not in row or (bool(_SUMMARY_NAME.fullmatch(make_name_key(row["sensor"]))) and not has_assignment)


def _infer_decimal_separator(table: SmallTable, path: Path) -> str | None:
    """Return the separator that the cells of x and y imply, or None if they imply neither or both."""
    cells = [row[axis].lstrip("+-−") for _, row in table.rows for axis in "xy" if axis in row]
    separators = set(filter(None, map(deduce_decimal_separator, cells)))
    ambiguous = next((cell for cell in cells if "," in cell and AMBIGUOUS_NUMBER.fullmatch(cell)), None)
    if ambiguous and not separators and any(re.fullmatch(r"[1-9]\d\d", cell) for cell in cells):
        raise UserError(
            f"{path}: {ambiguous} may have a decimal or a thousands separator; use plain numbers for x and y"
        )
    return separators.pop() if len(separators) == 1 else None


def _parse_coordinate(cell: str, decimal_separator: str | None) -> float:
    """Return NaN if `cell` is not a number."""
    text = fold_name(cell).replace("−", "-").removesuffix("°").strip()
    group_separator = f"[{GROUP_SEPARATORS}{OTHER_SEPARATOR.get(decimal_separator or '', '')}]"
    try:
        return float(re.sub(rf"(?<=\d){group_separator}(?=\d{{3}}(?!\d))", "", text).replace(",", "."))
    except ValueError:
        return math.nan


def _parse_position(row: dict[str, str], decimal_separator: str | None, location: str) -> dict[str, float]:
    position = {}
    for axis, limit in _MAX_ABS_COORDINATES.items():
        if row.get(axis, "").casefold() in _MISSING_MARKERS:
            continue
        position[axis] = _parse_coordinate(row[axis], decimal_separator if axis in ("x", "y") else None)
        if not abs(position[axis]) <= limit:
            raise UserError(f"{location}: {axis} is {row[axis]!r}; expected a decimal number within ±{limit:g}")
    for first_axis, second_axis in _AXIS_PAIRS:
        if (first_axis in position) != (second_axis in position):
            raise UserError(f"{location}: specify both {first_axis} and {second_axis}, or neither")
    return position
