"""Data for the tests: a network with HTML markup in every name, a building with several faults, and random rows."""

from dataclasses import replace
from functools import cache

import numpy as np

from streamdiv.core.times import SECOND
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.annotation_spool import ROW_TYPE
from streamdiv.offline.scan import scan
from streamdiv.simulation import Fault, Scenario, Simulation, load_scenario

MARKUP = '<b>&amp;"%{x}'
SITE = "</script><i>north"
FEATURE = "<i>heat"
UNIT = "<sup>C"
FAULTY_GROUP = f"{MARKUP}2"


@cache
def simulate_markup_readings(site=None):
    fault = Fault(kind="offset", groups=[2], start="270m", length="30m", size=12)
    readings = Simulation(Scenario(groups=6, sensors_per_group=3, period="1m", length="5h", faults=[fault])).readings()
    sensors = tuple(
        sensor._replace(name=f"<img src=x onerror=alert({number})>", group=MARKUP + sensor.group[-1], site=site)
        for number, sensor in enumerate(readings.sensors)
    )
    return replace(readings, sensors=sensors, features=(FEATURE,))


@cache
def scan_markup_readings():
    settings = DetectionSettings(window="12m", timezone="Asia/Kolkata", features={FEATURE: {"unit": UNIT}})
    return scan([simulate_markup_readings(SITE)], settings, annotate=True)


@cache
def scan_building():
    """Scan the demo's building. Room 12 has a fault in both features, and the silences of rooms 9 and 10 overlap."""
    faults = [
        Fault(kind="offset", groups=[5, 6, 7], feature="temperature", start="6h40m", length="2h", size=15),
        Fault(kind="offset", groups=[12], feature="*", start="9h35m", length="2h", size=15),
        Fault(kind="plume", groups=[1, 2, 3, 4], feature="humidity", start="12h30m", length="3h", size=15),
        Fault(kind="dropout", groups=[9], start="16h25m", length="90m"),
        Fault(kind="dropout", groups=[10], start="16h25m", length="40m"),
    ]
    simulation = Simulation(load_scenario("demo").model_copy(update={"faults": faults}))
    result = scan(simulation, DetectionSettings(window="30m"), annotate=True)
    return replace(result, input_name="office.csv", input_summary=[("Span", "in UTC")])


def find_incident(group):
    """Return the building's only incident that names `group`."""
    (incident,) = (incident for incident in scan_building().incidents if group in incident.groups)
    return incident


def make_random_rows(count, seed):
    """Return annotated rows a minute apart, with ties, unknown values and every flag."""
    rng, rows = np.random.default_rng(seed), np.zeros(count, ROW_TYPE)
    rows["time"], rows["value"] = np.arange(count) * 60 * SECOND, rng.standard_t(2, count).round(1)
    rows["scored_value"] = np.where(rng.random(count) < 0.1, np.nan, rows["value"])
    rows["expected"] = np.where(rng.random(count) < 0.2, np.nan, rng.normal(size=count))
    rows["flag"] = rng.choice([1, 2, 3, 4], count, p=[0.8, 0.1, 0.05, 0.05])
    return rows
