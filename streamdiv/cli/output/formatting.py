"""Plain-text tables, counts and durations."""

from collections.abc import Iterable
from datetime import timedelta

from streamdiv.core.text import escape_control_characters
from streamdiv.core.times import format_duration

type Row = tuple[str, ...]


def print_table(rows: Iterable[Row]) -> None:
    """Print `rows` in left-aligned columns, with control characters escaped."""
    table = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join([*(cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)), row[-1]]))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_rounded_duration(duration: timedelta) -> str:
    """Format `duration` with at most two units."""
    if duration >= timedelta(days=1):
        resolution = timedelta(hours=1)
    elif duration >= timedelta(minutes=10):
        resolution = timedelta(minutes=1)
    elif duration >= timedelta(seconds=1):
        resolution = timedelta(seconds=1)
    else:
        resolution = timedelta(milliseconds=1)
    return format_duration(round(duration / resolution) * resolution)
