"""Formatting of user-supplied names for error messages and logs."""

from collections.abc import Iterable


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot inject log lines or terminal commands."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_truncated_list(names: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` of `names` with commas, followed by the count of those omitted."""
    texts = [str(name) for name in names]
    omitted_count = len(texts) - max_count
    return ", ".join(texts[:max_count]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
