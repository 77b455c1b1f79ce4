from typing import get_args

import pytest

from streamdiv.core.errors import UserError
from streamdiv.simulation import Simulation, list_bundled_scenarios, load_scenario
from streamdiv.simulation.faults import FaultKind

FAULT_TOML = '[[faults]]\nstart = "1h"\nlength = "1h"\n'


@pytest.mark.parametrize("name", list_bundled_scenarios())
def test_bundled_scenario_has_faults_that_change_its_readings(name):
    faulty = Simulation(load_scenario(name))
    readings = Simulation(load_scenario(name, faults=[])).readings(), faulty.readings()
    assert faulty.truth
    for fault in faulty.truth:
        before, after = (batch.values[(batch.time >= fault.start) & (batch.time < fault.end)] for batch in readings)
        assert before.tobytes() != after.tobytes()
        assert fault.end < faulty.end


def test_bundled_scenarios_cover_every_fault_kind():
    assert {"building", "solar", "air-quality", "factory"} <= set(list_bundled_scenarios())
    kinds = {fault.kind for name in list_bundled_scenarios() for fault in load_scenario(name).faults}
    assert kinds == set(get_args(FaultKind))


def test_file_with_bom_and_crlf_loads(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('groups = 3\r\n[features.t]\r\nunit = "°C"\r\n'.encode("utf-8-sig"))
    scenario = load_scenario(path, seed=4, length=None)
    assert (scenario.groups, scenario.features["t"].unit, scenario.seed) == (3, "°C", 4)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("grups = 3", "grups"),
        ("groups = ", "cannot read"),
        ('period = "0s"', "period"),
        ("period = 60", "not a duration"),
        ("groups = 100_000_000", "at most 10,000,000"),
        ('group_name = "a/b"', "group_name"),
        ("[features.Time]", "cannot be named 'time'"),
        ("[features.t]\nlowest = 2\nhighest = 1", r"features.t: lowest \(2\) must be less than highest \(1\)"),
        (FAULT_TOML + 'kind = "melt"\ngroups = [1]', "faults.1.kind"),
        (FAULT_TOML + 'kind = "offset"\ngroups = [10]', "group 10, but there are 9"),
        (FAULT_TOML + 'kind = "offset"\ngroups = [1]\nsensors = [5]', "sensor 5, but a group has 4"),
        (FAULT_TOML + 'kind = "offset"\ngroups = [1]\nfeature = "co2"', "'co2', which is not one of temperature"),
        (FAULT_TOML + 'kind = "stuck"\ngroups = [1]\nsize = 2', "has no size"),
        (FAULT_TOML + 'kind = "override"', "requires `values`"),
        (FAULT_TOML + 'kind = "stuck"\nvalues = [0]', "has no `values`"),
        (FAULT_TOML + 'kind = "stuck"\nprobability = 0', "faults.1.probability"),
        (FAULT_TOML + 'kind = "stuck"\ncount = 2', "require `every`"),
        (FAULT_TOML + 'kind = "stuck"\nevery = "1h"', r"every \(1h\) must be greater than length \(1h\)"),
        ("features = 2\ncorrelation = 0.5\n" + FAULT_TOML + 'kind = "relation"\nfeature = "*"', "requires one feature"),
        (FAULT_TOML + 'kind = "relation"\ngroups = [1]', "requires at least two features and a correlation above 0"),
        ('length = "1h"\n' + FAULT_TOML + 'kind = "offset"\ngroups = [1]', "after the scenario's end"),
    ],
)
def test_invalid_scenario_error_names_the_cause(tmp_path, text, expected_message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(UserError, match=expected_message):
        load_scenario(path)


def test_unknown_scenario_error_lists_bundled_scenarios():
    with pytest.raises(UserError, match="air-quality, building"):
        load_scenario("bulding")
