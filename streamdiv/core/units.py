"""Recognizing and comparing units of measurement."""

import re

_UNIT = re.compile(
    r"[°º*]\s?[CFK]?|℃|deg(rees?)?[._]? ?[CFT]?|Cel([sc]ius)?|Fahrenheit|[CFK]|%( ?rh)?|pp[mb]|lu?x|dB[Am]?|rpm|psi|"
    r"[µμumkMh]?(g|m|l|s|Pa|bar|V|A|VA|var|W|Wh|J|Hz|S)([²³]|\^?[23])?(/(c?m([²³]|\^?[23])?|s|h|min|l)| ?[ms]-[123])?|"
    r"mmHg|inHg|Volts|mph|in|ft|sec|kts?|knots|percent|NTU",
    re.IGNORECASE,
)
_UNIT_ALIASES = (
    dict.fromkeys(("degc", "degreesc", "celsius", "celcius", "cel", "c", "*c", "ºc", "℃"), "°c")
    | dict.fromkeys(("degf", "degreesf", "fahrenheit", "f", "*f", "ºf"), "°f")
    | {"%rh": "%", "percent": "%", "sec": "s", "volts": "v", "lux": "lx"}
)
_SIMPLIFY_UNIT = str.maketrans("³²µμ", "32uu", " ^_.")


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text))


def make_unit_key(unit: str) -> str:
    """Return a key that is equal for different spellings of one unit."""
    key = unit.translate(_SIMPLIFY_UNIT)
    key = key if key.startswith("M") else key.lower()  # MW is not mW
    return _UNIT_ALIASES.get(key, key)
