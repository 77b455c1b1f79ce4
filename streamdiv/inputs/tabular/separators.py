"""Decimal and thousands separators."""

import re

SPACES = " \u00a0\u202f\u2009"
GROUP_SEPARATORS = SPACES + "'’"
OTHER_SEPARATOR = {".": ",", ",": "."}
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is either 1234 or 1.234


def deduce_decimal_separator(digits: str) -> str | None:
    """Return the only decimal separator that is consistent with `digits`, if there is exactly one."""
    separators = [character for character in digits if character in ".,"]
    if not separators or AMBIGUOUS_NUMBER.fullmatch(digits):
        return None
    if separators.count(separators[-1]) == 1:
        return separators[-1]
    return OTHER_SEPARATOR[separators[-1]] if re.fullmatch(r"\d{1,3}([.,]\d{3})+", digits) else None
