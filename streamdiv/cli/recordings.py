"""Input handling that `scan`, `evaluate` and `replay` share."""

import sys
from collections.abc import Iterable
from pathlib import Path

from streamdiv.cli.output.progress import LABEL_WIDTH, show_progress
from streamdiv.core.layout import Layout
from streamdiv.core.text import escape_control_characters
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files import Recording, read
from streamdiv.inputs.tabular.sensors_table import check_layout


def open_recording(paths: list[Path], settings: FileSettings, timezone: str | None) -> Recording:
    """Read the files at `paths`, and print how they were parsed to standard error."""
    with show_progress("Reading") as report_progress:
        recording = read(paths, settings, timezone=timezone, progress=report_progress)
    print_input_summary(recording.describe())
    return recording


def list_layout_warnings(layout: Layout, recording: Recording) -> list[tuple[str, str]]:
    """Return the mismatches between the sensors table and `recording`, as entries for `print_input_summary`."""
    return [("Table", warning) for warning in check_layout(layout, recording.sensors)]


def print_input_summary(entries: Iterable[tuple[str, str]]) -> None:
    for label, text in entries:
        print(f"{label:<{LABEL_WIDTH}}{escape_control_characters(text)}", file=sys.stderr)
