"""Inference of a `strptime` format from one example timestamp."""

import re
from typing import NamedTuple

from streamdiv.inputs.file_settings import DateOrder
from streamdiv.inputs.files.time_patterns import MONTH_NAME, TIMESTAMP


class TimestampFormat(NamedTuple):
    date_template: str
    """The format of the date, in which {0}, {1} and {2} stand for fields whose order is unknown."""
    candidate_orders: tuple[DateOrder, ...]
    """The possible orders of those fields; empty if the date is unambiguous."""
    year_directive: str
    time_format: str = ""
    zone: str = ""
    """An abbreviation, `%z` for a numeric offset, or empty."""

    def build_strptime_format(self, order: DateOrder | None) -> str | None:
        """Return the complete format, or None if the date cannot have the given `order`."""
        if self.candidate_orders and order not in self.candidate_orders:
            return None
        directives = {"d": "%d", "m": "%m", "y": self.year_directive}
        return self.date_template.format(*(directives[field] for field in order or "")) + self.time_format


def infer_timestamp_format(text: str) -> TimestampFormat | None:
    if not (match := TIMESTAMP.fullmatch(text)):
        return None
    result = _infer_date_format(match["date"])
    if weekday := match["weekday"]:
        weekday_format = re.sub(r"\w+", lambda name: "%a" if len(name[0]) == 3 else "%A", weekday)
        result = result._replace(date_template=weekday_format + result.date_template)
    if not match["time"]:
        return result
    directives = iter(["%I" if match["meridiem"] else "%H", "%M", "%S"])
    time_format = match["separator"] + re.sub(r"\d\d?", lambda _: next(directives), match["time"])
    if match["fraction"]:
        if not time_format.endswith("%S"):
            return None
        time_format += match["fraction"][0] + "%f"
    time_format += re.sub(r"\w.*", "%p", match["meridiem"] or "")
    zone_format = re.sub(r"[+-][\d:]+", "%z", match["zone"] or "")
    zone = "%z" if "%z" in zone_format else zone_format.strip().upper()
    return result._replace(time_format=time_format + zone_format, zone=zone)


def _infer_date_format(date: str) -> TimestampFormat:
    numbers = re.findall(r"\d+", date)
    if len(numbers) == 1:
        return TimestampFormat("%Y%m%d", (), "%Y")
    is_year_first = len(numbers[0]) == 4
    year_directive = "%Y" if is_year_first or len(numbers[-1]) == 4 else "%y"
    orders: tuple[DateOrder, ...] = ()
    if len(numbers) == 2:  # the month is a name
        directives = iter([year_directive, "%d"] if is_year_first else ["%d", year_directive])
        date = re.sub(MONTH_NAME, lambda name: "%b" if len(name[0]) == 3 else "%B", date, flags=re.IGNORECASE)
    elif is_year_first:
        directives = iter(["%Y", "%m", "%d"])
    else:
        directives = iter(["{0}", "{1}", "{2}"])
        orders = ("dmy", "mdy") if year_directive == "%Y" else ("dmy", "mdy", "ymd")
    return TimestampFormat(re.sub(r"\d+", lambda _: next(directives), date), orders, year_directive)
