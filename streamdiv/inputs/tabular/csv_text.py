"""CSV delimiters, and escaping that keeps a spreadsheet from evaluating or converting a text cell."""

import re

DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}

# A formula, or text that a spreadsheet would convert to a number or a date.
_UNSAFE_CELL = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]|(0\d+|\d{12,}|\d+[eE]\d+|\d+([-/.:]\d+)+)\Z")
# A spreadsheet that is set to another delimiter splits the cell there, and would evaluate the remainder.
_DELIMITER_BEFORE_FORMULA = re.compile(r'([,;\t\r\n]\s*"*)(?=[=@]|[+-]\D|[+-].*[(|!])')


def escape_csv_cell(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet would evaluate `text`, or convert it to a number or a date."""
    text = _DELIMITER_BEFORE_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _UNSAFE_CELL.match(text) else text


def unescape_csv_cell(text: str) -> str:
    """Remove the leading apostrophe that `escape_csv_cell` adds."""
    return text[1:] if text.startswith("'") and _UNSAFE_CELL.match(text, 1) else text
