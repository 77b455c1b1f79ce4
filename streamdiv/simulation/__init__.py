"""Synthetic sensor networks with known faults."""

from streamdiv.simulation.faults import Injection, Injector
from streamdiv.simulation.home import Home
from streamdiv.simulation.network import Simulation
from streamdiv.simulation.scenario import Fault, Feature, Scenario, Switching, list_bundled_scenarios, load_scenario

__all__ = [
    "Fault",
    "Feature",
    "Home",
    "Injection",
    "Injector",
    "Scenario",
    "Simulation",
    "Switching",
    "list_bundled_scenarios",
    "load_scenario",
]
