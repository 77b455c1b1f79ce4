"""A file beyond a limit is rejected with one message, and a very wide one is read correctly."""

import bz2
import json
import zipfile

import openpyxl
import pytest

from streamdiv import UserError, read


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "time" + ",s" * 10_000 + "\n2026-03-14,1\n", "10,001 columns; the limit is 10,000"),
        ("a.jsonl", json.dumps(dict.fromkeys(map(str, range(10_001)), 1)), "10,001 columns"),
        ("a.csv", "time,temp\n" + "1" * 600_000, "line 2: the line exceeds the limit"),
        ("a.csv.bz2", bz2.compress(b"1" * 1_000_000) * 1_000, "expands to more than the limit"),
        ("a.jsonl", '{"a":' * 50_000 + "1" + "}" * 50_000, "64 levels"),
        ("a.jsonl", '{"a":' + "[" * 1_000_000 + "]" * 1_000_000 + "}", "64 levels"),
    ],
    ids=["CSV columns", "JSON columns", "line", "expansion", "objects", "arrays"],
)
def test_file_beyond_limit_is_rejected(write_file, name, content, message):
    with pytest.raises(UserError, match=message):
        read(write_file(content, name))


@pytest.mark.parametrize("name", ["logs.zip", "logs.xlsx"])
def test_expansion_limit_applies_to_sum_of_archive_members(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for index in range(4):
            archive.writestr(f"{index}.csv", b"1" * 10_000_000)
    with pytest.raises(UserError, match="expands to more than the limit"):
        read(tmp_path / name)


@pytest.mark.parametrize(("cell", "column"), [("Z1048576", "26"), ("XFD1048576", "16,384")])
def test_sheet_with_distant_cell_is_rejected(tmp_path, cell, column):
    workbook = openpyxl.Workbook()
    for row in ["time", "temp"], ["2026-03-14", 1.5]:
        workbook.active.append(row)
    workbook.active[cell].number_format = "0.0"
    workbook.save(path := tmp_path / "log.xlsx")
    assert len(read(path)) == 1
    workbook.active[cell] = "x"
    workbook.save(path)
    with pytest.raises(UserError, match=f"row 1,048,576 and column {column};"):
        read(path)


def test_ods_sheet_with_distant_cell_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.ods", "w") as archive:
        archive.writestr(
            "content.xml",
            '<table:table><table:table-row table:number-rows-repeated="999999"/><table:table-row>'
            '<table:table-cell table:number-columns-repeated="25"/><table:table-cell office:value-type="float"/>',
        )
    with pytest.raises(UserError, match="row 1,000,000 and column 26;"):
        read(tmp_path / "log.ods")


@pytest.fixture
def wide_csv(monkeypatch):
    """A table that is split into parts of 3 columns, with a short row, an empty line and a quoted line break."""
    for module in "formats.delimited", "schema.profile", "loading.queries":
        monkeypatch.setattr(f"streamdiv.inputs.files.{module}.COLUMNS_PER_QUERY", 3)
    monkeypatch.setattr("streamdiv.inputs.files.formats.delimited._MAX_UNSPLIT_COLUMNS", 3)
    return 'time;note;s1;s2;s3;s4;s5\n2026-03-14;"a\nb";1,5\n\n2026-03-15;;;;;4;\n2026-03-16;;1;2;3;4;5,5\n'


def test_wide_table_is_read_in_parts(write_file, read_rows, wide_csv):
    assert [(time[8:10], sensor, values["value"]) for time, sensor, values in read_rows(write_file(wide_csv))] == [
        ("14", "s1", 1.5),
        ("15", "s4", 4),
        *[("16", f"s{number}", number) for number in range(1, 5)],
        ("16", "s5", 5.5),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [("2026-03-17;;1;2;3;4;5;6\n", "more cells"), ('2026-03-17;"a;1;2;3;4;5\n' + "2026-03-18;;1;2;3;4;5\n", "quote")],
)
def test_wide_table_with_malformed_row_is_rejected(write_file, wide_csv, row, message):
    with pytest.raises(UserError, match=f"line 7: .*{message}"):
        read(write_file(wide_csv + row))
