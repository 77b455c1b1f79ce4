"""Comparing the names of sensors, groups and features."""

import unicodedata


def fold_name(name: str) -> str:
    """Return `name` without differences of letter case or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()
