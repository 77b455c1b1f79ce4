"""The native message format: its reserved and metadata field names, and the encoding of readings."""

import fnmatch
import math
import re
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from pydantic_core import to_json

from streamdiv.core.errors import UserError
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import SECOND
from streamdiv.mqtt.topics import DEFAULT_TOPIC, WILDCARD_ROLE, TopicTemplate

VERBATIM_KEY = "features"
"""The members of an object with this key are features regardless of their names."""

# Numeric fields that describe a message or its transport, and not a measurement.
METADATA_FIELD_PATTERNS = (
    *("linkquality", "link_quality", "lqi", "*rssi*", "snr", "rsrp", "rsrq", "signal_strength"),
    *("wifi", "wifi_*", "*_wifi_signal*", "*uptime*", "up_time", "millis", "heap", "free_heap", "freeheap"),
    *("fcnt", "f_cnt", "fport", "f_port", "frame_counter", "seq", "seqno", "seq_no", "sequence", "sequence_num*"),
    *("id", "*_id", "deviceid", "sensorid", "msgid", "uuid", "serial", "serial_number", "mac", "imei", "*_eui"),
    *("deveui", "version", "*_version", "firmware", "time", "timestamp", "*_timestamp", "ts", "epoch", "last_seen"),
    *("place", "lat", "lon", "lng", "latitude", "longitude"),
)


def compile_field_patterns(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile shell `patterns` into a case-insensitive regex that matches a dotted name or any run of its parts."""
    # A pattern that begins with * need not be tried again after each dot.
    at_start, after_any_dot = ["(?!)"], ["(?!)"]
    for pattern in patterns:
        body = fnmatch.translate(pattern).removesuffix(r"\z")
        (at_start if pattern.startswith("*") else after_any_dot).append(body)
    return re.compile(rf"(?:{'|'.join(at_start)}|(?s:.*\.)?(?:{'|'.join(after_any_dot)}))(?:\.|\Z)", re.IGNORECASE)


METADATA_FIELD_REGEX = compile_field_patterns(METADATA_FIELD_PATTERNS)

_RESERVED_KEYS = (VERBATIM_KEY, "sensor", "group", "site")
_CHUNK_ROWS = 4096  # bounds the memory for the Python lists of a large batch


def parse_publish_template(topic: str) -> TopicTemplate:
    template = TopicTemplate(topic)
    if WILDCARD_ROLE in template.roles or "feature" in template.roles or template.roles.count("sensor") != 1:
        raise UserError(f"a topic to publish to needs one {{sensor}}, and no wildcard or {{feature}}: not {topic!r}")
    return template


def encode_readings(readings: Readings, topic: str = DEFAULT_TOPIC) -> Iterator[tuple[str, bytes]]:
    """Yield a topic and a payload for each reading. The decoder recovers the reading exactly."""
    template = parse_publish_template(topic)
    features = readings.features
    verbatim_features = [name for name in features if name in _RESERVED_KEYS or METADATA_FIELD_REGEX.match(name)]
    encoded_sensors: dict[int, tuple[str, dict[str, object]]] = {}
    for start in range(0, len(readings), _CHUNK_ROWS):
        chunk = readings[start : start + _CHUNK_ROWS]
        times = np.datetime_as_string(chunk.time.view("datetime64[us]"), _select_time_unit(chunk), "UTC").tolist()
        completeness = (np.isnan(chunk.values).sum(axis=1) == 0).tolist()
        for time, index, row, is_complete in zip(
            times, chunk.sensor.tolist(), chunk.values.tolist(), completeness, strict=True
        ):
            if index not in encoded_sensors:
                encoded_sensors[index] = _encode_sensor(readings.sensors[index], template)
            sensor_topic, sensor_fields = encoded_sensors[index]
            values = dict(zip(features, row, strict=True))
            if not is_complete:  # NaN is an absent value. Infinity is an invalid one, and becomes null.
                values = {name: value for name, value in values.items() if not math.isnan(value)}
            if verbatim_features:
                values[VERBATIM_KEY] = {name: values.pop(name) for name in verbatim_features if name in values}
            yield sensor_topic, to_json({"time": time, **values, **sensor_fields}, inf_nan_mode="null")


def _select_time_unit(readings: Readings) -> Literal["s", "us"]:
    return "us" if (readings.time % SECOND).any() else "s"


def _encode_sensor(sensor: Sensor, template: TopicTemplate) -> tuple[str, dict[str, object]]:
    """Return the topic of `sensor`, and the payload fields for those of its attributes that the topic lacks."""
    topic = template.format_topic(
        sensor=sensor.name, group=sensor.group or sensor.name, site=sensor.site or DEFAULT_SITE
    )
    sensor_fields = {
        role: value
        for role, value in sensor._asdict().items()
        if value is not None and role != "name" and role not in template.roles
    }
    return topic, {"place": sensor_fields} if sensor_fields else {}
