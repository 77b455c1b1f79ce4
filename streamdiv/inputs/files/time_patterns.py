"""Regular expressions that recognize dates and times in cells."""

import re

MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
MERIDIEM = r"\s?[ap](?:\.?\s?m\.?)?(?![^\s+-])"  # PM, p.m. or p
TIMESTAMP = re.compile(
    rf"""
    (?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<date>
        \d{{4}}(?P<delimiter>[-/.])\d\d?(?P=delimiter)\d\d? | \d{{4}}年\d\d?月\d\d?日 | (?:19|20)\d{{6}}(?=[T\ _:])
        | \d\d?[-/.]\ ?\d\d?[-/.]\ ?(?:\d{{4}}|\d\d)
        | \d\d?\.?[-/\ ]?{MONTH_NAME}[-/,.\ ]*(?:\d{{4}}|\d\d)
        | {MONTH_NAME}[-/.\ ]+\d\d?[-/,\ ]+\d{{4}} | \d{{4}}[-/\ ]{MONTH_NAME}[-/\ ]\d\d?
    )
    (?:
        (?P<separator>[T_:]|[-,]?\ +(?:(?:at|-|@)\ )?)
        (?P<time>\d\d?[:.h-]\d\d(?:[:.-]\d\d)?|\d\d?:\d\d?(?::\d\d?)?|\d{{6}}|\d{{4}})
        (?P<fraction>[.,]\d{{1,9}})?
        (?P<meridiem>{MERIDIEM})?
        (?P<zone>\ ?(?:GMT|UTC)?[+-]\d\d(?::?\d\d)?(?:\ [A-Z]{{3,4}})?|\ ?[A-Z]{{1,4}})?
    )?
    """,
    re.VERBOSE | re.IGNORECASE,
)
UNSIGNED_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d+)?")
TIME_OF_DAY = re.compile(rf"\d\d?[:.h]\d\d([:.]\d\d([.,]\d+)?)?({MERIDIEM})?(Z|[+-][\d:]+)?", re.IGNORECASE)
# YYYYMMDD, optionally followed by hh, mm and ss.
COMPACT_TIMESTAMP = re.compile(
    r"(19[7-9]|20[0-6])\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
)
# Text that completes a time of day from a column of its own: AM, PM, or a time zone.
TIME_SUFFIX = re.compile(r"[AaPp][Mm]|[ECMP][SD]T|[CEW]ES?T|UTC|GMT|[+-]\d\d:\d\d")

_TIMESTAMP_LENGTHS = range(6, 60)  # a cheap filter before the regular expression


def is_timestamp(text: str) -> bool:
    """Return whether `text` has the syntax of a date, with or without a time of day."""
    return len(text) in _TIMESTAMP_LENGTHS and bool(TIMESTAMP.fullmatch(text))


def has_time_of_day(text: str) -> bool:
    """Return whether `text` is a timestamp with a time other than midnight, which workbooks append to every date."""
    return bool((match := TIMESTAMP.fullmatch(text)) and match["time"] and match["time"].strip("0:."))
