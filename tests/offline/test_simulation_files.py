import numpy as np
import pytest

from streamdiv import read
from streamdiv.core.errors import UserError
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.offline.evaluation.evaluate import resolve_sensors
from streamdiv.offline.evaluation.events import convert_to_events
from streamdiv.offline.evaluation.label_table import read_label_table
from streamdiv.offline.simulation_files import write_simulation
from streamdiv.simulation import Fault, Scenario, Simulation

FAULTS = [
    Fault(kind="plume", groups=[3, 1], start="10m", length="50m"),
    Fault(kind="dropout", groups=[2], sensors=[1], feature="feature2", start="1h", length="10m"),
]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("a.parquet", {"jitter": 1}), ("it's [b].CSV", {"jitter": 1, "site": "north"}), ("c.csv", {"origin": (60, 10)})],
)
def test_written_files_round_trip(tmp_path, name, overrides):
    simulation = Simulation(Scenario(groups=3, features=2, length="2h", loss=0.1, faults=FAULTS, **overrides))
    files = write_simulation(simulation, tmp_path / "new" / name)
    assert sorted((tmp_path / "new").iterdir()) == sorted(files)

    layout, expected = read_layout(files.sensors), simulation.readings()
    with read(files.readings) as recording:
        actual = recording.load()
    assert layout == simulation.layout
    assert [sensor[:3] for sensor in actual.sensors] == [sensor[:3] for sensor in expected.sensors]
    assert actual.features == expected.features
    for column in "time", "sensor", "values":
        np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))
    assert read_label_table(files.truth, resolve_sensors(actual.sensors, layout)) == list(
        convert_to_events(simulation.truth)
    )


def test_interrupted_write_preserves_existing_files(tmp_path):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    files = write_simulation(Simulation(Scenario(length="1h")), tmp_path / "a.csv")
    original_contents = {file: file.read_bytes() for file in files}
    with pytest.raises(KeyboardInterrupt):
        write_simulation(Simulation(Scenario(groups=2)), files.readings, raise_interrupt)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == original_contents


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", r"\.parquet or \.csv"), ("file/a.csv", "cannot write")])
def test_invalid_path_raises_user_error(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=message):
        write_simulation(Simulation(Scenario(length="1h")), tmp_path / name)
