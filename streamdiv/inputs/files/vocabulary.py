"""Known column names and physical quantities.

Column names are in the form that `make_name_key` returns, in order of priority.
"""

import re

from streamdiv.inputs.tabular.names import make_name_key


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


TIME = _split_words("""
    time timestamp datetime dateandtime ts timestamps datetimestamp eventtime measuredat observedat recordedat
    lastchanged lastupdated createdat receivedat created epoch unixtime unixtimestamp date dt zeitstempel datumuhrzeit
    datumzeit zeitpunkt messdatum datum zeit uhrzeit horodatage dateheure heure fechahora fecha hora tijd
""")
TIME_PARTS = (
    _split_words("year yr yy yyyy jahr annee"),
    _split_words("month mon mo mm monat mois"),
    _split_words("day dy dd tag jour"),
    _split_words("hour hr hh stunde"),
    _split_words("minute mn min mm"),
    _split_words("second sec ss"),
)
DAY_OF_YEAR = _split_words("doy dayofyear jday julianday")
DATE_FIELDS = TIME_PARTS[:3], (TIME_PARTS[0], DAY_OF_YEAR)
"""The alternative sets of columns that make up a date."""


def _add_suffixes(nouns: str) -> tuple[str, ...]:
    return tuple(
        noun + suffix
        for noun in nouns.split()
        for suffix in ("", "id", "name", "code", "no", "nr", "num", "number", "index")
    )


SENSOR = _add_suffixes(
    "sensor entity device station stations logger node mote inverter meter machine asset turbine probe"
)
SENSOR += _split_words("deveui sourcekey serial serialnumber mac capteur stn")
# These identify the sensor only if no `SENSOR` column exists, and only if their values repeat.
FALLBACK_SENSOR = _add_suffixes("room host location site topic tag") + _split_words("id name source series")
STATION_NUMBER = re.compile(r"(id|no|nr|num|numero?|code)(sta|station|poste|sensor|device)|.*station(id|no|num[bm]er)")
GROUP = _split_words("group groupid groupname")
SITE = _split_words("site")
FEATURE = _split_words(
    "feature field variable metric parameter quantity measurement measure property measurename parametername"
)
FALLBACK_FEATURE = _split_words("type sensortype key channel name kind attribute")
VALUE = _split_words("value val reading samplemeasurement state measurevalue wert messwert valeur valor")
UNIT = _split_words("unit units unitofmeasurement unitsofmeasure einheit")
POSITION = {
    "x": ("x",),
    "y": ("y",),
    "lat": ("lat", "latitude"),
    "lon": ("lon", "lng", "long", "longitude"),
}

ROW_NUMBER = _split_words(
    "no nr n num number record recordnumber row rowid line index idx seq sample scan unnamed0 indexlevel0"
)
IDENTIFIER = (*SENSOR, *FALLBACK_SENSOR, *_split_words("table result uuid entryid"))
LABEL = _split_words("label anomaly isanomaly changepoint")

STATISTICS = _split_words("min max avg mean std sum total tot median raw c f ac dc dir gust")
"""Qualifiers of a quantity, as in `temp_min`. They denote another feature, not a sensor."""

MISSING_MARKERS = (
    *("", "no data", "\\n"),
    *_split_words("na n/a n.a. #n/a #na #nv nd n/d n.d. nan null none nil nodata missing unavailable unknown m mm mq"),
    *(symbol * length for symbol in "-*/?." for length in range(1, 7)),
    *_split_words("--.- ---.- – —"),
)

_QUANTITY = re.compile(
    r"(?<![a-z])(temperature?|temp|humidity|humid|hum|rh|feuchte|pressure|press|pres|dew[ _]?point|co2|t?voc|"
    r"pm[ _]?(?:2[._]?5|10|1)|no2|nox|so2|o3|power|energy|voltage|current|frequency|flow|level|speed|wind|rain|"
    r"illuminance|irradiance|light|lux|noise|vibration|moisture|conductivity|ph|battery|rpm|torque)(?![a-z])",
    re.IGNORECASE,
)
# A time zone or an epoch unit in the name of a time column.
_TIME_QUALIFIER = re.compile(
    r"[(\[,].*|\b(utc|gmt|local|iso)\b.*|_(utc|gmt|local|iso|s|ms|us|ns|start|end)$|^(utc|gmt|local|lst)", re.IGNORECASE
)


def make_time_key(name: str) -> str:
    """Return the key of a time column's name without its time zone or unit. A format such as YYYYMMDD is a date."""
    key = make_name_key(_TIME_QUALIFIER.sub("", name))
    return "date" if key.startswith(("yyyymm", "aaaamm", "jjjjmm")) else key


def split_quantity(name: str) -> tuple[str, str] | None:
    """Split a name such as `kitchen_temp` into its physical quantity and the remainder; None if it has no quantity."""
    separated = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "\0", name)  # NUL marks a camelCase boundary
    if not (matches := list(_QUANTITY.finditer(separated))):
        return None
    match = matches[-1]
    before, after = (side.strip(" _-.:/\0") for side in (separated[: match.start()], separated[match.end() :]))
    return match[0], f"{before} {after}".replace("\0", "").strip()
