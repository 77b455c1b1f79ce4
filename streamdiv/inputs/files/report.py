"""A summary, for the user, of what the reader inferred and what it excluded."""

from collections import Counter
from dataclasses import dataclass, field

from streamdiv.core.text import format_truncated_list

type ReportLine = tuple[str, str]
"""A label and a text."""

# These limits keep the report within one terminal screen.
_MAX_FORMAT_LINES = 4
_MAX_VARIANT_LINES = 6
_MAX_EXCLUDED_ROW_LINES = 4
_MAX_SKIPPED_FILE_LINES = 5
_MAX_EXAMPLE_LENGTH = 30


@dataclass
class ReadReport:
    """`formats`, `layouts` and `time_formats` count the tables to which each description applies."""

    formats: Counter[str] = field(default_factory=Counter)
    layouts: Counter[str] = field(default_factory=Counter)
    time_formats: Counter[str] = field(default_factory=Counter)
    excluded_row_counts: Counter[str] = field(default_factory=Counter)
    """By reason."""
    skipped_files: list[str] = field(default_factory=list)
    """One message for each file."""
    suspected_missing_markers: set[float] = field(default_factory=set)
    has_decimal_comma: bool = False
    _excluded_names: dict[str, dict[str, None]] = field(default_factory=dict)
    """An ordered set of names for each reason."""
    _invalid_cells: dict[str, tuple[int, str]] = field(default_factory=dict)
    """A count and the first example for each column."""

    def add_exclusion(self, reason: str, name: str) -> None:
        self._excluded_names.setdefault(reason, {})[name] = None

    def add_invalid_cells(self, column_name: str, count: int, example: str) -> None:
        previous_count, first_example = self._invalid_cells.get(column_name, (0, example))
        self._invalid_cells[column_name] = previous_count + count, first_example

    def format_decisions(self) -> list[ReportLine]:
        lines = [("Files", f"{count:,} × {text}") for text, count in self.formats.most_common(_MAX_FORMAT_LINES)]
        return lines + _format_variants("Layout", self.layouts) + _format_variants("Times", self.time_formats)

    def format_warnings(self) -> list[ReportLine]:
        lines = [
            ("Excluded", f"{format_truncated_list(names)} ({reason})") for reason, names in self._excluded_names.items()
        ]
        lines += [
            ("Excluded", f"{count:,} row{'s' * (count > 1)} {reason}")
            for reason, count in (+self.excluded_row_counts).most_common(_MAX_EXCLUDED_ROW_LINES)
        ]
        lines += [("Skipped", message) for message in self.skipped_files[:_MAX_SKIPPED_FILE_LINES]]
        if (remaining_count := len(self.skipped_files) - _MAX_SKIPPED_FILE_LINES) > 0:
            lines.append(("Skipped", f"{remaining_count:,} more files"))
        if self._invalid_cells:
            summaries = (
                f"{count:,} in {column_name} (such as {example[:_MAX_EXAMPLE_LENGTH]!r})"
                for column_name, (count, example) in self._invalid_cells.items()
            )
            lines.append(("Invalid", format_truncated_list(summaries)))
        lines += [
            ("Check", f"{marker:g} is read as a value; if it marks missing data, pass --missing {marker:g}")
            for marker in sorted(self.suspected_missing_markers)
        ]
        return lines


def _format_variants(label: str, counts: Counter[str]) -> list[ReportLine]:
    return [
        (label, text if len(counts) == 1 else f"{count:,} × {text}")
        for text, count in counts.most_common(_MAX_VARIANT_LINES)
    ]
