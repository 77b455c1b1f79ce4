"""Mapping of a table's series and columns to sensors and features."""

import re
from collections import Counter
from collections.abc import Container
from string import digits
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.names import fold_name
from streamdiv.core.readings import Sensor
from streamdiv.core.times import DAY, infer_epoch_unit
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.report import ReadReport
from streamdiv.inputs.files.schema.channels import Channel, infer_channel_sensors, parse_heading
from streamdiv.inputs.files.schema.header_levels import combine_header_levels, select_header_levels
from streamdiv.inputs.files.schema.profile import MAX_DROPPED_ROW_PERCENT, MAX_FOOTER_ROWS, Series, TableProfile
from streamdiv.inputs.files.schema.roles import ExclusionReason
from streamdiv.inputs.tabular.names import make_name_key, normalize_name

_COMMON_MISSING_MARKERS = (-200, -999, -999.9, -9999, -9999.9, -99999, -6999, -7999, -32768, 9999, 99999)
_MAX_TIMESTAMP_LAG = 30 * DAY  # between a reading and a second timestamp in its row, such as the time of upload


class SensorHints(NamedTuple):
    """What is known about a table's sensors from outside the table."""

    file_sensor_name: str
    """The sensor of the rows that name none."""
    shape: str | None
    is_single_sensor: bool
    listed_sensors: Container[str]
    """The names in the sensors table, as `fold_name` returns them."""


class Source(NamedTuple):
    """The columns of one series that belong to one sensor."""

    series_index: int
    columns: tuple[int, ...]
    sensor: Sensor
    channels: tuple[Channel, ...]
    row_count: int
    span: tuple[int, int]


def find_sources(profile: TableProfile, hints: SensorHints, report: ReadReport) -> list[Source]:
    position_columns = _select_position_columns(profile)
    if not (columns := _select_feature_columns(profile, position_columns, report)):
        return []
    channels = _build_channels(profile, columns, hints)
    default_name = _find_single_row_sensor_name(profile) or hints.file_sensor_name
    sources, unidentified_row_count = [], 0
    for series_index, series in enumerate(profile.series):
        name, (feature, unit) = _get_key(series, "sensor") or default_name, _get_feature_and_unit(series)
        if not (filled_columns := [column for column in columns if series.stats[column].filled_count]):
            continue
        if not name or ("feature" in series.keys and not feature):
            unidentified_row_count += series.row_count
        elif not any(series.stats[column].valid_count for column in filled_columns):
            report.add_exclusion("no numbers", f"{name} {feature}".strip())
        else:
            own_channels = {
                column: _rename_entity_state(name, channels[column, feature, unit]) for column in filled_columns
            }
            sensor = _build_sensor(name, series, position_columns)
            sources += _split_by_sensor(series_index, series, sensor, own_channels)
    _report_excluded_rows(profile, unidentified_row_count, report)
    _report_layout(profile, {channel.sensor for channel in channels.values() if channel.sensor}, report)
    return sources


def _build_sensor(name: str, series: Series, position_columns: dict[str, int]) -> Sensor:
    position = {axis: series.stats[column].minimum for axis, column in position_columns.items()}
    has_position = all(series.stats[column].valid_count for column in position_columns.values())
    group, site = _get_key(series, "group") or None, _get_key(series, "site") or None
    return Sensor(name, group, site, **(position if has_position else {}))


def _split_by_sensor(series_index: int, series: Series, sensor: Sensor, channels: dict[int, Channel]) -> list[Source]:
    channels_by_sensor: dict[str, dict[int, Channel]] = {}
    for column, channel in channels.items():
        name = "/".join(filter(None, [_get_key(series, "sensor"), channel.sensor])) or sensor.name
        channels_by_sensor.setdefault(name, {})[column] = channel
    return [
        Source(
            series_index,
            tuple(subset),
            sensor._replace(name=name),
            tuple(subset.values()),
            series.row_count,
            series.span,
        )
        for name, subset in channels_by_sensor.items()
    ]


def _build_channels(
    profile: TableProfile, columns: list[int], hints: SensorHints
) -> dict[tuple[int, str, str], Channel]:
    """Return a channel for each column and each feature and unit in the rows; those are empty without key columns."""
    table, roles = profile.table, profile.roles
    if len(columns) == 1 and "sensor" not in roles.keys:
        # If only one sensor of many has data in this file, the empty columns still reveal the layout.
        empty_columns = [
            column for column in roles.values if not any(series.stats[column].filled_count for series in profile.series)
        ]
        columns = empty_columns + columns
    features_and_units = dict.fromkeys(map(_get_feature_and_unit, profile.series))
    keys = [(column, feature, unit) for feature, unit in features_and_units for column in columns]
    channels = [_parse_channel(profile, *key) for key in keys]
    # A sensor column that was only inferred does not override `shape`.
    has_sensor_column = "sensor" in roles.keys and (
        hints.shape != "sensors"
        or len(columns) == 1
        or make_name_key(table.names[roles.keys["sensor"]]) in vocabulary.SENSOR
    )
    if levels := select_header_levels(profile):
        shape = "features" if has_sensor_column else hints.shape or ("features" if hints.is_single_sensor else None)
        channels = combine_header_levels(channels, [column for column, _, _ in keys], levels, shape)
    elif not has_sensor_column:
        channels = infer_channel_sensors(
            channels, hints.shape, hints.is_single_sensor, hints.listed_sensors, table.label
        )
    if not {"feature", "unit"} & set(roles.keys):
        _reject_duplicate_channels(table.label, channels)
    return dict(zip(keys, channels, strict=True))


def _find_single_row_sensor_name(profile: TableProfile) -> str | None:
    """Return the sensor name if exactly one row has one. Some loggers write their serial number only once."""
    named_series = [series for series in profile.series if _get_key(series, "sensor")]
    return _get_key(named_series[0], "sensor") if sum(series.row_count for series in named_series) == 1 else None


def _get_key(series: Series, role: str) -> str:
    """Return the joined values of the key columns of `role`. In a column with gaps, pandas writes the id 7 as 7.0."""
    cells = (cell for key, cell in series.keys.items() if cell and key.rstrip(digits) == role)
    return "/".join(re.sub(r"^(\d+)\.0$", r"\1", normalize_name(cell)) for cell in cells)


def _get_feature_and_unit(series: Series) -> tuple[str, str]:
    return _get_key(series, "feature"), _get_key(series, "unit")


def _parse_channel(profile: TableProfile, column: int, feature: str, unit: str) -> Channel:
    table, number_format = profile.table, profile.numbers.formats.get(column)
    if feature and column != profile.roles.values[0]:
        feature, unit = f"{feature} {table.names[column]}", ""
    unit = (
        unit
        or (table.header.units[column] if table.header.units else "")
        or (number_format.unit if number_format else "")
    )
    return parse_heading(feature or table.names[column], unit)


def _rename_entity_state(sensor_name: str, channel: Channel) -> Channel:
    """Replace Home Assistant's generic feature name `state` with the quantity in the entity id."""
    parts = channel.feature.casefold() == "state" and "." in sensor_name and vocabulary.split_quantity(sensor_name)
    return channel._replace(feature=parts[0]) if parts else channel


def _select_position_columns(profile: TableProfile) -> dict[str, int]:
    """Return the complete pairs of axes. If x and y vary within a series, they are features, as of an accelerometer."""
    candidates, selected = profile.roles.position, dict[str, int]()
    for axes in ("x", "y"), ("lat", "lon"):
        columns: dict[str, int] = {axis: candidates[axis] for axis in axes if axis in candidates}
        column_stats = (series.stats[column] for series in profile.series for column in columns.values())
        if len(columns) == 2 and ("lat" in axes or all(stats.minimum == stats.maximum for stats in column_stats)):
            selected |= columns
    return selected


def _select_feature_columns(profile: TableProfile, position_columns: dict[str, int], report: ReadReport) -> list[int]:
    """Return the numeric columns, and add the others, invalid cells and suspected missing markers to `report`."""
    table, roles = profile.table, profile.roles
    excluded = dict(roles.excluded)
    other_axis_columns = [column for axis, column in roles.position.items() if axis not in position_columns]
    if "feature" in roles.keys:
        excluded |= dict.fromkeys(other_axis_columns, ExclusionReason.NOT_VALUE_COLUMN)
    columns, span = [], profile.span
    for column in sorted({*roles.values, *other_axis_columns} - set(excluded)):
        numeric_stats = profile.get_column_stats(column)
        extremes = {value for stats in numeric_stats for value in (stats.minimum, stats.maximum) if value is not None}
        if profile.is_text_column(column):
            excluded[column] = ExclusionReason.TEXT
        elif not numeric_stats:
            excluded[column] = ExclusionReason.EMPTY
        elif column not in roles.kept and _is_unix_time(min(extremes), max(extremes), span):
            excluded[column] = ExclusionReason.OTHER_TIMES
        if column in excluded:
            continue
        columns.append(column)
        if marker := profile.inferred_markers.get(column):
            report.add_exclusion(f"read as missing in {table.names[column]}", repr(marker))
        invalid_count = sum(stats.invalid_count for stats in numeric_stats)
        if invalid_count:
            report.add_invalid_cells(table.names[column], invalid_count, profile.invalid_examples.get(column, "inf"))
        report.suspected_missing_markers.update(marker for marker in _COMMON_MISSING_MARKERS if marker in extremes)
    for column, reason in sorted(excluded.items()):
        if reason is not ExclusionReason.BLANK:
            name = re.sub(r" \(LGR.*", "", table.names[column])  # without a HOBO logger's serial number
            report.add_exclusion(reason, name or f"column {column + 1}")
    return columns


def _is_unix_time(minimum: float, maximum: float, span: tuple[int, int]) -> bool:
    """Return whether a column's extremes, as Unix times in any unit, are close to the ends of the table's `span`."""
    if not (unit := infer_epoch_unit(minimum)) or minimum * unit.microseconds < 2 * _MAX_TIMESTAMP_LAG:
        return False
    pairs = zip((minimum, maximum), span, strict=True)
    return all(abs(value * unit.microseconds - time) < _MAX_TIMESTAMP_LAG for value, time in pairs)


def _reject_duplicate_channels(label: str, channels: list[Channel]) -> None:
    counts = Counter((channel.sensor, fold_name(channel.feature), channel.unit) for channel in channels)
    [((sensor, feature, _), count)] = counts.most_common(1)
    if count > 1:
        raise UserError(f"{label} has two columns named {sensor or feature!r}; rename one")


def _report_excluded_rows(profile: TableProfile, unidentified_row_count: int, report: ReadReport) -> None:
    """Count the rows without a sensor or a timestamp. Raise `UserError` if too many have no sensor or feature."""
    if unidentified_row_count > max(MAX_FOOTER_ROWS, profile.row_count * MAX_DROPPED_ROW_PERCENT / 100):
        raise UserError(
            f"{profile.table.label}: {unidentified_row_count:,} rows have values but an empty sensor or feature; "
            "fill in those cells"
        )
    example = f" (such as {profile.untimed_example!r})" if profile.untimed_example else ""
    report.excluded_row_counts["with no sensor"] += unidentified_row_count
    report.excluded_row_counts[f"with no valid timestamp{example}"] += profile.untimed_row_count


def _report_layout(profile: TableProfile, heading_sensors: set[str], report: ReadReport) -> None:
    table, keys = profile.table, profile.roles.keys
    if "feature" in keys:
        layout = "one row per value"
    else:
        layout = "one column per sensor" if len(heading_sensors) > 1 else "one row per reading"
    origins = [f"time from {profile.timestamps.name!r}"]
    origins += [f"{role.rstrip(digits)} from {table.names[column]!r}" for role, column in keys.items()]
    if "sensor" not in keys:
        origins.append("sensor from the " + ("headings" if heading_sensors else "station or file name"))
    report.layouts[f"{layout}; {', '.join(origins)}"] += 1
    has_decimal_comma = any(
        number_format.decimal_separator == "," for number_format in profile.numbers.formats.values()
    )
    report.formats[table.format_description + (" and decimal commas" if has_decimal_comma else "")] += 1
    report.has_decimal_comma |= has_decimal_comma
