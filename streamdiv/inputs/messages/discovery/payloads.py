"""Inference of a topic's payload format, and of the paths to the time and names in its payloads."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from streamdiv.inputs.messages import Message
from streamdiv.inputs.messages.formats.json import parse_json
from streamdiv.inputs.messages.formats.line_protocol import parse_line, split_lines
from streamdiv.inputs.messages.rejections import DecodeError
from streamdiv.inputs.messages.scalars import to_name, to_number
from streamdiv.inputs.messages.timestamps import MIN_SYNCHRONIZED_TIME, parse_timestamp

type MessagesByTopic = Mapping[str, Sequence[Message]]
type _Record = tuple[str, dict[str, Any]]  # a topic, and one reading's scalars by path


def _compile_key_patterns(*patterns: str) -> list[re.Pattern[str]]:
    """Compile regexes that match a path by its last key. Each list of them below is in order of preference."""
    return [re.compile(rf"(.*\.)?({pattern})", re.IGNORECASE) for pattern in patterns]


_UNAMBIGUOUS_TIME_KEYS = _compile_key_patterns("time", "time_?stamp|ts|date_?time")
_TIME_KEYS = _UNAMBIGUOUS_TIME_KEYS + _compile_key_patterns(r"\w+_(at|time|ts)|\w+time|epoch|date|t")
_SENSOR_KEYS = _compile_key_patterns(
    "sensor(_?(id|name))?", "(device|dev|node|station|meter|unit)(_?(id|name))?", "id|mac|serial|name"
)
_GROUP_KEYS = _compile_key_patterns("group", "room|zone|area")
_FEATURE_KEYS = _compile_key_patterns("feature|metric|measurement|quantity|parameter|variable", "type|name|key|tag")
_VALUE_KEYS = _compile_key_patterns("value", "val|v|reading")
_POSITION_KEYS = {"lat": _compile_key_patterns("lat|latitude"), "lon": _compile_key_patterns("lon|lng|longitude")}
_ARRAY_KEYS = ("readings", "measurements", "data", "values", "sensors")

# These bound the time that inference takes on a large sample.
_MAX_FORMAT_PROBES = 20
_TARGET_MESSAGE_COUNT = 5000
_MIN_MESSAGES_PER_TOPIC = 3
_MAX_ARRAY_ITEMS = 100


class PayloadFormat(Enum):
    JSON = "json"
    BARE = "bare"
    SENML = "senml"
    INFLUX = "influx"


def detect_format(messages: Sequence[Message]) -> PayloadFormat | None:
    """Return the format of the latest of `messages` that could hold a reading."""
    for message in reversed(messages[-_MAX_FORMAT_PROBES:]):
        with suppress(DecodeError):
            document = parse_json(message.payload)
            if type(document) is dict:
                return PayloadFormat.JSON
            if type(document) is list:
                if records := [record for record in document if type(record) is dict]:
                    labels = set().union(*records)
                    is_senml = labels & {"n", "bn"} and labels & {"v", "vb", "vs", "s"}
                    return PayloadFormat.SENML if is_senml else PayloadFormat.JSON
            elif to_number(document) is not None:
                return PayloadFormat.BARE
            elif any(map(parse_line, split_lines(message.payload)[:1])):
                return PayloadFormat.INFLUX
    return None


def infer_payload_settings(payload_format: PayloadFormat, traffic: MessagesByTopic) -> dict[str, Any]:
    """Return the subscription keys that describe the payloads in `traffic`."""
    match payload_format:
        case PayloadFormat.JSON:
            return _infer_json_paths(traffic)
        case PayloadFormat.INFLUX:
            return {"preset": "influx"}
        case PayloadFormat.SENML:
            return {"preset": "senml"}
        case PayloadFormat.BARE:
            return {"mixed": True}


def _subsample_messages(traffic: MessagesByTopic) -> Iterator[Message]:
    for messages in traffic.values():
        yield from messages[: max(_MIN_MESSAGES_PER_TOPIC, _TARGET_MESSAGE_COUNT // len(traffic))]


def _infer_json_paths(traffic: MessagesByTopic) -> dict[str, Any]:
    documents = []
    for message in _subsample_messages(traffic):
        with suppress(DecodeError):
            documents.append((message.topic, parse_json(message.payload)))
    array_counts = Counter(
        path for _, document in documents if type(document) is dict for path in _find_reading_arrays(document)
    )
    array_path = next((path for path, count in array_counts.most_common(1) if 2 * count > len(documents)), None)
    records = [(topic, record) for topic, document in documents for record in _extract_records(document, array_path)]
    path_counts = Counter(path for _, record in records for path in record)
    majority_paths = [path for path, count in path_counts.items() if 2 * count > len(records)]
    paths: dict[str, str | None] = {"each": array_path}

    def find_candidates(patterns: list[re.Pattern[str]]) -> Iterator[str]:
        unassigned = [path for path in majority_paths if path not in paths.values()]
        return (path for pattern in patterns for path in unassigned if pattern.fullmatch(path))

    paths["time"] = next((path for path in find_candidates(_TIME_KEYS) if _is_time_path(records, path)), None)
    if paths["time"] is None and "time" in majority_paths:
        paths["time"] = ""  # overrides the default path, which holds no usable timestamps
    if value_path := next(find_candidates(_VALUE_KEYS), None):
        feature_paths = (path for path in find_candidates(_FEATURE_KEYS) if _is_text_path(records, path))
        if feature_path := next(feature_paths, None):
            paths |= {"feature": feature_path, "value": value_path}
    is_batched = len(records) > len(documents)
    paths["sensor"] = next(
        (path for path in find_candidates(_SENSOR_KEYS) if _is_sensor_path(records, path, len(traffic), is_batched)),
        None,
    )
    if paths["sensor"]:
        paths["group"] = next(find_candidates(_GROUP_KEYS), None)
    for axis, patterns in _POSITION_KEYS.items():
        paths[axis] = next((path for path in find_candidates(patterns) if "." in path), None)
    # A path that equals its key is the default, except for `sensor` and `feature`.
    return {
        key: path for key, path in paths.items() if path is not None and (path != key or key in ("sensor", "feature"))
    }


def _find_reading_arrays(node: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the paths of arrays whose objects look like readings, as opposed to gateways or errors."""
    for key, value in node.items():
        if type(value) is dict:
            yield from _find_reading_arrays(value, f"{prefix}{key}.")
        elif type(value) is list and value and type(value[0]) is dict:
            patterns = (*_TIME_KEYS, *_SENSOR_KEYS, *_VALUE_KEYS)
            has_reading_keys = any(pattern.fullmatch(name) for pattern in patterns for name in value[0])
            has_float_siblings = any(type(sibling) is float for sibling in node.values())
            if (has_reading_keys and not has_float_siblings) or key in _ARRAY_KEYS:
                yield f"{prefix}{key}"


def _extract_records(document: Any, array_path: str | None) -> list[dict[str, Any]]:
    """Return the values by path of each reading in `document`, including those of the enclosing object."""
    envelope: dict[str, Any] = {}
    items = document if type(document) is list else [document]
    if array_path and type(document) is dict:
        envelope = dict(_flatten_object(document))
        items = envelope.pop(array_path, None)
    if type(items) is not list:
        return []
    return [envelope | dict(_flatten_object(item)) for item in items[:_MAX_ARRAY_ITEMS] if type(item) is dict]


def _flatten_object(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if type(value) is dict:
            yield from _flatten_object(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _collect_texts(records: list[_Record], path: str) -> list[tuple[str, str]]:
    return [(topic, to_name(record[path])) for topic, record in records if path in record]


def _is_text_path(records: list[_Record], path: str) -> bool:
    return all(type(record.get(path, "")) is str for _, record in records)


def _is_time_path(records: list[_Record], path: str) -> bool:
    """Return whether `path` holds the readings' timestamps. A constant one, such as a boot time, does not count."""
    texts = _collect_texts(records, path)
    is_constant = len(set(texts)) == len({topic for topic, _ in texts})
    if is_constant and not any(pattern.fullmatch(path) for pattern in _UNAMBIGUOUS_TIME_KEYS):
        return False
    return 2 * sum(_is_timestamp(text) for _, text in texts) > len(texts)


def _is_timestamp(text: str) -> bool:
    try:
        return parse_timestamp(text) > MIN_SYNCHRONIZED_TIME
    except DecodeError:
        return False


def _is_sensor_path(records: list[_Record], path: str, topic_count: int, is_batched: bool) -> bool:
    """Return whether `path` distinguishes sensors that the topics do not."""
    if any(type(record.get(path)) is float for _, record in records):
        return False
    names = _collect_texts(records, path)
    distinct_count = len(set(names))
    is_message_id = path.lower().rpartition(".")[2] == "id" and distinct_count == len(names) and not is_batched
    return not is_message_id and (distinct_count > topic_count or topic_count == 1)
