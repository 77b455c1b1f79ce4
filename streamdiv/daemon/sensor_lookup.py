"""Finding the sensors that an operator has named."""

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.text import format_truncated_list


def filter_sensors(sensors: list[Sensor], site: str | None, group: str | None, sensor: str | None) -> list[Sensor]:
    """Return the `sensors` that match all the given names. Raise `UserError` for a name that leaves none."""
    for label, field, name in (("site", "site", site), ("group", "group", group), ("sensor", "name", sensor)):
        if name is not None and not (sensors := [each for each in sensors if getattr(each, field) == name]):
            raise UserError(f"there is no {label} {name!r}")
    return sensors


def select_sensor(sensors: list[Sensor], site: str | None, group: str | None, sensor: str) -> Sensor:
    """Return the one sensor that matches the given names. Raise `UserError` if there is none, or several."""
    matches = filter_sensors(sensors, site, group, sensor)
    for field in ("site", "group"):
        if len(names := sorted({str(getattr(match, field)) for match in matches})) > 1:
            raise UserError(f"the sensor {sensor!r} is ambiguous; specify its {field}: {format_truncated_list(names)}")
    return matches[0]
