"""JSON encoding of API responses."""

import zlib
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json


def encode_json(content: object) -> bytes:
    """Encode `content` as JSON, with null for NaN and infinity."""
    return to_json(content, inf_nan_mode="null", by_alias=True)


@dataclass(frozen=True, slots=True)
class EncodedResponse:
    body: bytes
    etag: str

    @classmethod
    def from_content(cls, content: object) -> Self:
        body = encode_json(content)
        return cls(body, f'"{len(body):x}-{zlib.crc32(body):x}"')
