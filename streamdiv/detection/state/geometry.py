"""Sensor positions."""

from collections.abc import Sequence

import numpy as np

from streamdiv.core.alerts import Location
from streamdiv.core.readings import Sensor
from streamdiv.detection.state.tables import Indices, Table

_METERS_PER_DEGREE = 111_195.0
_MORTON_BITS = 16  # per axis


def get_coordinates(sensors: Sequence[Sensor]) -> Table:
    """Return the x, y, latitude and longitude of each sensor, NaN where unknown."""
    return np.array([(s.x, s.y, s.lat, s.lon) for s in sensors], float).reshape(-1, 4)


def project_positions(sensors: Sequence[Sensor]) -> Table:
    """Return planar positions, NaN where unknown. Latitude and longitude are projected to meters."""
    return project_coordinates(get_coordinates(sensors))


def project_coordinates(coordinates: Table) -> Table:
    """Return the planar positions of the result of `get_coordinates`."""
    x, y, lat, lon = coordinates.T
    is_geographic = np.isfinite(lat + lon)
    if is_geographic.any() and not np.isfinite(x + y).any():
        east = (lon - lon[is_geographic][0] + 180) % 360 - 180
        x, y = east * np.cos(np.radians(np.median(lat[is_geographic]))) * _METERS_PER_DEGREE, lat * _METERS_PER_DEGREE
    return np.column_stack([x, y])


def compute_morton_order(positions: Table) -> Indices:
    """Return the order of `positions` along a Z-order curve, which keeps most neighbors close. NaN sorts last."""
    is_known = np.isfinite(positions).all(axis=1)
    codes = np.full(len(positions), 4**_MORTON_BITS)
    if is_known.any():
        shifted = positions[is_known] - positions[is_known].min(axis=0)
        x, y = (shifted / (shifted.max() or 1) * (2**_MORTON_BITS - 1)).astype(np.int64).T
        codes[is_known] = sum((x >> bit & 1) << 2 * bit | (y >> bit & 1) << 2 * bit + 1 for bit in range(_MORTON_BITS))
    return np.argsort(codes, kind="stable")


def compute_enclosing_circle(sensors: Sequence[Sensor]) -> Location | None:
    """Return a circle around the `sensors` that have a position, or None if none has."""
    positions = project_positions(sensors)
    is_known = np.isfinite(positions).all(axis=1)
    if not is_known.any():
        return None
    center = positions[is_known].mean(axis=0)
    radius = round(float(np.hypot(*(positions[is_known] - center).T).max()), 3)
    located = [sensors[index] for index in np.flatnonzero(is_known).tolist()]
    if located[0].x is not None and located[0].y is not None:
        return Location(x=round(center[0], 3), y=round(center[1], 3), radius=radius)
    lats, lons = np.array([(sensor.lat, sensor.lon) for sensor in located]).T
    lat, lon = round(lats.mean(), 6), round(np.angle(np.exp(1j * np.radians(lons)).sum(), deg=True), 6)
    return Location(x=lon, y=lat, radius=radius, lat=lat, lon=lon)
