"""Checks for errors that would stop the daemon, without starting it. Each returns (label, description) rows."""

import os
from collections.abc import Iterator
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.core.times import format_duration
from streamdiv.daemon.settings import DetectorSetup, RunSettings
from streamdiv.inputs.messages import Decoder
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.mqtt.connection import check_settings, connect
from streamdiv.sinks.factory import build_sinks
from streamdiv.store.backends.directory import DATABASE_NAME
from streamdiv.store.records import CorruptRowError, StoreError


def check_configuration(settings: RunSettings) -> Iterator[tuple[str, str]]:
    """Check `settings` and the files that they name. Raise `UserError` at the first error."""
    for source in settings.list_sources():
        check_settings(source.broker)
        yield "Broker", f"{source.broker.address}, topics {', '.join(source.filters)}"
    Decoder(settings.get_decoder_settings())
    layout = read_layout(settings.files.sensors)
    if table_path := settings.files.sensors:
        sensors = [layout.resolve_sensor(sensor) for sensor in layout.sensors]
        groups, sites = {(sensor.site, sensor.group) for sensor in sensors}, {sensor.site for sensor in sensors}
        yield "Sensors", f"{table_path}: sensors {len(sensors)}, groups {len(groups)}, sites {len(sites)}"
    window = settings.detection.window
    yield "Window", format_duration(window) if window else "chosen from the readings"
    sinks = settings.delivery.get_active_sinks()
    build_sinks(sinks)
    yield "Sinks", ", ".join(f"{name} ({sink.type})" for name, sink in sinks.items()) or "none"
    yield "State", _check_state_directory(settings.daemon.state)
    setup = DetectorSetup(settings=settings.detection, sensors=layout.sensors, aliases=layout.aliases)
    yield from _check_learned_state(settings.daemon.state / DATABASE_NAME, setup)
    if snapshot_directory := settings.daemon.warm_start:
        from streamdiv.daemon.warm_start import load_detectors  # imports Numba, which is slow

        sensor_count = sum(len(detector.sensors) for detector in load_detectors(snapshot_directory))
        yield "Warm start", f"{snapshot_directory}: {sensor_count} sensors"


def _check_state_directory(directory: Path) -> str:
    ancestor = next(path for path in (directory.absolute(), *directory.absolute().parents) if os.path.lexists(path))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
        raise UserError(f"cannot use {directory} as the state directory: {ancestor} is not a writable directory")
    return str(directory) if directory.exists() else f"{directory} (will be created)"


def _check_learned_state(database_path: Path, setup: DetectorSetup) -> Iterator[tuple[str, str]]:
    if not database_path.exists():
        return
    from streamdiv.daemon.processing.preview import list_learning_resets  # imports Numba, which is slow

    try:
        for site, description in list_learning_resets(database_path, setup):
            yield "Learning", f"site {site}: learning restarts for {description}"
    except (StoreError, CorruptRowError) as error:
        yield "Learning", f"unknown, because {database_path} cannot be read: {error}"


async def check_brokers(settings: RunSettings) -> list[tuple[str, str]]:
    """Connect and subscribe to each broker, with a new client id so as not to take over a running daemon's session."""
    rows = []
    for source in settings.list_sources():
        async with connect(source.broker) as client:
            await client.subscribe_checked(source.filters)
            rows.append(("Connected", f"{source.broker.address} by MQTT {client.version}"))
    return rows
