"""Conversion of a payload's metrics to named numbers."""

import struct
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from streamdiv.inputs.messages.limits import (
    MAX_ARRAY_LENGTH,
    MAX_NAME_LENGTH,
    MAX_NESTING_DEPTH,
    MAX_READINGS,
    MAX_UNIT_LENGTH,
    evict_oldest,
)
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.scalars import INVALID_VALUE
from streamdiv.inputs.messages.sparkplug.network import Device

# The specification's datatype codes.
BOOLEAN = 11
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_SCALAR_TYPES = frozenset(range(1, BOOLEAN + 1))
_ARRAY_FORMATS = dict(zip(range(22, 32), "bhiqBHIQfd", strict=True))
_BOOLEAN_ARRAY = 32

_SELF_DESCRIBING_FIELDS = frozenset(("float_value", "double_value", "boolean_value"))
_INTEGER_FIELDS = ("int_value", "long_value")  # encoders differ in which of them holds a UInt32
_GOOD_QUALITIES = range(192, 256)  # the specification's 192, and the other good codes of OPC DA


type ValuesByTime = defaultdict[int, dict[str, float]]
"""Values by metric name, under a timestamp in milliseconds, which is 0 if absent."""


class MetricReader:
    """Reads one payload with the definitions of `device`. A birth adds to these definitions."""

    def __init__(self, payload: Any, device: Device, is_birth: bool) -> None:
        self._device, self._is_birth = device, is_birth
        self.current: ValuesByTime = defaultdict(dict)
        """A metric that is null, or whose quality is not good, has `INVALID_VALUE`."""
        self.historical: ValuesByTime = defaultdict(dict)
        self.excluded_metrics: dict[str, str] = {}
        """The reason for each metric that is not a number."""
        self.errors: list[DecodeError] = []
        self.needs_birth = False
        """Whether a metric's name or datatype is unknown."""
        self._metric_count = 0
        self._read_metrics(payload.metrics, "", payload.timestamp, is_historical=False, depth=0)

    def _read_metrics(
        self, metrics: Collection[Any], prefix: str, timestamp: int, is_historical: bool, depth: int
    ) -> None:
        """The members of a template instance inherit the last four arguments from it."""
        if depth >= MAX_NESTING_DEPTH:
            raise DecodeError(RejectionCause.TOO_DEEP)
        self._metric_count += len(metrics)
        if self._metric_count > MAX_READINGS:
            raise DecodeError(RejectionCause.TOO_MANY_READINGS)
        name_by_alias, datatypes = self._device.name_by_alias, self._device.datatypes
        for metric in metrics:
            if encoded_name := metric.name:
                name = self._decode_name(metric, prefix, encoded_name)
            else:
                name = name_by_alias.get(alias) if (alias := metric.alias) or metric.HasField("alias") else None
                self.needs_birth |= name is None and not self._is_birth
            if name is None:
                continue
            field, datatype = metric.WhichOneof("value"), metric.datatype or datatypes.get(name)
            time, is_past = metric.timestamp or timestamp, is_historical or metric.is_historical
            if field == "template_value":
                if not (template := metric.template_value).is_definition:
                    self._read_metrics(template.metrics, f"{name}/", time, is_past, depth + 1)
                continue
            if (metric.HasField("properties") and not self._read_properties(name, metric.properties)) or metric.is_null:
                field = None
            values = (self.historical if is_past else self.current)[time]
            if field in _SELF_DESCRIBING_FIELDS and (not datatype or datatype in _SCALAR_TYPES):
                values[name] = float(getattr(metric, field))
            elif datatype in _SCALAR_TYPES:
                is_integer = field in _INTEGER_FIELDS
                values[name] = _convert_integer(getattr(metric, field), datatype) if is_integer else INVALID_VALUE
            elif datatype in _ARRAY_FORMATS or datatype == _BOOLEAN_ARRAY:
                values |= self._read_array(name, _unpack_array(metric.bytes_value, datatype) if field else [])
            elif datatype is None and field in (*_INTEGER_FIELDS, "bytes_value"):
                self.needs_birth = True
            else:
                self.excluded_metrics[name] = "text" if field == "string_value" else "not a number"

    def _decode_name(self, metric: Any, prefix: str, encoded_name: bytes) -> str | None:
        name = prefix + encoded_name.decode(errors="replace")
        if len(name) > MAX_NAME_LENGTH:
            hint = f"a metric name exceeds {MAX_NAME_LENGTH} characters"
            self.errors.append(DecodeError(RejectionCause.LONG_NAME, hint))
            return None
        if self._is_birth:
            self._device.datatypes[name] = metric.datatype
            if metric.HasField("alias"):
                self._device.name_by_alias[metric.alias] = name
        return name

    def _read_array(self, name: str, items: list[float]) -> dict[str, float]:
        """Return the value of each item. An item that the array had before, and now lacks, is invalid."""
        if len(items) > MAX_ARRAY_LENGTH:
            self.excluded_metrics[name], items = "a long array", []
        item_names = [f"{name}.{index}" for index in range(MAX_ARRAY_LENGTH)]
        missing = {item_name: INVALID_VALUE for item_name in item_names if item_name in self._device.values}
        return missing | dict(zip(item_names, map(float, items), strict=False))

    def _read_properties(self, name: str, properties: Any) -> bool:
        """Record the unit of the metric `name`, and return whether its quality is good."""
        is_good = True
        for key, value in zip(properties.keys, properties.values, strict=False):
            if key == b"Quality" and (field := value.WhichOneof("value")) in _INTEGER_FIELDS:
                is_good = getattr(value, field) in _GOOD_QUALITIES
            elif key == b"engUnit":
                evict_oldest(self._device.units, MAX_READINGS)
                self._device.units[name] = value.string_value[:MAX_UNIT_LENGTH].decode(errors="replace")
        return is_good


def _convert_integer(value: int, datatype: int) -> float:
    if bits := _SIGNED_BITS.get(datatype):
        # Some encoders sign-extend a negative value to the width of the field, and others do not.
        sign_bit = 1 << (bits - 1)
        value = (value & (sign_bit - 1)) - (value & sign_bit)
    return float(value)


def _unpack_array(data: bytes, datatype: int) -> list[float]:
    """Return the items of a little-endian array, up to one more than `MAX_ARRAY_LENGTH`."""
    if datatype == _BOOLEAN_ARRAY:  # a 4-byte count, then the bits with the most significant first
        bits = data[4:]
        item_count = min(int.from_bytes(data[:4], "little"), 8 * len(bits), MAX_ARRAY_LENGTH + 1)
        return [bits[index // 8] >> (7 - index % 8) & 1 for index in range(item_count)]
    item_format = _ARRAY_FORMATS[datatype]
    item_count = min(len(data) // struct.calcsize(f"<{item_format}"), MAX_ARRAY_LENGTH + 1)
    return list(struct.unpack_from(f"<{item_count}{item_format}", data))


def find_bd_seq(payload: Any) -> int | None:
    """Return the number that pairs a node's death with its birth."""
    return next((metric.long_value or metric.int_value for metric in payload.metrics if metric.name == b"bdSeq"), None)
