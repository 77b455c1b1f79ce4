"""Arguments and options that several commands share."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamdiv.core.errors import UserError

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", envvar="STREAMDIV_CONFIG", help="A TOML file.")]
Broker = Annotated[str | None, Option("--broker", metavar="URL", help="mqtt://, mqtts://, ws:// or wss://")]
SensorsTable = Annotated[
    Path | None, Option("--sensors", metavar="CSV", help="A table of each sensor's group, site and position.")
]
Window = Annotated[
    str | None,
    Option("--window", metavar="DURATION", help="Such as 15m or 1h. Default: derived from the reporting interval."),
]
Warmup = Annotated[str | None, Option("--warmup", metavar="DURATION", help="Learn for this long before alerting.")]
Timezone = Annotated[
    str | None,
    Option("--timezone", metavar="ZONE", help="The site's time zone, also used for timestamps without an offset."),
]
Http = Annotated[
    str | None, Option("--http", metavar="HOST:PORT", help="The daemon's HTTP address. Default: 127.0.0.1:8750")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Cluster = Annotated[
    str | None,
    Option("--cluster", metavar="ADDRESS", help="Distribute sites over a Ray cluster: auto, or its HOST:PORT."),
]

Files = Annotated[
    list[Path],
    Argument(
        metavar="FILE...",
        readable=False,
        help="CSV, JSON Lines, Parquet or xlsx files, optionally compressed, or directories of them.",
    ),
]
DateOrder = Annotated[
    str | None,
    Option("--date-order", metavar="dmy|mdy|ymd", help="The field order of ambiguous dates such as 01/02/2026."),
]
Shape = Annotated[
    str | None,
    Option("--shape", metavar="sensors|features", help="What the value columns are, if there is no sensor column."),
]
Missing = Annotated[
    list[str] | None, Option("--missing", metavar="MARK", help="A missing-value marker, such as -200. Repeatable.")
]
Decimal = Annotated[
    str | None,
    Option("--decimal", metavar="point|comma", help="The decimal separator of ambiguous numbers such as 1,234."),
]
Header = Annotated[
    str | None,
    Option("--header", metavar="NAMES", help="The column names of files without a header, such as time,sensor,temp."),
]
Column = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="A column's role: time, sensor, group, site, feature, value, keep or ignore. Repeatable.",
    ),
]

_MIN_SPEED = 1e-6


def parse_speed(text: str) -> float | None:
    """Parse `--speed` as a multiple of real time. Return None for `max`."""
    if (normalized := text.strip().lower()) == "max":
        return None
    with suppress(ValueError):
        if _MIN_SPEED <= (speed := float(normalized.removesuffix("x"))) < math.inf:
            return speed
    raise UserError(f"--speed must be a positive number or max, not {text!r}")
