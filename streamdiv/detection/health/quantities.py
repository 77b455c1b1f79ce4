"""What is known of common physical quantities, recognized by a feature's name or unit."""

import re
from math import inf
from typing import NamedTuple


class Quantity(NamedTuple):
    keywords: str = ""
    """Words of the name or the unit."""
    usual_range: tuple[float, float] = (inf, -inf)
    """The rest applies only if the site's typical value is in this range, which confirms the name and the unit."""
    physical_range: tuple[float, float] = (-inf, inf)
    """Exclusive."""
    accuracy: float = 0.0
    """Of a usual low-cost sensor. A smaller difference does not matter."""
    has_inertia: bool = False
    """It cannot jump and return within seconds, so such a jump is a sensor fault."""
    has_bursts: bool = False
    """It has real peaks of any height."""
    is_load: bool = False
    """It may be the consumption of an appliance, whose standby value is not zero."""


_QUANTITIES = (
    # Below -100 are the error codes of common probes, such as -127, in any temperature unit.
    Quantity("temperature temp tc tf °c °f degc degf", (-60, 400), (-100, inf), 0.3, has_inertia=True),
    Quantity("humidity hum rh", (5, 100), (0, 105), 2.0, has_inertia=True),
    Quantity("co2 eco2", (150, 5000), (0, inf), 50.0, has_bursts=True),
    Quantity("pm1 pm2 pm25 pm10", (1, 1000), (-20, inf), 5.0, has_bursts=True),
    Quantity("voc tvoc no2 nox so2 o3 co", (0, inf), has_bursts=True),
    Quantity("ph", (1, 13), (0, 14), 0.05, has_inertia=True),
    Quantity("power apower watt watts w kw current", is_load=True),
)
_WORD_PATTERN = re.compile(r"°?[a-z]+\d*")


def recognize_quantity(name: str, unit: str | None) -> Quantity:
    """Return the quantity that `name` or `unit` indicates, or one of which nothing is known."""
    text = f"{name} {re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name)} {unit or ''}".casefold()
    words = set(_WORD_PATTERN.findall(text))
    words |= {word.rstrip("0123456789") for word in words if len(word) > 3}  # temp1
    return next((quantity for quantity in _QUANTITIES if words & set(quantity.keywords.split())), Quantity())
