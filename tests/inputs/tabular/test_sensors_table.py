import openpyxl
import pytest

from streamdiv import Layout, Sensor, UserError
from streamdiv.inputs.tabular.sensors_table import check_layout, read_layout

PLAIN_CSV = "sensor,group,site,lat,lon,alias\nBüro,east,hq,52.125,-1.5,0x1|0x2\n007,east,hq,,,\n"
EXPECTED_LAYOUT = Layout(
    [Sensor("Büro", "east", "hq", lat=52.125, lon=-1.5), Sensor("007", "east", "hq")], {"0x1": "Büro", "0x2": "Büro"}
)


@pytest.fixture
def parse_layout(tmp_path):
    def write_and_read(content):
        (tmp_path / "sensors.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_layout(tmp_path / "sensors.csv")

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV,
        PLAIN_CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
        PLAIN_CSV.replace(",", "\t").encode("utf-16"),
        f"Our sensors\n\n{PLAIN_CSV},,,,,\n".encode("utf-8-sig"),
        PLAIN_CSV.replace("sensor,group,site,lat,lon", "Sensor ID, Group, SITE, Latitude (°), Longitude (°)"),
        PLAIN_CSV.replace("007", "'007"),
        PLAIN_CSV.replace("east", "east\0"),
        PLAIN_CSV.replace("52.125", "５２．１２５"),
        f"{PLAIN_CSV}Grand total,2,,52.125,-1.5,\n",
    ],
)
def test_read_layout_accepts_csv_dialects(parse_layout, content):
    assert parse_layout(content) == EXPECTED_LAYOUT


def test_read_layout_accepts_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["sensor", "group", "x", "y"], [413, "a", 1, 2.125]:
        workbook.active.append(row)
    workbook.save(tmp_path / "sensors.xlsx")
    assert read_layout(tmp_path / "sensors.xlsx").sensors == (Sensor("413", "a", x=1, y=2.125),)


@pytest.mark.parametrize(
    "cells", ['"1,210.5","2,400"', '"1.210,5",2.400', "1 210.5,2 400", "1'210.5,2400", '"1210,5",2400']
)
def test_read_layout_parses_thousands_separators(parse_layout, cells):
    assert parse_layout(f"sensor,x,y\na,{cells}\n").sensors == (Sensor("a", x=1210.5, y=2400),)


def test_read_layout_accepts_line_break_in_quoted_cell(parse_layout):
    assert parse_layout('sensor,group\na,"hall\nnorth"\n').sensors == (Sensor("a", "hall north"),)


def test_read_layout_keeps_sensor_named_total_with_group(parse_layout):
    assert parse_layout("sensor,group\ntotal,meters\n").sensors == (Sensor("total", "meters"),)


def test_read_layout_merges_groups_that_differ_in_case(parse_layout):
    assert {sensor.group for sensor in parse_layout("sensor,group\na,Hall\nb,hall\nc,Hall\n").sensors} == {"Hall"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,group\na,b\n", "no header with a `sensor` column"),
        ("sensor,room\na,b\n", "has room, but none of the columns group"),
        ("sensor,x\na,1\n", "both of the columns x and y"),
        ("sensor,x,y\na,1,\n", "row 2: specify both x and y"),
        ("sensor,x,y\na,1,5,2,5\n", "row 2: more cells"),
        ("sensor,lat,lon\na,151,-33\n", "row 2: lat is '151'"),
        ("sensor,site\na,one\na,two\n", "row 3: duplicate sensor 'a'"),
        ("sensor,alias\na,x\nb,x\n", "'x' is already assigned to sensor 'a'"),
        ('sensor,group\na,"b\nc,d\n', "row 2: unterminated quote"),
        ('sensor,group,note\na,b,"new\nc,d,\n', "row 2: unterminated quote"),
        ('sensor,x,y\na,"1,210",950\n', "1,210 may have a decimal or a thousands separator"),
    ],
)
def test_read_layout_rejects_invalid_table(parse_layout, content, message):
    with pytest.raises(UserError, match=message):
        parse_layout(content)


def test_check_layout_reports_unmatched_names():
    assert check_layout(EXPECTED_LAYOUT, [Sensor("0x1"), Sensor("007")]) == []
    assert check_layout(EXPECTED_LAYOUT, [Sensor("Büro"), Sensor("new")]) == [
        "not in the table: new",
        "no readings from 007",
    ]
    with pytest.raises(UserError, match=r"no name in the sensors table .* may have '007' for '7'"):
        check_layout(EXPECTED_LAYOUT, [Sensor("7")])
