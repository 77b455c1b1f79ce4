"""The sensors table: which group, site and position each sensor has."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamdiv.core.readings import Readings, Sensor

DEFAULT_SITE = "default"


class Layout:
    """Sensor attributes that override those in the readings. `aliases` maps alternative ids to sensor names."""

    def __init__(self, sensors: Iterable[Sensor] = (), aliases: Mapping[str, str] | None = None) -> None:
        self.sensors = tuple(sensors)
        self.aliases = dict(aliases or {})
        self._by_name: dict[str, list[Sensor]] = {}
        for sensor in self.sensors:
            self._by_name.setdefault(sensor.name, []).append(sensor)
        self._site_of_group = {sensor.group: sensor.site for sensor in self.sensors if sensor.group and sensor.site}
        self._has_sites = any(sensor.site for sensor in self.sensors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.sensors, self.aliases) == (other.sensors, other.aliases)

    def find_sensor(self, sensor: Sensor) -> Sensor | None:
        """Return the table's row for `sensor`, or None. Site and group disambiguate rows with the same name."""
        rows = self._by_name.get(self.aliases.get(sensor.name, sensor.name), [])
        if sensor.site:
            rows = [row for row in rows if row.site in (None, sensor.site)]
        if len(rows) > 1:
            rows = [row for row in rows if row.group == sensor.group]
        return rows[-1] if rows else None

    def resolve_sensor(self, sensor: Sensor) -> Sensor:
        """Return `sensor` with the table's attributes applied. The group defaults to the sensor's name."""
        if table_row := self.find_sensor(sensor):
            sensor = Sensor._make(
                reported if override is None else override for override, reported in zip(table_row, sensor, strict=True)
            )
        group = sensor.group or sensor.name
        return sensor._replace(group=group, site=sensor.site or self._site_of_group.get(group, DEFAULT_SITE))

    def split_by_site(self, readings: Readings) -> dict[str, Readings]:
        """Partition `readings` by site, preserving their order."""
        if not self._has_sites and not any(sensor.site for sensor in readings.sensors):
            return {DEFAULT_SITE: readings} if len(readings) else {}
        sites, site_of_sensor = np.unique(
            [str(self.resolve_sensor(sensor).site) for sensor in readings.sensors], return_inverse=True
        )
        site_of_row = site_of_sensor[readings.sensor]
        return {str(sites[site]): readings[site_of_row == site] for site in np.unique(site_of_row)}
