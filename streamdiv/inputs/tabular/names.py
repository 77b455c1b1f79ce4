"""Normalization of column, sensor and group names."""

import re
import unicodedata
from collections import Counter

from streamdiv.core.names import fold_name


def normalize_name(name: str) -> str:
    """Apply Unicode NFC, remove zero-width characters and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").replace("\u200b", "").split())


def make_name_key(name: str) -> str:
    """Return the key by which names are compared: case-folded, without whitespace or punctuation."""
    return re.sub(r"[\W_]+", "", fold_name(name))


def find_canonical_names(counts: Counter[str]) -> dict[str, str]:
    """Map each name in `counts` to the most frequent name that differs from it only in case or Unicode form."""
    canonical = {fold_name(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: canonical[fold_name(name)] for name in counts}
