"""A Sparkplug B encoder that writes the protobuf wire format itself, so that it shares nothing with the decoder."""

import struct

INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT, DOUBLE, BOOLEAN, STRING, DATETIME = range(1, 14)
TEMPLATE, INT16_ARRAY, FLOAT_ARRAY, DOUBLE_ARRAY, BOOLEAN_ARRAY = 19, 23, 30, 31, 32

_METRIC_FIELDS = {
    **{"name": 1, "alias": 2, "timestamp": 3, "datatype": 4, "is_historical": 5, "is_null": 7, "properties": 9},
    **{"int_value": 10, "long_value": 11, "boolean_value": 14, "string_value": 15, "bytes_value": 16, "template": 18},
}


def encode_varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + encode_varint(number >> 7)


def encode_field(number, value):
    if value is None:
        return b""
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return encode_varint(number << 3 | 2) + encode_varint(len(data)) + data


def encode_metric(name=None, double=None, *, float_value=None, seconds=None, **fields):
    fields = {"name": name} | fields | ({} if seconds is None else {"timestamp": round(seconds * 1000)})
    encoded = b"".join(encode_field(_METRIC_FIELDS[key], value) for key, value in fields.items())
    encoded += b"" if float_value is None else encode_varint(12 << 3 | 5) + struct.pack("<f", float_value)
    return encoded + (b"" if double is None else encode_varint(13 << 3 | 1) + struct.pack("<d", double))


def encode_properties(**properties):
    values = (encode_field(8 if isinstance(value, str) else 3, value) for value in properties.values())
    return b"".join(encode_field(1, key) for key in properties) + b"".join(encode_field(2, value) for value in values)


def encode_template(*metrics, is_definition=None):
    return b"".join(encode_field(2, metric) for metric in metrics) + encode_field(5, is_definition)


def encode_sparkplug(seconds, *metrics, seq=None):
    timestamp = None if seconds is None else round(seconds * 1000)
    return encode_field(1, timestamp) + b"".join(encode_field(2, metric) for metric in metrics) + encode_field(3, seq)


class EdgeNode:
    """Builds a conforming session's topics and payloads. Data has only aliases, and every metric is a double."""

    def __init__(self, node_id="line1", group_id="plant"):
        self._node_id, self._group_id = node_id, group_id
        self._aliases, self._seq, self.bd_seq = {}, 0, 0

    def build_births(self, seconds, **values_by_device):
        self._seq = 0
        rebirth = encode_metric("Node Control/Rebirth", datatype=BOOLEAN, boolean_value=False)
        messages = [self._build_message("NBIRTH", None, seconds, self._encode_bd_seq(), rebirth)]
        for device, values in values_by_device.items():
            aliases = {name: self._aliases.setdefault((device, name), len(self._aliases)) for name in values}
            metrics = (encode_metric(name, values[name], alias=aliases[name], datatype=DOUBLE) for name in values)
            messages.append(self._build_message("DBIRTH", device, seconds, *metrics))
        return messages

    def build_data(self, seconds, device, **values):
        metrics = (
            encode_metric(None, values[name], alias=self._aliases[device, name], seconds=seconds) for name in values
        )
        return self._build_message("DDATA", device, seconds, *metrics)

    def build_device_death(self, seconds, device):
        return self._build_message("DDEATH", device, seconds)

    def build_will(self):
        return f"spBv1.0/{self._group_id}/NDEATH/{self._node_id}", encode_sparkplug(None, self._encode_bd_seq())

    def _encode_bd_seq(self):
        return encode_metric("bdSeq", datatype=INT64, long_value=self.bd_seq)

    def _build_message(self, message_type, device, seconds, *metrics):
        seq, self._seq = self._seq, (self._seq + 1) % 256
        topic = "/".join(filter(None, ["spBv1.0", self._group_id, message_type, self._node_id, device]))
        return topic, encode_sparkplug(seconds, *metrics, seq=seq)
