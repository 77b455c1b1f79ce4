"""Inference of the sensor and the feature of each value."""

import random

import pytest

from streamdiv import Sensor, UserError, read

T0, T1 = "2026-03-14 10:00:00", "2026-03-14 10:01:00"


def make_timestamps(count, start=0):
    return [f"2026-03-14 {minute // 60:02}:{minute % 60:02}:00" for minute in range(start, start + count)]


def read_names(files, **options):
    with read(files, **options) as recording:
        return [sensor.name for sensor in recording.sensors], list(recording.features)


@pytest.mark.parametrize(
    ("columns", "sensors", "features"),
    [
        ("inv_01,inv_02", ["inv_01", "inv_02"], ["value"]),
        ("413,415", ["413", "415"], ["value"]),
        ("Attic (°C),Cellar (°C)", ["Attic", "Cellar"], ["value"]),
        ("sensor.attic_temperature,sensor.cellar_temperature", ["sensor.attic", "sensor.cellar"], ["temperature"]),
        ("temperature,humidity", ["log"], ["humidity", "temperature"]),
        ("pm1,pm10", ["log"], ["pm1", "pm10"]),
        ("temp_min,temp_max", ["log"], ["temp_max", "temp_min"]),
        ("x,y", ["log"], ["x", "y"]),
    ],
)
def test_headings_determine_layout_without_sensor_column(write_file, columns, sensors, features):
    assert read_names(write_file(f"time,{columns}\n{T0},1.5,2.5\n{T1},3.5,4.5\n")) == (sensors, features)


def test_ambiguous_layout_requires_shape_or_sensors_table(write_file):
    path = write_file(f"time,north,south\n{T0},1,2\n")
    with pytest.raises(UserError, match="--shape sensors or --shape features"):
        read(path)
    assert read_names(path, shape="sensors") == (["north", "south"], ["value"])
    assert read_names(path, shape="features") == (["log"], ["north", "south"])
    assert read_names(path, sensors=write_file("sensor,group\nnorth,a\nsouth,a\n", "sensors.csv"))[0] == [
        "north",
        "south",
    ]


def test_empty_columns_determine_layout(write_file):
    assert read_names(write_file(f"time,inv1,inv2\n{T0},,2\n")) == (["inv2"], ["value"])


def make_logger_csv(start=0):
    return "time,ch1,ch2,temp\n" + "".join(f"{time},1,2,3\n" for time in make_timestamps(5, start))


@pytest.mark.parametrize(
    ("files", "sensors"),
    [
        ({"room-1.csv": 0, "room-2.csv": 0}, ["room-1", "room-2"]),
        ({"part-1.csv": 0, "part-2.csv": 5}, ["part"]),
        ({"export.csv": 0, "export (1).csv": 4}, ["export"]),
        ({"a_2026-03-14.csv": 0, "a_2026-03-15.csv": 5, "b_2026-03-14.csv": 0}, ["a", "b"]),
        ({"a/20260314.csv": 0, "a/20260315.csv": 5, "b/20260314.csv": 0}, ["a", "b"]),
        ({"a/2026/03/14.csv": 0, "b/2026/03/14.csv": 0}, ["a", "b"]),
        ({"a/data.csv": 0, "b/data.csv": 0}, ["a", "b"]),
    ],
)
def test_sensor_names_are_derived_from_paths(write_file, tmp_path, files, sensors):
    for name, start in files.items():
        write_file(make_logger_csv(start), name)
    assert read_names(tmp_path)[0] == sensors


def test_directory_skips_files_without_readings(write_file, tmp_path, read_report):
    write_file(make_logger_csv())
    write_file("sensor,group\nlog,a\n", "sensors.csv")
    write_file("", "failed.csv")
    write_file("", "results/report.html")
    write_file(make_logger_csv(), "results/incidents.csv")
    write_file(make_logger_csv(), ".hidden.csv")
    assert read_names(tmp_path)[0] == ["log"]
    assert "failed.csv is empty" in read_report(tmp_path)


def test_features_from_separate_files_are_merged(write_file, read_rows):
    files = [
        write_file(f"time,sensor,{name}\n{T0},a,{value}\n", f"{name}.csv") for name, value in (("co2", 400), ("rh", 50))
    ]
    assert read_rows(files) == [(T0, "a", {"co2": 400, "rh": 50})]


def test_serial_number_in_heading_names_sensor(write_file, read_rows):
    def write_hobo_file(serial, unit):
        heading = f"Temp, {unit} (LGR S/N: {serial}, SEN S/N: {serial})"
        header = f'"#","Date Time, GMT+01:00","{heading}","Stopped (LGR S/N: {serial})"'
        return write_file(
            f'"Plot Title: x"\n{header}\n1,03/14/26 11:00:00 AM,20.5,\n2,03/14/26 11:00:07 AM,,Logged\n',
            f"{serial}.csv",
        )

    assert read_rows([write_hobo_file(2000001, "°C"), write_hobo_file(2000002, "°C")]) == [
        (T0, "2000001", {"Temp": 20.5}),
        (T0, "2000002", {"Temp": 20.5}),
    ]
    assert read_names([write_hobo_file(2000001, "°C"), write_hobo_file(2000002, "°F")])[1] == ["Temp (°C)", "Temp (°F)"]


def test_probes_on_one_logger_are_separate_sensors(write_file):
    headings = [f'"Temp, °C (LGR S/N: 2000001, SEN S/N: {probe})"' for probe in (3000001, 3000002)]
    path = write_file(f"Date Time,{','.join(headings)}\n{T0},1,2\n")
    assert read_names(path) == (["2000001-3000001", "2000001-3000002"], ["Temp"])


def test_serial_number_in_first_row_applies_to_all_rows(write_file, read_rows):
    lines = [f"{index},{time},4.5{',0123' * (index == 1)}\n" for index, time in enumerate(make_timestamps(20), 1)]
    rows = read_rows(write_file("Fridge,Time,Celsius(°C),Serial Number\n" + "".join(lines)))
    assert [row[1:] for row in rows] == [("0123", {"Celsius": 4.5})] * 20


def test_numeric_column_with_time_like_name_is_feature(write_file):
    assert read_names(write_file(f"time,sensor,data,ts,hour\n{T0},a,3,20.5,10\n"))[1] == ["data", "ts"]


def test_toa5_header_gives_station_and_units(write_file, read_rows):
    path = write_file(
        '"TOA5","mast","CR300","77","Std.10","CPU:a.CR300","1","Minute"\n"TIMESTAMP","RECORD","T1","T2"\n'
        f'"TS","RN","Deg C","Deg C"\n"","","Avg","Avg"\n"{T0}",0,1.5,"NAN"\n"{T1}",1,2.5,3\n',
        "CR300_Minute.dat",
    )
    assert read_rows(path) == [(T0, "mast", {"T1": 1.5}), (T1, "mast", {"T1": 2.5, "T2": 3})]
    assert read(path).units == {"T1": "Deg C", "T2": "Deg C"}


def test_influxdb_tables_are_merged(write_file, read_rows):
    annotations, range_start = "#group,false,false\n#datatype,string,long\n#default,_result,\n", "2026-01-01T00:00:00Z"
    path = write_file(
        f"{annotations},result,table,_start,_time,_value,_field,_measurement,device\n"
        f",,0,{range_start},2026-03-14T10:00:00Z,21.5,temp,air,a\n\n"
        f"{annotations},result,table,_start,_time,_value,_field,_measurement,floor,device\n"
        f",,1,{range_start},2026-03-14T10:00:00Z,400,co2,air,first,a\n"
    )
    assert read_rows(path) == [(T0, "a", {"co2": 400, "temp": 21.5})]


def test_home_assistant_entity_id_names_feature(write_file, read_rows):
    states = [
        ("attic_temperature", "21.5"),
        ("attic_humidity", "40"),
        ("attic_humidity", "unavailable"),
        ("mode", "eco"),
    ]
    path = write_file(
        "entity_id,state,last_changed\n"
        + "".join(f"sensor.{entity},{state},2026-03-14T10:00:00.000Z\n" for entity, state in states)
    )
    assert read_rows(path) == [
        (T0, "sensor.attic_humidity", {"humidity": 40}),
        (T0, "sensor.attic_temperature", {"temperature": 21.5}),
    ]


def test_group_site_and_position_columns_are_used(write_file):
    path = write_file(f"time,sensor,group,site,x,y,temp\n{T0},1,A,s,0,1.5,2\n{T1},1,a,s,0,1.5,2\n{T0},1,b,s,3,4,2\n")
    assert read(path).sensors == (Sensor("1", "a", "s", 0, 1.5), Sensor("1", "b", "s", 3, 4))


def test_case_variants_merge_unless_concurrent(write_file):
    def write_table(cells):
        return write_file(
            "time,sensor,temp\n"
            + "".join(f"{time},{cell},1\n" for time, cell in zip(make_timestamps(40), cells, strict=True))
        )

    assert read_names(write_table(["Hall"] * 30 + ["HALL"] * 10))[0] == ["Hall"]
    assert read_names(write_table(["aB", "Ab"] * 20))[0] == ["Ab", "aB"]


def test_metadata_columns_are_excluded_and_reported(write_file, read_report):
    path = write_file(
        "No,time,plant_id,sensor,NO,status,label\n"
        + "".join(f"{index},{time},7,a,3,ok,0\n" for index, time in enumerate(make_timestamps(9)))
    )
    assert read_names(path)[1] == ["NO"]
    assert all(
        fragment in read_report(path)
        for fragment in ("No (row numbers)", "plant_id (ids)", "status (text)", "label (labels)")
    )
    assert read_names(path, columns=["keep=label"])[1] == ["label", "NO"]


def test_sensor_column_with_unknown_name_is_detected(write_file):
    rows = [f"{time},{room},20.5\n" for room in ("Küche", "Bad") for time in make_timestamps(30)]
    assert read_names(write_file("Zeit,Raum,Temperatur\n" + "".join(rows))) == (["Bad", "Küche"], ["Temperatur"])


@pytest.mark.parametrize(
    "rows",
    [
        [f"{time},{room},20.5\n" for time in make_timestamps(30) for room in (1, 2)],
        [f"{time},{'ab'[index % 2]},20.5\n" for index, time in enumerate(make_timestamps(60))],
    ],
    ids=["numbered", "interleaved"],
)
def test_uncertain_sensor_column_requires_setting(write_file, rows):
    path = write_file("Zeit,Raum,Temperatur\n" + "".join(rows))
    with pytest.raises(UserError, match="--column 'sensor=Raum'"):
        read(path)
    assert len(read_names(path, columns={"raum": "sensor"})[0]) == 2


def test_feature_column_with_unknown_name_is_detected(write_file):
    rows = [f"{time},a,{feature},20.5\n" for feature in ("Feuchte", "Druck") for time in make_timestamps(30)]
    assert read_names(write_file("Zeit,Sensor,Größe,Wert\n" + "".join(rows))) == (["a"], ["Druck", "Feuchte"])


def test_sensor_column_is_detected_when_timestamps_repeat(write_file):
    rows = [f"{time},{pump},{index}.5\n" for time in make_timestamps(9) for pump in "abc" for index in range(4)]
    assert read_names(write_file("Time,Pumpe,Value\n" + "".join(rows))) == (["a", "b", "c"], ["Value"])


def test_changing_text_at_constant_interval_is_not_sensor(write_file):
    directions = random.Random(0).choices(["N", "E", "S", "W"], k=100)
    rows = [f"{time},{direction},1.5\n" for time, direction in zip(make_timestamps(100), directions, strict=True)]
    assert read_names(write_file("time,dir,speed\n" + "".join(rows))) == (["log"], ["speed"])


def test_further_timestamps_are_excluded_unless_kept(write_file):
    path = write_file(
        "id_station,time,inserted,uploaded,meter_reading\n"
        f"7,{T0},20260314100712,1773482407000,1500000000\n7,{T1},20260314100901,1773482469000,1500000060\n"
    )
    assert read_names(path) == (["7"], ["meter_reading"])
    assert read_names(path, columns=["keep=uploaded"])[1] == ["meter_reading", "uploaded"]


@pytest.mark.parametrize(
    ("header", "row", "options", "sensors", "features"),
    [
        ("county,plot,temp", "3,1,2.5", {"columns": ["sensor=county", "sensor=plot"]}, ["3/1"], ["temp"]),
        ("location,ch1,ch2", "roof,1.5,2.5", {"shape": "sensors"}, ["roof/ch1", "roof/ch2"], ["value"]),
        ("sensor,metric,value,rssi", "a,t,1.5,-7", {"columns": ["keep=rssi"]}, ["a"], ["t", "t rssi"]),
        ("T S/N 1,T S/N 2", "1.5,2.5", {"shape": "features"}, ["log"], ["T S/N 1", "T S/N 2"]),
    ],
)
def test_settings_override_inference(write_file, header, row, options, sensors, features):
    assert read_names(write_file(f"time,{header}\n{T0},{row}\n"), **options) == (sensors, features)


def test_ignored_column_is_not_selected_as_time(write_file, read_rows):
    path = write_file(f"time,created,temp\n{T1},{T0},1.5\n")
    assert read_rows(path, columns=["ignore=time"]) == [(T0, "log", {"temp": 1.5})]


def test_configured_marker_is_not_taken_for_sensor_name(write_file):
    rows = [f"{time},1.5,{['xx', 'yy', '4'][index % 3]}\n" for index, time in enumerate(make_timestamps(60))]
    path = write_file("time,temp,visibility\n" + "".join(rows))
    assert read_names(path, missing=["xx", "yy"]) == (["log"], ["temp", "visibility"])


def test_directory_skips_and_lists_documentation_and_metadata(write_file, tmp_path, read_report):
    write_file(make_logger_csv())
    other_files = {
        "README.txt": f"Example:\ntime,sensor,temp\n{T0},example,1\n{T1},example,2\n",
        "LICENSE": "Any use is permitted.",
        "notes.txt": "Each row has the time and a value.\nInstalled on 2026-03-01 at the gate.\n",
        "stations.csv": "station,date,height\nlog,2019-01-01,12\n",
    }
    for name, content in other_files.items():
        write_file(content, name)
    assert read_names(tmp_path)[0] == ["log"]
    report = read_report(tmp_path)
    assert [name for name in other_files if name not in report] == []


def test_directory_rejects_readings_with_unknown_time_format(write_file, tmp_path):
    write_file(make_logger_csv())
    write_file("time,temp\n14 mars 2026 10h,1.5\n", "other.csv")
    with pytest.raises(UserError, match="is not a timestamp"):
        read(tmp_path)


def test_unicode_forms_of_name_are_one_sensor_and_one_feature(write_file, read_rows):
    wide_lab, wide_co2 = ("".join(chr(ord(letter) + 0xFEE0) for letter in name) for name in ("lab", "co2"))
    path = write_file(f"time,sensor,metric,value\n{T0},lab,co2,1\n{T1},{wide_lab},{wide_co2},2\n2026-03-15,lab,co2,3\n")
    sensors, features = read_names(path)
    assert (sensors, len(features)) == (["lab"], 1)


def test_sensor_order_is_independent_of_case(write_file):
    assert read_names(write_file(f"time,sensor,temp\n{T0},B,1\n{T0},a,1\n"))[0] == ["a", "B"]


def test_sensors_table_determines_spelling_and_summary_row_is_reported(write_file, read_report):
    path = write_file(f"time,sensor,temp\n{T0},HALL,1\n")
    table_path = write_file("sensor,group,count\nHall,a,1\nTotal,,1\n", "sensors.csv")
    assert read_names(path, sensors=table_path)[0] == ["Hall"]
    assert "Total (summary row" in read_report(path, sensors=table_path)


def test_unknown_configured_column_is_rejected(write_file):
    with pytest.raises(UserError, match="no column 'room'; the columns are time, temp"):
        read(write_file(f"time,temp\n{T0},1\n"), columns={"room": "sensor"})


def test_spellings_of_one_unit_give_one_feature(write_file):
    paths = [write_file(f"time,temp [{unit}]\n2024-01-01 00:00,1.5\n", f"{unit}.csv") for unit in ("Cel", "degC")]
    assert read(paths).features == ("temp",)
