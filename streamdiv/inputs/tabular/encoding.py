"""Character encoding detection for text files."""

from streamdiv.core.errors import UserError

# A table has too little text for general detection, so the candidates are the encodings that Windows and Excel write,
# most common first.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1250", "cp1251", "cp932", "gb18030"]


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def detect_encoding(data: bytes, label: str) -> str:
    """Return the codec name for `data`; a tie goes to the most common. `label` names the file in errors."""
    if data.count(0) <= len(data) // 4 and is_utf8(data):  # ASCII text in UTF-16 is valid UTF-8, but half NULs
        return "utf_8"
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0)
    if not matches:
        raise UserError(f"{label} is not text in a known encoding; save it as UTF-8, or set `encoding`")
    *_, best_encoding = min(
        (match.chaos, _ENCODINGS.index(encoding), encoding)
        for match in matches
        for encoding in match.could_be_from_charset
        if encoding in _ENCODINGS
    )
    return best_encoding
