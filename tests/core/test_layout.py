from streamdiv import Layout, Readings, Sensor


def test_table_overrides_reported_attributes():
    layout = Layout([Sensor("t1", "hall", "north", x=1, y=2)], {"0x17": "t1"})
    assert layout.resolve_sensor(Sensor("0x17", "unsorted")) == Sensor("t1", "hall", "north", 1, 2)


def test_group_defaults_to_sensor_name():
    assert Layout().resolve_sensor(Sensor("t1")) == Sensor("t1", "t1", "default")


def test_ambiguous_name_is_resolved_by_group():
    layout = Layout([Sensor("t1", "hall", x=1, y=1), Sensor("t1", "yard", x=2, y=2)])
    assert [layout.resolve_sensor(Sensor("t1", group)).x for group in ("hall", "yard", "shed")] == [1, 2, None]


def test_row_does_not_match_sensor_of_another_site():
    assert Layout([Sensor("t1", "hall", "north")]).resolve_sensor(Sensor("t1", "hall", "south")).site == "south"


def test_split_by_site_preserves_order():
    readings = Readings.from_rows((time, name, {"level": 0.0}) for time, name in enumerate("abab"))
    batches = Layout([Sensor("a", site="north")]).split_by_site(readings)
    assert {site: batch.time.tolist() for site, batch in batches.items()} == {"default": [1, 3], "north": [0, 2]}
