"""The wire format: the fields of a Sparkplug B payload that are read, declared at run time. Others are skipped."""

import zlib
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError as ProtobufError

from streamdiv.inputs.messages.limits import MAX_PAYLOAD_BYTES
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause

# The number and the type of each field. Text is declared as bytes, so that invalid UTF-8 needs no special case.
_MESSAGE_FIELDS = {
    "Payload": {
        "timestamp": (1, "uint64"),
        "metrics": (2, "repeated Metric"),
        "seq": (3, "uint64"),
        "uuid": (4, "bytes"),
        "body": (5, "bytes"),
    },
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "PropertySet"),
        "int_value": (10, "uint32"),
        "long_value": (11, "uint64"),
        "float_value": (12, "float"),
        "double_value": (13, "double"),
        "boolean_value": (14, "bool"),
        "string_value": (15, "bytes"),
        "bytes_value": (16, "bytes"),
        "dataset_value": (17, "bytes"),
        "template_value": (18, "Template"),
    },
    "Template": {"metrics": (2, "repeated Metric"), "is_definition": (5, "bool")},
    "PropertySet": {"keys": (1, "repeated bytes"), "values": (2, "repeated PropertyValue")},
    "PropertyValue": {"int_value": (3, "uint32"), "long_value": (4, "uint64"), "string_value": (8, "bytes")},
}
_COMPRESSED_UUID = b"SPBV1.0_COMPRESSED"  # Eclipse Tahu's extension
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


def _build_payload_class() -> Any:
    file = FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    for message_name, fields in _MESSAGE_FIELDS.items():
        message = file.message_type.add(name=message_name)
        if any(name.endswith("_value") for name in fields):
            message.oneof_decl.add(name="value")
        for name, (number, declaration) in fields.items():
            label, _, type_name = declaration.rpartition(" ")
            is_message = type_name in _MESSAGE_FIELDS
            message.field.add(
                name=name,
                number=number,
                label=FieldDescriptorProto.Label.Value(f"LABEL_{label.upper() or 'OPTIONAL'}"),
                type=FieldDescriptorProto.Type.Value("TYPE_MESSAGE" if is_message else f"TYPE_{type_name.upper()}"),
                type_name=f".{type_name}" if is_message else None,
                oneof_index=0 if name.endswith("_value") else None,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _build_payload_class()


def parse_protobuf(data: bytes) -> Any:
    """Return the `Payload` in `data`, decompressed if necessary."""
    try:
        payload = Payload.FromString(data)
        if payload.uuid != _COMPRESSED_UUID:
            return payload
        body = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(payload.body, MAX_PAYLOAD_BYTES + 1)
        if len(body) > MAX_PAYLOAD_BYTES:
            raise DecodeError(RejectionCause.TOO_LARGE)
        return Payload.FromString(body)
    except ProtobufError, zlib.error:
        raise DecodeError(RejectionCause.MALFORMED, "not a Sparkplug B payload") from None
