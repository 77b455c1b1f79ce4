"""Annotated data: every value that was read, with its expected value, band and quality flag."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.alerts import CHECKS
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings
from streamdiv.detection.settings import DetectionSettings
from streamdiv.inputs.files import Recording
from streamdiv.inputs.tabular.sql import Database, connect_database, quote_literal
from streamdiv.offline.backdating import NOT_EVALUATED, iter_backdated_rows
from streamdiv.offline.scan import Scan, adapt_settings, scan
from streamdiv.offline.scan_files import write_parquet

_ESTIMATES = ("scored_value", "expected", "lower", "upper")


def annotate_readings(
    readings: Recording | Readings, settings: DetectionSettings | None = None, layout: Layout | None = None
) -> dict[str, NDArray[Any]]:
    """Scan time-ordered `readings`, and return the columns of `annotated.parquet`.

    `time` is in UTC. An unknown number is NaN, and `check` is None unless a check failed.
    """
    if isinstance(readings, Recording):
        settings = adapt_settings(settings or DetectionSettings(), readings)
    result = scan(_iter_batches(readings), settings, layout, annotate=True)
    with _open_annotations(result, readings, layout or Layout()) as (database, query):
        columns = database.execute(query).fetchnumpy()
    return {name: _unmask_column(column) for name, column in columns.items()}


def write_annotations(result: Scan, readings: Recording | Readings, layout: Layout, path: Path) -> None:
    """Write `annotated.parquet` for the `result` of a scan of `readings` with `layout` and `annotate=True`."""
    with _open_annotations(result, readings, layout) as (database, query):
        write_parquet(database, query, path)


@contextmanager
def _open_annotations(result: Scan, readings: Recording | Readings, layout: Layout) -> Iterator[tuple[Database, str]]:
    """Yield a database, and the query that returns one row for each value of `readings`."""
    sensor_keys = [(sensor.site, sensor.group, sensor.name) for sensor in map(layout.resolve_sensor, readings.sensors)]
    sensor_ids = {key: index for index, key in enumerate(sorted(set(sensor_keys)))}  # aliases share an id
    feature_ids = {name: index for index, name in enumerate(readings.features)}
    with tempfile.TemporaryDirectory() as spill_directory, connect_database(Path(spill_directory)) as database:
        key_columns = "time BIGINT, sensor_id INTEGER, feature_id INTEGER, value DOUBLE"
        estimate_columns = ", ".join(f"{name} FLOAT" for name in _ESTIMATES)
        database.execute(f"CREATE TABLE read_values ({key_columns})")
        database.execute(
            f'CREATE TABLE annotations ({key_columns}, {estimate_columns}, flag UTINYINT, "check" UTINYINT)'
        )

        id_by_sensor_index = np.array([sensor_ids[key] for key in sensor_keys], np.int32)
        for batch in _iter_batches(readings):
            rows, features = np.nonzero(~np.isnan(batch.values))
            columns: dict[str, Any] = {"time": batch.time[rows], "sensor_id": id_by_sensor_index[batch.sensor[rows]]}
            _insert_columns(
                database, "read_values", columns | {"feature_id": features, "value": batch.values[rows, features]}
            )

        for site, site_scan in result.sites.items():
            series = site_scan.annotations.series
            ids = np.array([(sensor_ids[site, key.group, key.sensor], feature_ids[key.feature]) for key in series])
            for chunk in iter_backdated_rows(site_scan.annotations, site_scan.alerts):
                columns = {name: chunk[name] for name in ("time", "value", *_ESTIMATES, "flag", "check")}
                id_columns: dict[str, Any] = {
                    "sensor_id": ids[chunk["series"], 0],
                    "feature_id": ids[chunk["series"], 1],
                }
                _insert_columns(database, "annotations", columns | id_columns)
        yield database, _build_query(list(sensor_ids), readings.features)


def _build_query(sensors: list[Any], features: tuple[str, ...]) -> str:
    def unnest_list(items: Any, item_type: str) -> str:
        return f"unnest({quote_literal(json.dumps(items))}::JSON::{item_type}[]) WITH ORDINALITY"

    numbers = ", ".join(
        f'if(isfinite("{name}"), "{name}", NULL) AS "{name}"' for name in ("value", "expected", "lower", "upper")
    )
    # The detector annotates no value that it dropped: a duplicate, or one that is late, invalid or from a bad clock.
    return f"""
        SELECT make_timestamptz(time) AS time, sensor_key[3] AS sensor, feature, {numbers}, flag, check_name AS "check",
               if(isfinite(scored_value), scored_value, NULL) AS scored_value,
               sensor_key[2] AS "group", sensor_key[1] AS site
        FROM (
            FROM annotations
            UNION ALL BY NAME
            SELECT *, {NOT_EVALUATED}::UTINYINT AS flag, 0::UTINYINT AS "check"
            FROM (FROM read_values EXCEPT ALL SELECT time, sensor_id, feature_id, value FROM annotations)
        ) AS all_values
        JOIN {unnest_list(sensors, "VARCHAR[]")} AS sensors(sensor_key, n) ON sensors.n = sensor_id + 1
        JOIN {unnest_list(features, "VARCHAR")} AS features(feature, n) ON features.n = feature_id + 1
        JOIN {unnest_list(CHECKS, "VARCHAR")} AS checks(check_name, n) ON checks.n = all_values."check" + 1
        ORDER BY all_values.time, sensor_id, feature_id, all_values.value, flag, all_values.expected
    """


def _iter_batches(readings: Recording | Readings) -> Iterator[Readings]:
    return iter([readings] if isinstance(readings, Readings) else readings)


def _insert_columns(database: Database, table: str, columns: dict[str, NDArray[Any]]) -> None:
    database.register("new_rows", {name: np.ascontiguousarray(column) for name, column in columns.items()})
    database.execute(f"INSERT INTO {table} BY NAME FROM new_rows")


def _unmask_column(column: Any) -> NDArray[Any]:
    if not np.ma.is_masked(column):
        return np.asarray(column)
    null: Any = np.nan if column.dtype.kind == "f" else None
    return np.asarray(np.where(column.mask, null, column.data))
