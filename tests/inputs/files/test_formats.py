"""Every file format and dialect gives the same readings, and a malformed file gives a one-line error."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from datetime import UTC, date, datetime, time

import openpyxl
import pandas as pd
import pytest

from streamdiv import UserError, read
from streamdiv.inputs.tabular.sql import connect_database

PLAIN_CSV = """time,sensor,co2,temp
2026-03-13 10:00:00,Büro,1021,21.5
2026-03-13 10:00:00,hall,415,-3.25
2026-03-14 09:30:00,Büro,,22.0
"""
EXPECTED_ROWS = [
    ("2026-03-13 10:00:00", "Büro", {"co2": 1021, "temp": 21.5}),
    ("2026-03-13 10:00:00", "hall", {"co2": 415, "temp": -3.25}),
    ("2026-03-14 09:30:00", "Büro", {"temp": 22}),
]
HEADER, *LINES = PLAIN_CSV.splitlines(keepends=True)
BODY = "".join(LINES)
GERMAN_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")
RECORDS = [{"time": timestamp, "sensor": sensor, **values} for timestamp, sensor, values in EXPECTED_ROWS]

VARIANTS = {
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "bars": PLAIN_CSV.replace(",", "|"),
    "space-aligned": PLAIN_CSV.replace("3 1", "3T1").replace("4 0", "4T0").replace(",,", ",NA,").replace(",", "   "),
    "spaces after commas": PLAIN_CSV.replace(",", ", "),
    "decimal commas": GERMAN_CSV,
    "thousands points": GERMAN_CSV.replace("1021", "1.021"),
    "thousands commas": PLAIN_CSV.replace("1021", '"1,021"'),
    "thousands spaces": GERMAN_CSV.replace("1021", "1\u00a0021"),
    "typographic minus": PLAIN_CSV.replace("-3.25", "−3.25"),
    "units in cells": PLAIN_CSV.replace("21.5", "21.5 °C").replace("22.0", "22 °C"),
    "CRLF": PLAIN_CSV.replace("\n", "\r\n"),
    "CR": PLAIN_CSV.replace("\n", "\r"),
    "mixed line endings": PLAIN_CSV.replace("\n", "\r\n", 2),
    "byte-order mark": PLAIN_CSV.encode("utf-8-sig"),
    "Windows-1252": PLAIN_CSV.encode("cp1252"),
    "UTF-16": PLAIN_CSV.encode("utf-16"),
    "decomposed accents": PLAIN_CSV.replace("ü", "u\u0308", 1),
    "NULs after power loss": HEADER + LINES[0] + "\0" * 20 + "".join(LINES[1:]),
    "title": f'sep=,\n"Export, 3 rows"\nDate:,2026-04-01\n\n{PLAIN_CSV}',
    "line break in a heading": f'time,sensor,co2,"temp\n(°C)"\n{BODY}',
    "line break in a title": f'"Export\nof March"\n{PLAIN_CSV}',
    "text after a quote in a title": f'"North" wing\n{PLAIN_CSV}',
    "units row": f"{HEADER},,ppm,°C\n{BODY}",
    "units in headings": f"time,sensor,co2 [ppm],temp (°C)\n{BODY}",
    "uppercase names": f"TIME,Sensor ID,co2,temp\n{BODY}",
    "empty rows": f"{HEADER}\n{LINES[0]},,,\n  \n{''.join(LINES[1:])}\n\n",
    "repeated header": HEADER + LINES[0] + HEADER + "".join(LINES[1:]),
    "totals": f"{PLAIN_CSV}Total,,1436,40.25\n",
    "reversed rows": HEADER + "".join(reversed(LINES)),
    "reversed columns": "".join(",".join(line.split(",")[::-1]) + "\n" for line in PLAIN_CSV.splitlines()),
    "row numbers": "," + HEADER + "".join(f"{number},{line}" for number, line in enumerate(LINES)),
    "missing-value markers": PLAIN_CSV.replace(",,", ",N/A,"),
    "gzip": gzip.compress(PLAIN_CSV.encode()),
    "bzip2": bz2.compress(PLAIN_CSV.encode()),
    "xz": lzma.compress(GERMAN_CSV.encode("cp1252")),
    "JSON Lines": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "JSON array with a byte-order mark": json.dumps(RECORDS, indent=1).encode("utf-8-sig"),
    "nested JSON": "".join(
        json.dumps({"time": timestamp, "sensor": sensor, "data": values}) + "\n"
        for timestamp, sensor, values in EXPECTED_ROWS
    ),
    "one row per value": "time,sensor,metric,value\n"
    + "".join(
        f"{timestamp},{sensor},{name},{value}\n"
        for timestamp, sensor, values in EXPECTED_ROWS
        for name, value in values.items()
    ),
    "one column per sensor": "time,Büro co2,Büro temp,hall co2,hall temp\n"
    "2026-03-13 10:00:00,1021,21.5,415,-3.25\n2026-03-14 09:30:00,,22,,\n",
    "two-row header": ",Büro,,hall,\ntime,co2,temp,co2,temp\n"
    "2026-03-13 10:00:00,1021,21.5,415,-3.25\n2026-03-14 09:30:00,,22,,\n",
    "pivot table": pd.DataFrame(RECORDS).pivot(index="time", columns="sensor").to_csv(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_gives_same_rows_for_every_variant(write_file, read_rows, variant):
    assert read_rows(write_file(VARIANTS[variant])) == EXPECTED_ROWS


def test_read_unpacks_archives(tmp_path, write_file, read_rows):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("../a.csv", HEADER + LINES[0])
        archive.writestr("b.csv.gz", gzip.compress((HEADER + "".join(LINES[1:])).encode()))
        archive.writestr("README.txt", "Exported by the building's manager.")
    with tarfile.open(tmp_path / "logs.tar.gz", "w:gz") as tar:
        tar.add(write_file(PLAIN_CSV), "log.csv")
    with connect_database() as database:
        database.execute(f"COPY (FROM '{write_file(PLAIN_CSV)}') TO '{tmp_path}/log.csv.zst'")
    for name in "logs.zip", "logs.tar.gz", "log.csv.zst":
        assert read_rows(tmp_path / name) == EXPECTED_ROWS
    assert not (tmp_path.parent / "a.csv").exists()


def test_read_workbook_skips_cover_sheet(tmp_path, read_rows):
    workbook = openpyxl.Workbook()
    for row in ["About", "this export"], [date(2026, 4, 1), 3]:
        workbook.active.append(row)
    sheet = workbook.create_sheet("Data")
    for row in ["Room climate"], [], ["Date", "Time", "Sensor", "co2", "temp"]:
        sheet.append(row)
    sheet.append([date(2026, 3, 13), time(10), "Büro", 1021, 21.5])
    sheet.append([datetime(2026, 3, 13), time(10), "hall", "415", -3.25])
    sheet.append([date(2026, 3, 14), time(9, 30), "Büro", None, 22])
    workbook.save(tmp_path / "log.xlsx")
    assert read_rows(tmp_path / "log.xlsx") == EXPECTED_ROWS


@pytest.mark.parametrize("zone", [None, UTC, "Asia/Tokyo"])
def test_read_parquet_with_timestamp_index(tmp_path, read_rows, zone):
    frame = pd.DataFrame(RECORDS).astype({"sensor": "category", "co2": "Int16", "temp": "float32"})
    times = pd.to_datetime(frame.pop("time")).dt.as_unit("ns")
    frame.index = pd.Index(times.dt.tz_localize(UTC).dt.tz_convert(zone) if zone else times, name=None)
    frame.rename_axis(None).to_parquet(tmp_path / "log.parquet")
    assert read_rows(tmp_path / "log.parquet") == EXPECTED_ROWS


def test_read_parquet_uses_partition_as_sensor(tmp_path, read_rows):
    pd.DataFrame(RECORDS).replace("Büro", "office").to_parquet(tmp_path / "lake", partition_cols=["sensor"])
    assert sorted(name for _, name, _ in read_rows(tmp_path / "lake")) == ["hall", "office", "office"]


def test_read_does_not_expand_existing_path_as_glob(write_file, read_rows):
    write_file("time,sensor,temp\n2020-01-01,other,1\n", "it's 1.csv")
    assert read_rows(write_file(PLAIN_CSV, "it's [1].csv")) == EXPECTED_ROWS


def test_read_header_only_file_is_empty(write_file):
    recording = read(write_file(HEADER))
    assert (len(recording), len(recording.load()), recording.start) == (0, 0, None)


def build_truncated_workbook():
    openpyxl.Workbook().save(buffer := io.BytesIO())
    return buffer.getvalue()[:500]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "sensor,temp\na,1\n", "no header with a time column"),
        ("a.txt", "Exported from here\nExported 2026-01-01 3\n", "no header with a time column"),
        ("a.csv", BODY, "no header with a time column.*--header"),
        ("a.csv", "time,sensor,state\n2026-01-01,a,open\n", "no numeric column"),
        ("a.csv", "time,temp\nyesterday,1\n", "'yesterday' in column time is not a timestamp"),
        ("a.csv", PLAIN_CSV.replace("-3.25", "-3,25"), "line 3: more cells than the header"),
        ("a.csv", PLAIN_CSV.replace("hall", '"hall'), "line 3: unterminated quote"),
        ("a.csv", PLAIN_CSV.replace("hall", '"hall').replace("\n", "\r"), "line 3: unterminated quote"),
        ("a.csv", f"{PLAIN_CSV}time,sensor,temp,co2\n{BODY}", "second table"),
        ("a.csv", f"time,sensor,temp,temp\n{BODY}", "two columns named 'temp'"),
        ("a.csv", PLAIN_CSV + "2026-03-13 10:00:00,,1,2\n" * 20, "20 rows have values but an empty sensor"),
        ("a.csv", "Time,A,Time,B\n2026-01-01,1,2026-01-02,2\n", "side by side"),
        ("a.csv", "meter,date,00:00,06:00,12:00,18:00\na,2026-01-01,1,2,3,4\n", "one column per time of day"),
        ("a.csv", bytes(range(256)) * 9, "a.csv"),
        ("a.csv.gz", gzip.compress(PLAIN_CSV.encode())[:-12], "cannot read"),
        ("a.parquet", b"PAR1 and no more", "cannot read"),
        ("a.xlsx", build_truncated_workbook(), "cannot read"),
        ("a.jsonl", '{"time": 1700000000, "temp": 1}\n{"time": 17', "line"),
    ],
)
def test_read_rejects_malformed_file(write_file, name, content, message):
    with pytest.raises(UserError, match=message) as error_info:
        read(write_file(content, name))
    assert "\n" not in str(error_info.value)


def test_read_rejects_missing_file(tmp_path):
    with pytest.raises(UserError, match="file not found"):
        read(tmp_path / "none.csv")


def test_read_leaves_no_temporary_files(write_file, tmp_path, monkeypatch):
    (temp_directory := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temp_directory))
    read(write_file(gzip.compress(PLAIN_CSV.encode()))).close()
    with pytest.raises(UserError):
        read(write_file(gzip.compress(b"nothing here")))
    assert not list(temp_directory.iterdir())
