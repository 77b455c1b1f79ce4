"""Number formats, missing-value markers and invalid cells."""

import math

import pytest

from streamdiv import UserError


@pytest.fixture
def parse_values(write_file, read_rows):
    def write_and_read(*cells, delimiter=";", **options):
        lines = "".join(f'{1_700_000_000 + index}{delimiter}"{cell}"\n' for index, cell in enumerate(cells))
        return [row["power"] for _, _, row in read_rows(write_file(f"time{delimiter}power\n{lines}"), **options)]

    return write_and_read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "2.5"], [1234, 2.5]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1.234", "2.5"], [1.234, 2.5]),
        (["1,234,567", "1,234"], [1_234_567, 1234]),
        (["21,125", "21,250"], [21.125, 21.25]),
        (["1'234.5", "(2.5)", "3.5-", "1,5e3"], [1234.5, -2.5, -3.5, 1500]),
        (["ON", "off", "true"], [1, 0, 1]),
        (["45 %", "46,5 %"], [45, 46.5]),
    ],
)
def test_number_format_is_inferred(parse_values, cells, expected):
    assert parse_values(*cells) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter"), [(["1,234", "987"], ","), (["1,234", "987"], ";"), (["1.234", "987"], ";")]
)
def test_ambiguous_decimal_separator_is_rejected(parse_values, cells, delimiter):
    with pytest.raises(UserError, match=r"1.234 may have a decimal or a thousands separator; pass --decimal"):
        parse_values(*cells, delimiter=delimiter)


def test_decimal_setting_selects_separator(parse_values):
    assert parse_values("1,234", "987", decimal="point") == [1234, 987]
    assert parse_values("1,234", "987", decimal="comma") == [1.234, 987]


def test_decimal_comma_is_detected_beyond_sample(parse_values):
    assert parse_values(*["0"] * 700, "2,5", "1.234")[-2:] == [2.5, 1234]


def test_numbers_are_parsed_after_sample_of_missing_values(parse_values):
    assert parse_values(*["unavailable"] * 700, "2,5") == [2.5]


def test_invalid_cell_is_infinite_and_reported(parse_values, read_report, tmp_path):
    assert parse_values("1", "#DIV/0!", "2", "NaN", "3") == [1, math.inf, 2, 3]
    assert "1 in power (such as '#DIV/0!')" in read_report(tmp_path / "log.csv")


@pytest.mark.parametrize("marker", ["MM", "mq", "M", "n.a.", "***", "--.-", "No Data", "#NV"])
def test_common_marker_is_missing_value(parse_values, marker):
    assert parse_values(marker, marker, "1.5", marker, "2.5", marker) == [1.5, 2.5]


def test_unknown_marker_is_inferred_from_mostly_missing_column(write_file, read_rows, read_report):
    cells = ["void", "1.5", "void", "void", "2.5"]
    path = write_file("time,gust\n" + "".join(f"2026-03-1{day},{cell}\n" for day, cell in enumerate(cells)))
    assert [values["gust"] for _, _, values in read_rows(path)] == [1.5, 2.5]
    assert "'void' (read as missing in gust)" in read_report(path)


def test_mixed_units_are_rejected(parse_values):
    with pytest.raises(UserError, match=r"mixes units \(W, kW\)"):
        parse_values("900 W", "1.2 kW")


def test_missing_markers_are_applied_or_suggested(parse_values, read_report, tmp_path):
    assert parse_values("1,5", "-200,0", "ERR", "-200", missing=[-200, "err"]) == [1.5]
    assert "pass --missing -200" in read_report(tmp_path / "log.csv")
