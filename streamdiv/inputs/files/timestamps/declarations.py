"""Time zone abbreviations, and the zone or date order that a column's name declares."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from streamdiv.inputs.file_settings import DateOrder

# Abbreviations with one meaning worldwide. Others (CST, IST, BST) need the `timezone` setting.
_UTC_OFFSET_HOURS = (
    {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "MEZ": 1, "CEST": 2, "MESZ": 2, "EET": 2, "EEST": 3}
    | {"JST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
    | {"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
)
_DATE_ORDER_PATTERNS: dict[DateOrder, str] = {"dmy": "dd.mm.yy|tt.mm.jj", "mdy": "mm.dd.yy", "ymd": "yy.mm.dd"}


def resolve_zone_abbreviation(abbreviation: str, default_zone: str | None) -> timedelta | None:
    """Return the UTC offset, or None if it is unknown. The abbreviations of `default_zone` take precedence."""
    offsets = {name: timedelta(hours=hours) for name, hours in _UTC_OFFSET_HOURS.items()}
    for month in 1, 7:  # standard time and daylight saving time, in either hemisphere
        local_time = datetime(2024, month, 1, tzinfo=ZoneInfo(default_zone or "UTC"))
        offsets[local_time.tzname() or ""] = local_time.utcoffset() or timedelta(0)
    return offsets.get(abbreviation)


def parse_declared_date_order(heading: str) -> DateOrder | None:
    """Return the order in a heading such as "Time (DD/MM/YYYY)"."""
    return next((order for order, pattern in _DATE_ORDER_PATTERNS.items() if re.search(pattern, heading.lower())), None)


def parse_declared_zone(heading: str, default_zone: str | None) -> tzinfo | None:
    """Return the time zone in a heading such as "Date Time, GMT-06:00"."""
    if offset := re.search(r"(?:GMT|UTC) ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?(?!\d)", heading, re.IGNORECASE):
        return timezone(int(offset[1] + "1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    if (name := re.search(r"[A-Z]\w+(/[A-Z][\w-]+)+", heading)) and name[0] in available_timezones():
        return ZoneInfo(name[0])
    if re.search(r"((?<![a-z])(utc|gmt)|(utc|gmt)(?![a-z]))(?!\W*\d)", heading, re.IGNORECASE):
        return timezone(timedelta(0))
    # "CET" in a heading often means CET in winter and CEST in summer, so `default_zone` takes precedence.
    abbreviations = [word for word in re.findall(r"[A-Z]{3,4}", heading.upper()) if _UTC_OFFSET_HOURS.get(word)]
    if len(abbreviations) != 1 or default_zone:
        return None
    return timezone(timedelta(hours=_UTC_OFFSET_HOURS[abbreviations[0]]), abbreviations[0])
