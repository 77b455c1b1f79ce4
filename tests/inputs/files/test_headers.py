"""Unit rows, headers of several rows, space-aligned columns, and files without a header."""

import pytest

from streamdiv import UserError, read

T0, T1 = "2026-03-14 13:30:00", "2026-03-14 14:00:00"

BUOY_TEXT = """\
#YY  MM DD hh mm WSPD  WVHT  ATMP  WTMP
#yr  mo dy hr mn m/s      m  degC  degC
2026 03 14 14 00  5.5    MM  10.5  12.0
2026 03 14 13 30  6.5   1.5    MM  12.5
"""

WRAPPED_TEXT = """\
                  Temp     Hi    Low   Out  Wind
  Date    Time     Out   Temp   Temp   Hum Speed    Bar
-------------------------------------------------------
 3/14/26  1:30p   10.5   11.0   10.0    60   3.5  1001.5
 3/14/26  2:00p   11.5   12.0   11.0   ---        1002.5
"""


def test_unit_row_with_time_fields_gives_units(write_file, read_rows):
    path = write_file(BUOY_TEXT)
    assert read_rows(path) == [
        (T0, "log", {"WSPD": 6.5, "WVHT": 1.5, "WTMP": 12.5}),
        (T1, "log", {"WSPD": 5.5, "ATMP": 10.5, "WTMP": 12}),
    ]
    assert read(path).units == {"WSPD": "m/s", "WVHT": "m", "ATMP": "degC", "WTMP": "degC"}


@pytest.mark.parametrize(
    ("header", "units"),
    [
        ("time,a,b\nUTC,degree_C,m s-1", {"a": "degree_C", "b": "m s-1"}),
        ("time,a,b\n[],[Bq],[cps]", {"a": "Bq", "b": "cps"}),
        (",a,b\ntime,°C,%", {"a": "°C", "b": "%"}),
        ("Logger 12,,\ntime,°C,%", {}),
        ("time,temp,temp\n,°C,°F", {"temp (°C)": "°C", "temp (°F)": "°F"}),
    ],
)
def test_unit_row_is_detected(write_file, header, units):
    assert read(write_file(f"{header}\n{T0},1.5,2.5\n"), shape="features").units == units


def test_wrapped_headings_are_joined(write_file, read_rows):
    assert read_rows(write_file(WRAPPED_TEXT)) == [
        (T0, "log", {"Temp Out": 10.5, "Hi Temp": 11, "Low Temp": 10, "Out Hum": 60, "Wind Speed": 3.5, "Bar": 1001.5}),
        (T1, "log", {"Temp Out": 11.5, "Hi Temp": 12, "Low Temp": 11, "Bar": 1002.5}),
    ]


def test_three_row_header_names_sensors_by_two_rows(write_file, read_rows):
    path = write_file(f"wing,A,A,B\nroom,r1,r2,r1\nquantity,temp,temp,temp\n{T0},1.5,2.5,3.5\n")
    assert read_rows(path) == [(T0, "A r1", {"temp": 1.5}), (T0, "A r2", {"temp": 2.5}), (T0, "B r1", {"temp": 3.5})]


def test_shape_overrides_two_row_header(write_file, read_rows):
    path = write_file(f",in,,out,\ntime,temp,rh,temp,rh\n{T0},1,2,3,4\n")
    assert read_rows(path, shape="features") == [(T0, "log", {"in temp": 1, "in rh": 2, "out temp": 3, "out rh": 4})]


def test_equal_port_names_of_two_loggers_are_not_merged(write_file, tmp_path, read_rows):
    for name, value in ("east", 1), ("west", 2):
        write_file(f",Port 1,Port 2\ntime,temp,temp\n{T0},{value},{value}\n", f"{name}.csv")
    assert read_rows(tmp_path) == [
        (T0, "east", {"Port 1 temp": 1, "Port 2 temp": 1}),
        (T0, "west", {"Port 1 temp": 2, "Port 2 temp": 2}),
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"timestamp temp rh\n{T0} 1.5 40\n{T1} 2.5\n",
        "Date Time temp rh\n3/14/2026 1:30 PM 1.5 40\n3/14/2026 2:00 PM 2.5\n",
        f"Date Time            rh (%)  temp (°C)\n{T0}      40        1.5\n{T1}                2.5\n",
        f"# date, time: local, then values\ntime,temp,rh\n{T0},1.5,40\n{T1},2.5,\n",
        f"# time temp rh\n{T0} 1.5 40\n{T1} 2.5\n",
        f"time                 room        temp rh\n{T0}  log         1.5  40\n{T1}  log         2.5\n",
        f"Name,Date,Operator,Site\nL1,2026-01-01,me,5\n\ntime,temp,rh\n{T0},1.5,40\n{T1},2.5,\n",
    ],
    ids=["unaligned short row", "meridiem", "empty cell", "comment", "comment sign", "left-aligned", "metadata table"],
)
def test_cells_are_assigned_to_their_columns(write_file, read_rows, text):
    assert read_rows(write_file(text)) == [(T0, "log", {"temp": 1.5, "rh": 40}), (T1, "log", {"temp": 2.5})]


def test_aligned_text_cell_may_contain_spaces(write_file, read_rows):
    path = write_file(f"time                 room        temp\n{T0}  living room 1.5\n{T1}  hall        2.5\n")
    assert read_rows(path) == [(T0, "living room", {"temp": 1.5}), (T1, "hall", {"temp": 2.5})]


@pytest.mark.parametrize("title", ["", "Logger 12; export\n"])
@pytest.mark.parametrize("delimiter", [";", " "])
def test_header_setting_names_columns(write_file, read_rows, title, delimiter):
    path = write_file(title + f"0;{T0};1.5;40\n1;{T1};2.5;41\n".replace(";", delimiter))
    assert read_rows(path, header="index,time,temp,rh") == [
        (T0, "log", {"temp": 1.5, "rh": 40}),
        (T1, "log", {"temp": 2.5, "rh": 41}),
    ]


def test_header_setting_does_not_rename_file_with_header(write_file, read_rows):
    assert read_rows(write_file(f"time,co2\n{T0},400\n"), header=["time", "temp"]) == [(T0, "log", {"co2": 400})]


def test_header_setting_of_wrong_length_is_rejected(write_file):
    with pytest.raises(UserError, match="each of the 2 names in --header"):
        read(write_file(f"{T0};1.5;40\n"), header="time,temp")


def test_configured_time_column_identifies_header(write_file, read_rows):
    assert read_rows(write_file("when,temp\n1773495000,1.5\n"), columns=["time=when"]) == [(T0, "log", {"temp": 1.5})]
