from datetime import timedelta

import numpy as np

from streamdiv.core.times import DAY, to_micros
from streamdiv.simulation import Home, Scenario

HOME = Home(rooms=3, days=6, holidays=((3, 5),), loss=0)


def test_switches_alternate_and_rest_on_holidays():
    readings = HOME.generate_readings()
    for index in range(len(readings.sensors)):
        states = np.nansum(readings.values[readings.sensor == index], axis=1)
        np.testing.assert_array_equal(states, 1 - np.arange(len(states)) % 2)
    counts = np.bincount((readings.time - to_micros(Scenario().start)) // DAY)
    assert 20 * counts[4] < counts[[0, 1, 2, 5]].min()


def test_polled_readings_sample_the_same_states():
    changes, polled = HOME.generate_readings(), HOME.generate_readings(timedelta(minutes=5))
    for index in range(len(changes.sensors)):
        is_sensor = polled.sensor == index
        expected = np.searchsorted(changes.time[changes.sensor == index], polled.time[is_sensor]) % 2
        np.testing.assert_array_equal(np.nansum(polled.values[is_sensor], axis=1), expected)
