import pytest

from streamdiv.core.units import is_unit, make_unit_key


@pytest.mark.parametrize("text", ["°C", "Cel", "deg_C", "degT", "m s-1", "W m-2", "sec", "kts", "percent", "NTU"])
def test_unit_is_recognized(text):
    assert is_unit(text)


@pytest.mark.parametrize("text", ["cellar", "hall", "3", "unit-7", ""])
def test_name_is_not_a_unit(text):
    assert not is_unit(text)


@pytest.mark.parametrize(
    "spellings", [("°C", "Cel", "deg_C", "deg. C", "Celsius"), ("%", "%RH", "percent"), ("µg/m³", "ug/m^3")]
)
def test_spellings_of_one_unit_share_a_key(spellings):
    assert len(set(map(make_unit_key, spellings))) == 1


def test_different_units_have_different_keys():
    units = "°C", "°F", "K", "mW", "MW", "kW"
    assert len(set(map(make_unit_key, units))) == len(units)
