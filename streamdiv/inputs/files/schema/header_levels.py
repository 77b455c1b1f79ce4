"""Headers of several rows: either a hierarchy of sensors and features, or long headings that are wrapped."""

from itertools import accumulate

from streamdiv.core.names import fold_name
from streamdiv.inputs.files.formats.header import Row
from streamdiv.inputs.files.schema.channels import Channel, count_quantities, has_serial_numbers, parse_heading
from streamdiv.inputs.files.schema.profile import TableProfile


def select_header_levels(profile: TableProfile) -> list[Row]:
    """Return the other header rows that distinguish value columns of equal name, if there are such columns.

    Each row has one cell for each column of the table.
    """
    header = profile.table.header
    columns = {column for column in profile.roles.values if not profile.is_text_column(column)}

    def count_distinct(rows: list[Row]) -> int:
        headings = zip(map(fold_name, header.names), *map(_fill_merged_cells, rows), strict=True)
        return len({heading for column, heading in enumerate(headings) if column in columns})

    levels, candidates = list[Row](), list(header.other_rows)
    while candidates:
        row = max(candidates, key=lambda row: count_distinct([*levels, row]))
        if count_distinct([*levels, row]) == count_distinct(levels):
            break
        levels.append(row)
        candidates.remove(row)
    if levels and not any(map(count_quantities, [header.names, *levels])):
        levels += [row for row in candidates if count_quantities(row)][:1]
    return levels


def combine_header_levels(
    channels: list[Channel], columns: list[int], levels: list[Row], shape: str | None
) -> list[Channel]:
    """Combine `levels` with the channels of `columns`. With `shape` "features", all rows are parts of the feature."""
    names = [channel.feature for channel in channels]
    filled_rows = [[row[column] for column in columns] for row in map(_fill_merged_cells, levels)]
    if shape == "features" or (not shape and _is_wrapped(names, filled_rows[0])):
        features = _join_rows([*([row[column] for column in columns] for row in levels), names])
        if len(set(features)) < len(features):
            features = _join_rows([*filled_rows, names])
        return [Channel(feature, channel.unit) for feature, channel in zip(features, channels, strict=True)]
    # The row that names the most quantities has the features, and the others together name the sensors.
    rows = [names, *filled_rows]
    features = max(filled_rows if has_serial_numbers(names) else rows, key=count_quantities)
    sensors = _join_rows([row for row in rows if row is not features])
    return [
        (channel if features is names else parse_heading(feature, channel.unit))._replace(sensor=sensor or None)
        for channel, feature, sensor in zip(channels, features, sensors, strict=True)
    ]


def _is_wrapped(names: Row, other_row: Row) -> bool:
    """In a hierarchy, only one row names quantities, or at least half of the combinations of the two rows occur."""
    is_sparse = len(set(names)) * len(set(other_row)) > 2 * len(names)
    return is_sparse and min(count_quantities(names), count_quantities(other_row)) > 1


def _fill_merged_cells(row: Row) -> Row:
    return list(accumulate(row, lambda previous, cell: cell or previous, initial=""))[1:]


def _join_rows(rows: list[Row]) -> Row:
    return [" ".join(filter(None, cells)) for cells in zip(*rows, strict=True)]
