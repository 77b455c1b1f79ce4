"""Small test networks, and a runner that collects the output of a detector. The default window is one hour."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamdiv import Detector, Readings, Sensor
from streamdiv.core.times import HOUR, SECOND, to_micros
from streamdiv.simulation import Scenario, Simulation

START = to_micros(Scenario().start)
MINUTE = 60 * SECOND


def simulate_network(**scenario):
    """Return the readings of a scenario; by default, nine groups of three sensors that report every 75 s."""
    defaults = {"groups": 9, "sensors_per_group": 3, "period": "75s", "length": "36h"}
    return Simulation(Scenario(**defaults | scenario)).readings()


def create_hours(length, period=75):
    """Return a column of times in hours since START, `period` seconds apart."""
    return np.arange(0, length * 3600, period)[:, None] / 3600


def draw_noise(times, sensor_count, seed=0):
    return np.random.default_rng(seed).normal(size=(len(times), sensor_count))


def build_readings(times, per_group=1, **features):
    """Convert (time, sensor) arrays to readings. The sensors are s00, s01... in groups g0, g1..."""
    values = np.stack(list(features.values()), axis=-1).astype(float)
    count = values.shape[1]
    sensors = tuple(Sensor(f"s{i:02}", f"g{i // per_group}") for i in range(count))
    time = np.repeat(START + np.round(times[:, 0] * HOUR).astype(np.int64), count)
    index = np.tile(np.arange(count, dtype=np.int32), len(times))
    readings = Readings(time, index, values.reshape(-1, len(features)), sensors, tuple(features))
    return readings[~np.isnan(readings.values).all(axis=1)]


def get_hours(readings):
    return (readings.time - START) / HOUR


def mask_groups(readings, *groups):
    return np.array([sensor.group in groups for sensor in readings.sensors])[readings.sensor]


def replace_values(readings, values):
    return replace(readings, values=values)


def to_hours(time):
    return (to_micros(time) - START) / HOUR


@dataclass
class DetectorRun:
    detector: Detector
    ticks: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    evidence: dict = field(default_factory=dict)

    @property
    def anomalies(self):
        return [alert for alert in self.alerts if alert.kind == "anomaly"]

    @property
    def silences(self):
        return [alert for alert in self.alerts if alert.kind == "silence"]

    @property
    def opened(self):
        return [alert for alert in self.anomalies if alert.status == "firing"]

    @property
    def alerted_groups(self):
        return {group for alert in self.anomalies for group in alert.groups}

    @property
    def full_output(self):
        return [(tick.time, tick.groups, tick.scores.tobytes()) for tick in self.ticks], self.alerts

    def get_scores(self, group=None, since=0, until=np.inf):
        """Return the scores of `group`, or of all groups, between the hours `since` and `until`."""
        ticks = [tick for tick in self.ticks if since < (tick.time - START) / HOUR <= until]
        pairs = (pair for tick in ticks for pair in zip(tick.groups, tick.scores, strict=True))
        return np.array([score for name, score in pairs if group in (None, name)])

    def add_output(self, output):
        self.ticks += output.ticks
        self.alerts += output.alerts
        self.evidence |= output.evidence
        return self

    def add_readings(self, readings):
        return self.add_output(self.detector.update(readings))


def run_detector(*batches, finish=True, **settings):
    run = DetectorRun(Detector(**{"window": "1h"} | settings))
    for batch in batches:
        run.add_readings(batch)
    return run.add_output(run.detector.finish()) if finish else run
