"""Timestamp formats, date order, time zones and daylight saving transitions."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from streamdiv import UserError, read
from streamdiv.inputs.files.time_cells import read_times


@pytest.fixture
def parse_timestamps(write_file, read_rows):
    def write_and_read(*cells, header="time", **options):
        """Return the UTC time of each of `cells`, in the same order."""
        lines = "".join(f"{cell};{index}\n" for index, cell in enumerate(cells))
        rows = read_rows(write_file(f"{header};temp\n{lines}"), **options)
        return [time for time, _, values in sorted(rows, key=lambda row: row[2]["temp"])]

    return write_and_read


@pytest.mark.parametrize(
    "cell",
    [
        "2026-03-14T15:30:00Z",
        "2026-03-14T15:30Z",
        "2026-03-14T21:00:00.000+05:30",
        "2026-03-14T15:30:00.000000001Z",
        "2026-03-14 09:30:00 -0600",
        "2026-03-14 16:30:00 +0100 CET",
        "2026-03-14 16:30:00 CET",
        "2026-03-14 03:30 PM",
        "2026/3/14 15:30",
        "20260314T153000Z",
        "202603141530",
        "14.03.2026 15:30:00,000",
        "14/03/2026 15.30.00",
        "3/14/26 3:30:00 pm",
        "3/14/26 3:30p",
        "14/03/2026 3:30:00\u202fp.\u00a0m.",
        "3/14/2026 8:30 a.m. PDT",
        "20260314:1530",
        "14-Mar-2026 15:30",
        "March 14, 2026 3:30 PM",
        "Sat, 14 Mar 2026 15:30:00 GMT",
        "2026年3月14日 15:30",
        " 2026-03-14 15:30:00 ",
        "1773502200",
        "1773502200000",
        "1773502200000000000",
        "46095,6458333333",
    ],
)
def test_timestamp_format_is_inferred(parse_timestamps, cell):
    assert parse_timestamps(cell) == ["2026-03-14 15:30:00"]


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("Datum;Uhrzeit", "14.03.2026;15:30"),
        ("Date;Time", "14/03/2026;15.30.00"),
        ("Zeit;Datum", "15.30.00;14.03.2026"),
        ("Time;Date", "3:30 PM;3/14/2026"),
        ("Date;Time", "3/14/26;3:30 p"),
        ("Date;Time;Half", "3/14/26;3:30;PM"),
        ("datetime;tz", "2026-03-14 11:30;EDT"),
        ("time_utc;tz", "2026-03-14 15:30;EDT"),
        ("Date Local;Time Local;Date GMT;Time GMT", "2026-03-14;09:30;2026-03-14;15:30"),
        ("Year;DOY;Time", "2026;73;1530"),
        ("YYYYMMDD;HH;min", "20260314;15;30"),
        ("TIMESTAMP_START;TIMESTAMP_END", "202603141530;202603141600"),
        ("time_start;timestamp", "2026-03-14 15:00;2026-03-14 15:30"),
        ("date;time", "20260314;15:30"),
        ("date;time", "46095;0,645833333"),
        ("date;time", "2026-03-14;1530"),
        ("date;hour;minute", "2026-03-14;15;30"),
        ("year;month;day;time", "2026;3;14;15:30"),
        ("YY;MM;DD;hh;mm", "26;3;14;15;30"),
        ("Date Time, GMT-06:00", "2026-03-14 09:30"),
        ("Time (Europe/Berlin)", "2026-03-14 16:30"),
        ("time_local;time_utc", "2026-03-14 16:30;2026-03-14 15:30"),
        ("Gemessen", "2026-03-14 15:30"),
    ],
)
def test_time_columns_are_selected_and_joined(parse_timestamps, header, cell):
    assert parse_timestamps(cell, header=header) == ["2026-03-14 15:30:00"]


def test_split_timestamp_ignores_totals_row(write_file, read_rows):
    path = write_file(
        "year,month,day,hour,temp\n" + "".join(f"2026,3,14,{hour},1\n" for hour in range(24)) + "48624,72,336,276,24\n"
    )
    assert [row[0][11:] for row in read_rows(path)] == [f"{hour:02}:00:00" for hour in range(24)]


def test_hour_24_and_bare_date_are_midnight(parse_timestamps):
    assert parse_timestamps("2026-03-14 23:00", "2026-03-14 24:00", "2026-03-16") == [
        "2026-03-14 23:00:00",
        "2026-03-15 00:00:00",
        "2026-03-16 00:00:00",
    ]


def test_formats_are_detected_beyond_sample(parse_timestamps):
    early = [f"2026-03-01 10:{second // 60:02}:{second % 60:02}" for second in range(700)]
    assert parse_timestamps(*early, "2026-03-02T10:00:00+02:00", "13/03/2026 08:00")[-2:] == [
        "2026-03-02 08:00:00",
        "2026-03-13 08:00:00",
    ]


def test_ambiguous_date_order_requires_setting(parse_timestamps):
    with pytest.raises(UserError, match=r"--date-order dmy \(from 01 February 2026\) or mdy \(from 02 January"):
        parse_timestamps("01/02/2026", "01/03/2026")
    assert parse_timestamps("01/02/2026", date_order="mdy") == ["2026-01-02 00:00:00"]


def test_date_order_is_inferred_from_header(parse_timestamps):
    assert parse_timestamps("02/03/2026 10:00", header="Time (DD/MM/YYYY)") == ["2026-03-02 10:00:00"]


def test_date_order_is_inferred_from_last_row(parse_timestamps):
    early = [f"01/02/2026 10:{second // 60:02}:{second % 60:02}" for second in range(700)]
    assert parse_timestamps(*early, "01/13/2026 10:00:00")[0] == "2026-01-02 10:00:00"


def test_date_order_is_inferred_from_midnight_crossing(parse_timestamps):
    assert parse_timestamps("01/02/2026 23:50", "02/02/2026 00:00")[0] == "2026-02-01 23:50:00"
    assert parse_timestamps("26/03/14 23:50", "26/03/15 00:00")[0] == "2026-03-14 23:50:00"


def test_date_order_is_inferred_from_other_files(write_file, read_rows):
    days = [write_file(f"time,temp\n{day}/02/2026 10:00,1\n", f"room 2026-02-{day}.csv") for day in ("01", "13")]
    assert [row[:2] for row in read_rows(days)] == [("2026-02-01 10:00:00", "room"), ("2026-02-13 10:00:00", "room")]


def test_wrong_date_order_is_rejected(parse_timestamps):
    with pytest.raises(UserError, match="cannot be parsed with date order mdy"):
        parse_timestamps("12/01/2026", "13/01/2026", "14/01/2026", "12/02/2026", date_order="mdy")


def test_assumed_zone_is_reported(write_file, read_report):
    path = write_file("time,temp\n2026-07-01 12:00,1\n")
    assert "no zone, assumed UTC" in read_report(path)
    assert "2026-07-01 10:00:00 to" in read_report(path, timezone="Europe/Berlin")


def test_explicit_offset_overrides_timezone(parse_timestamps):
    assert parse_timestamps("2026-07-01 12:00Z", "2026-07-01 12:00", timezone="Asia/Tokyo") == [
        "2026-07-01 12:00:00",
        "2026-07-01 03:00:00",
    ]


def test_ambiguous_zone_abbreviation_requires_timezone(parse_timestamps):
    with pytest.raises(UserError, match=r"CST .* --timezone"):
        parse_timestamps("2026-01-01 12:00 CST")
    assert parse_timestamps("2026-01-01 12:00 CST", timezone="Asia/Shanghai") == ["2026-01-01 04:00:00"]


def make_times_across_fold(zone, start, minutes):
    times = [start.replace(tzinfo=UTC) + timedelta(minutes=step) for step in range(0, 600, minutes)]
    return [(f"{time.astimezone(ZoneInfo(zone)):%F %T}", f"{time:%F %T}") for time in times]


@pytest.mark.parametrize("minutes", [7, 15, 60])
@pytest.mark.parametrize("order", [list, reversed, sorted])
def test_fold_is_resolved_by_row_order(parse_timestamps, minutes, order):
    if order is sorted and minutes == 7:
        minutes = 30  # sorted rows are distinguishable only if both occurrences have the same local times
    local, utc = zip(*order(make_times_across_fold("Europe/Berlin", datetime(2025, 10, 25, 20), minutes)), strict=True)
    assert parse_timestamps(*local, timezone="Europe/Berlin") == list(utc)


def test_fold_is_resolved_per_sensor(write_file, read_rows):
    times = make_times_across_fold("America/New_York", datetime(2025, 11, 2, 1), 20)
    path = write_file("time,sensor,temp\n" + "".join(f"{local},{name},1\n" for name in "ab" for local, _ in times))
    assert [row[:2] for row in read_rows(path, timezone="America/New_York")] == [
        (utc, name) for _, utc in times for name in "ab"
    ]


def test_fold_with_shuffled_rows_is_rejected(parse_timestamps):
    local = [cell for cell, _ in make_times_across_fold("Europe/Berlin", datetime(2025, 10, 25, 20), 15)]
    with pytest.raises(UserError, match="occur twice in Europe/Berlin"):
        parse_timestamps(*local[::3], *local[1::3], *local[2::3], timezone="Europe/Berlin")


def test_only_times_inside_gap_are_rejected(parse_timestamps):
    assert parse_timestamps("2026-03-29 01:59", "2026-03-29 03:00", timezone="Europe/Berlin") == [
        "2026-03-29 00:59:00",
        "2026-03-29 01:00:00",
    ]
    with pytest.raises(UserError, match=r"2026-03-29 02:30:00 does not exist in Europe/Berlin.*Etc/GMT-1"):
        parse_timestamps("2026-03-29 02:30", timezone="Europe/Berlin")


def test_epoch_rounded_by_spreadsheet_is_rejected(parse_timestamps):
    with pytest.raises(UserError, match="rounded the timestamps"):
        parse_timestamps("1,7735E+12", "1,7735E+12")


def test_few_unparsable_timestamps_are_reported(write_file, read_report):
    path = write_file("time,temp\n2026-01-01,1\n2026-02-30,2\n2026-03-01,3\n")
    assert "1 row with no valid timestamp (such as '2026-02-30')" in read_report(path)


def test_unknown_zone_is_rejected(write_file):
    with pytest.raises(UserError, match="not a time zone"):
        read(write_file("time,temp\n2026-01-01,1\n"), timezone="Mars/Olympus")


def test_read_times_parses_cells_and_names_invalid_one():
    assert read_times(["1970-01-02 01:00", "1970-01-01T00:00:01Z"], "labels.csv", "Etc/GMT-1") == [86_400e6, 1e6]
    with pytest.raises(UserError, match=r"labels\.csv: 'soon' is not a timestamp"):
        read_times(["2026-01-01", "2026-01-02", "soon"], "labels.csv")
