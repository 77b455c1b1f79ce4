"""Parsing of timestamps from other tables, such as labels, by the same rules as a recording's."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.inputs.file_settings import DateOrder
from streamdiv.inputs.files.reader import read


def read_times(
    cells: Sequence[str], label: str, timezone: str | None = None, date_order: DateOrder | None = None
) -> list[int]:
    """Return each of `cells` as microseconds since the epoch. `label` names their file in errors."""
    # Each cell becomes one sensor's reading. Its value is the index plus 0.5, so that it is not taken for a row number.
    rows = [(cell, f"s{index}", index + 0.5) for index, cell in enumerate(cells)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "times.csv")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("time", "sensor", "row"), *rows])
        try:
            with read(path, timezone=timezone, date_order=date_order) as recording:
                readings = recording.load()
        except UserError as error:
            raise UserError(str(error).replace(str(path), label)) from None
    times = {int(value): int(time) for value, time in zip(readings.values.ravel(), readings.time, strict=True)}
    if unparsed := [cell for index, cell in enumerate(cells) if index not in times]:
        raise UserError(f"{label}: {unparsed[0]!r} is not a timestamp; expected a format such as 2026-03-01 10:00:00")
    return [times[index] for index in range(len(cells))]
