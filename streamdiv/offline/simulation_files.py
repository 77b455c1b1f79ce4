"""Write a simulation's readings, sensors table and ground truth to files."""

import csv
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb

from streamdiv.core.errors import UserError
from streamdiv.core.times import to_datetime
from streamdiv.inputs.tabular.sql import connect_database, quote_identifier, quote_literal
from streamdiv.simulation import Simulation


class SimulationFiles(NamedTuple):
    readings: Path
    sensors: Path
    truth: Path


def write_simulation(
    simulation: Simulation, path: Path, on_progress: Callable[[int], None] = lambda _: None
) -> SimulationFiles:
    """Write `x.parquet` or `x.csv`, with `x.sensors.csv` and `x.truth.csv`. `on_progress` gets the row count."""
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise UserError(f"unknown output format of {path}: expected the extension .parquet or .csv")
    files = SimulationFiles(path, path.with_suffix(".sensors.csv"), path.with_suffix(".truth.csv"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Write to a staging directory and rename, so that an interrupted run leaves existing files intact.
        with tempfile.TemporaryDirectory(prefix=".streamdiv-", dir=path.parent) as staging_directory:
            staged_files = SimulationFiles(*(Path(staging_directory, file.name) for file in files))
            _write_readings(simulation, staged_files.readings, on_progress)
            _write_csv(_build_sensor_rows(simulation), staged_files.sensors)
            _write_csv(_build_truth_rows(simulation), staged_files.truth)
            for staged_file, file in zip(staged_files, files, strict=True):
                staged_file.replace(file)
    except (OSError, duckdb.IOException) as error:
        raise UserError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    return files


def _write_readings(simulation: Simulation, path: Path, on_progress: Callable[[int], None]) -> None:
    columns = {f"value{index}": feature for index, feature in enumerate(simulation.features)}
    with connect_database(spill_to=path.parent / "spill") as database:
        database.execute(f"CREATE TABLE readings (time BIGINT, sensor INTEGER, {' DOUBLE, '.join(columns)} DOUBLE)")
        row_count = 0
        for readings in simulation:
            values = dict(zip(columns, readings.values.T.copy(), strict=True))
            database.register("batch", {"time": readings.time, "sensor": readings.sensor} | values)
            database.execute("INSERT INTO readings FROM batch")
            on_progress(row_count := row_count + len(readings))

        # A list lookup preserves the row order, which a join does not.
        def build_name_lookup(names: Iterable[object]) -> str:
            return f"string_split({quote_literal(' '.join(map(str, names)))}, ' ')[sensor + 1]"

        time = "make_timestamptz(time)"
        if is_csv := path.suffix.lower() == ".csv":
            has_whole_seconds = not database.sql("FROM readings WHERE time % 1000000 != 0 LIMIT 1").fetchall()
            time = f"strftime(make_timestamp(time), '%Y-%m-%dT%H:%M:%S{'' if has_whole_seconds else '.%g'}Z')"
        site = simulation.scenario.site
        select_expressions = [
            f"{time} AS time",
            f"{build_name_lookup(sensor.name for sensor in simulation.sensors)} AS sensor",
            f'{build_name_lookup(sensor.group for sensor in simulation.sensors)} AS "group"',
            *([f"{quote_literal(site)} AS site"] if site else []),
            *(f"nullif({column}, 'nan') AS {quote_identifier(feature)}" for column, feature in columns.items()),
        ]
        target = f"{quote_literal(str(path.absolute()))} (FORMAT {'csv' if is_csv else 'parquet'})"
        database.execute(f"COPY (SELECT {', '.join(select_expressions)} FROM readings) TO {target}")


def _build_sensor_rows(simulation: Simulation) -> Iterator[Sequence[object]]:
    fields = [field for field, value in simulation.sensors[0]._asdict().items() if value is not None]
    yield "sensor", *fields[1:]
    for sensor in simulation.sensors:
        yield [getattr(sensor, field) for field in fields]


def _build_truth_rows(simulation: Simulation) -> Iterator[Sequence[object]]:
    yield "event", "kind", "group", "sensor", "feature", "start", "end", "size"
    for number, fault in enumerate(simulation.truth, 1):
        for sensor in fault.sensors:
            start, end = (to_datetime(time).isoformat().replace("+00:00", "Z") for time in fault.get_interval(sensor))
            yield number, fault.kind, sensor.group, sensor.name, fault.feature, start, end, fault.size


def _write_csv(rows: Iterable[Sequence[object]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
