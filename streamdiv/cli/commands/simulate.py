import math
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamdiv.cli import options
from streamdiv.cli.output.progress import show_progress
from streamdiv.core.errors import UserError

if TYPE_CHECKING:
    from streamdiv.mqtt.settings import BrokerSettings
    from streamdiv.simulation import Simulation

_DEFAULT_PLAYBACK_SECONDS = 300


def command(
    scenario_name: Annotated[
        str, Argument(metavar="[SCENARIO]", help="A name from --list, or a TOML file.")
    ] = "building",
    broker: options.Broker = None,
    output_path: Annotated[
        Path | None, Option("--out", metavar="FILE", help="A .parquet or .csv file to write.")
    ] = None,
    seed: Annotated[int | None, Option("--seed", metavar="N", help="The random seed.")] = None,
    start: Annotated[
        str | None, Option("--start", metavar="TIME", help="`now`, or a time such as 2026-03-02T00:00Z.")
    ] = None,
    length: Annotated[
        str | None, Option("--length", metavar="DURATION", help="The simulated duration. Later faults are omitted.")
    ] = None,
    healthy: Annotated[bool, Option("--healthy", help="Omit all faults.")] = False,
    speed: Annotated[
        str | None,
        Option("--speed", metavar="N|max", help="A multiple of real time. Default: the scenario takes five minutes."),
    ] = None,
    config_file: options.ConfigFile = None,
    list_scenarios: Annotated[bool, Option("--list", help="List the bundled scenarios.")] = False,
) -> None:
    """Simulate a sensor network with known faults.

    Publishes the readings to --broker, or writes them to --out along with a sensors table and the ground truth.
    """
    from datetime import UTC, datetime

    from streamdiv.cli.output.simulation import print_faults
    from streamdiv.config import load_config
    from streamdiv.simulation import Simulation, list_bundled_scenarios, load_scenario

    if list_scenarios:
        for name in list_bundled_scenarios():
            print(f"{name:<13}{load_scenario(name).description}")
        return
    start_time = datetime.now(UTC).replace(microsecond=0) if start == "now" else start
    scenario = load_scenario(scenario_name, seed=seed, start=start_time, faults=[] if healthy else None)
    if length is not None:
        scenario = scenario.copy_with_length(length)
    simulation = Simulation(scenario)
    default_speed = max(1, round(scenario.length.total_seconds() / _DEFAULT_PLAYBACK_SECONDS))
    speed_factor = default_speed if speed is None else options.parse_speed(speed)
    # A broker from the environment or the configuration may be in production, so only the flag selects one.
    if not broker and not output_path:
        raise UserError("no destination for the readings: pass --out FILE or --broker URL")
    broker_settings = load_config(config_file, broker=broker).messages if broker else None
    if output_path:
        _write_files(simulation, output_path)
    print_faults(simulation)
    if broker_settings:
        _publish_simulation(simulation, broker_settings, speed_factor)


def _write_files(simulation: Simulation, path: Path) -> None:
    from streamdiv.offline.simulation_files import write_simulation

    expected_count = _estimate_reading_count(simulation)
    with show_progress("Writing") as report_progress:
        files = write_simulation(simulation, path, lambda count: report_progress(count / expected_count))
    print(f"Wrote {files.readings}, {files.sensors} and {files.truth}. To score the detector on them:", file=sys.stderr)
    arguments = ["streamdiv", "evaluate", files.readings, "--sensors", files.sensors, "--labels", files.truth]
    print(f"  {shlex.join(map(str, arguments))}", file=sys.stderr)


def _publish_simulation(simulation: Simulation, broker: BrokerSettings, speed: float | None) -> None:
    import asyncio

    from streamdiv.mqtt.publisher import publish_readings

    rate = "without delay" if speed is None else f"at {speed:,g} times real time"
    expected_count = _estimate_reading_count(simulation)
    print(f"Publishing about {expected_count:,} readings to {broker.address}, {rate}.", file=sys.stderr)
    with show_progress("Publishing") as report_progress:
        published_count = asyncio.run(
            publish_readings(
                broker, simulation, speed=speed, on_progress=lambda count: report_progress(count / expected_count)
            )
        )
    print(f"Published {published_count:,} readings.", file=sys.stderr)


def _estimate_reading_count(simulation: Simulation) -> int:
    scenario = simulation.scenario
    return math.ceil(math.ceil(scenario.length / scenario.period) * len(simulation.sensors) * (1 - scenario.loss))
