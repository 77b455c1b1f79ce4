import numpy as np
import pytest

from streamdiv import Sensor
from streamdiv.detection.state.geometry import compute_enclosing_circle, compute_morton_order


def test_morton_order_keeps_clusters_together_and_unknown_positions_last():
    positions = np.array([[100, 100], [np.nan, 0], [0, 0], [101, 101], [1, 1]])
    assert compute_morton_order(positions).tolist() == [2, 4, 0, 3, 1]


def test_enclosing_circle_ignores_sensors_without_position():
    circle = compute_enclosing_circle([Sensor("a"), Sensor("b", x=0, y=0), Sensor("c", x=6, y=8)])
    assert (circle.x, circle.y, circle.radius) == (3, 4, 5)
    assert compute_enclosing_circle([Sensor("a")]) is None


def test_enclosing_circle_spans_antimeridian():
    circle = compute_enclosing_circle([Sensor("a", lat=60, lon=179.999), Sensor("b", lat=60, lon=-179.999)])
    assert (circle.lat, abs(circle.lon)) == (60, 180)
    assert circle.radius == pytest.approx(55.6, abs=0.1)  # a degree of longitude is 55.6 km there
