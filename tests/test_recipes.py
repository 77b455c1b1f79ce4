"""The configurations in docs/recipes.md."""

import re
from pathlib import Path

import pytest

from streamdiv import Sensor
from streamdiv.config import load_config

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^## (.*?)$.*?```toml\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
CONTEXT_AND_MONITORED_SERIES = {
    "A solar plant": (("weather-1", "irradiance"), ("inverter-1", "power")),
    "A building": (("t1", "heating_setpoint"), ("t1", "temperature")),
    "A machine": (("pump", "speed_setpoint"), ("pump", "vibration_x")),
    "A home": (("garden", "temperature"), ("freezer", "temperature")),
}


@pytest.mark.parametrize("title", list(RECIPES | CONTEXT_AND_MONITORED_SERIES))
def test_recipe_loads_and_assigns_roles(title, tmp_path):
    path = tmp_path / "streamdiv.toml"
    path.write_text(RECIPES[title], "utf-8")
    config = load_config(path)
    assert config.list_sources()
    series = CONTEXT_AND_MONITORED_SERIES[title]
    roles = [config.detection.get_series_settings(Sensor(name), feature).role for name, feature in series]
    assert roles == ["context", "monitored"]
