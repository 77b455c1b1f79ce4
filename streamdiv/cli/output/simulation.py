"""Descriptions of simulated faults."""

import sys

from streamdiv.cli.output.formatting import print_table
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import format_duration, to_datetime, to_timedelta
from streamdiv.simulation import Injection, Scenario, Simulation


def print_faults(simulation: Simulation) -> None:
    rows = [
        (f"{to_datetime(fault.start):%Y-%m-%d %H:%M:%S}", format_fault(fault, simulation.scenario))
        for fault in simulation.truth
    ]
    print_table([("START (UTC)", "FAULT"), *rows] if rows else [("No faults.",)])
    sys.stdout.flush()


def format_fault(fault: Injection, scenario: Scenario) -> str:
    covers_whole_groups = len(fault.sensors) == len(fault.groups) * scenario.sensors_per_group
    targets = format_truncated_list(fault.groups if covers_whole_groups else [sensor.name for sensor in fault.sensors])
    description = f"{fault.feature} {fault.kind}" if fault.feature else fault.kind
    if size := _format_size(fault, scenario):
        description += f" of {size}"
    if fault.values:
        description += f" with {' or '.join(f'{value:g}' for value in fault.values)}"
    if fault.probability is not None:
        description += f" in {100 * fault.probability:g}% of readings"
    return f"{targets}: {description} for {format_duration(to_timedelta(fault.end - fault.start))}"


def _format_size(fault: Injection, scenario: Scenario) -> str:
    """Format the size in the feature's unit. `fault.size` is in noise standard deviations, except for a gain."""
    if fault.size is None or not fault.feature or fault.kind == "second-mode":
        return ""
    if fault.kind == "gain":
        return f"{fault.size:+.0%}"
    feature = scenario.features[fault.feature]
    format_spec = "g" if fault.kind in ("noise", "spikes") else "+g"
    return f"{fault.size * feature.noise:{format_spec}} {feature.unit or ''}".rstrip()
