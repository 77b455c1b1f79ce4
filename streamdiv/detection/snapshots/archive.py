"""The snapshot format: a zip of one JSON header and of arrays in NumPy's format, with no pickle."""

import io
import json
import zipfile
import zlib
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.detection.incidents.dismissals import Dismissal
from streamdiv.detection.incidents.models import Incident, Silence
from streamdiv.detection.ingest.buffer import PENDING_VALUES, get_pending_values
from streamdiv.detection.pipeline import create_state
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.snapshots.migrations import migrate_arrays, migrate_header
from streamdiv.detection.snapshots.undo import SavedRows, UndoRecord
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import State, Table, TableSpec

FORMAT = 3
_HEADER_NAME = "detector.json"
_MAX_COMPRESSED_BYTES = 16 << 20  # compressing more would block ingestion for too long


class TierScores(NamedTuple):
    by_group: dict[str, float] = {}  # noqa: RUF012  (never modified)
    """For the site's next tick: the highest since its last one, or else the latest."""
    time: int = NEVER
    are_reported: bool = True


class Header(BaseModel):
    """The part of a detector that is not arrays."""

    format: int = FORMAT
    site: str
    settings: DetectionSettings
    layout_sensors: list[Sensor]
    aliases: dict[str, str]
    parts: list[str]
    incidents: list[Incident]
    silences: list[Silence]
    dismissals: list[Dismissal] = []
    undo_tables: dict[str, list[str]] = {}
    """The table keys of each undo record, by correction id, oldest first."""
    tier_scores: dict[int, TierScores] = {}
    """By window."""
    sensors: dict[int, Sensor]
    reported_sensors: dict[int, Sensor] = {}
    features: dict[int, str]
    groups: dict[int, str]


class Snapshot(NamedTuple):
    header: Header
    state: State
    undo_records: dict[str, UndoRecord]
    tiers: dict[int, bytes]
    """By window, the snapshot of each tier."""


def save_snapshot(snapshot: Snapshot) -> bytes:
    header, state, undo_records, tiers = snapshot
    tables = state.arrays | {PENDING_VALUES: get_pending_values(state)}
    buffer, arrays = io.BytesIO(), {spec.key: table for spec, table in tables.items()}
    for index, record in enumerate(undo_records.values()):
        arrays |= _flatten_undo_record(record, f"undo/{index}")
    arrays |= {f"tiers/{window}": np.frombuffer(data, np.uint8) for window, data in tiers.items()}
    header.undo_tables = {correction_id: list(record.tables) for correction_id, record in undo_records.items()}
    is_small = sum(array.nbytes for array in arrays.values()) <= _MAX_COMPRESSED_BYTES
    compression = zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED
    with zipfile.ZipFile(buffer, "w", compression, compresslevel=1) as archive:
        with archive.open(_HEADER_NAME, "w") as file:
            file.write(header.model_dump_json().encode())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
                file.write(array.ravel("K").view(np.uint8).data)
    return buffer.getvalue()


def load_snapshot(data: bytes) -> Snapshot:
    state = create_state()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            fields = json.loads(archive.read(_HEADER_NAME))
            if (version := fields["format"]) > FORMAT:
                raise UserError(
                    f"the snapshot has format {version}, from a newer streamdiv; this one reads up to {FORMAT}"
                )
            names = [name for name in archive.namelist() if name != _HEADER_NAME]
            arrays = {name.removesuffix(".npy"): _parse_array(archive.read(name)) for name in names}
        if version < FORMAT:
            fields, arrays = migrate_header(fields), migrate_arrays(arrays, state.arrays)
        header = Header.model_validate(fields | {"format": FORMAT})
        for spec in state.arrays:
            state[spec] = _check_layout(spec, arrays[spec.key])
        undo_records = {
            correction_id: _build_undo_record(arrays, f"undo/{index}", keys)
            for index, (correction_id, keys) in enumerate(header.undo_tables.items())
        }
        tiers = {window: arrays[f"tiers/{window}"].tobytes() for window in header.tier_scores}
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"the snapshot is damaged: {error}") from None
    state.sensor_by_row, state.feature_names, state.group_names = header.sensors, header.features, header.groups
    state.reported_sensors = header.reported_sensors
    return Snapshot(header, state, undo_records, tiers)


def _flatten_undo_record(record: UndoRecord, prefix: str) -> dict[str, Table]:
    arrays = {f"{prefix}/series": record.series, f"{prefix}/identities": record.identities}
    for key, saved in record.tables.items():
        arrays |= {f"{prefix}/{key}/rows": saved.rows, f"{prefix}/{key}/values": saved.values}
    return arrays


def _build_undo_record(arrays: dict[str, Table], prefix: str, keys: list[str]) -> UndoRecord:
    tables = {key: SavedRows(arrays[f"{prefix}/{key}/rows"], arrays[f"{prefix}/{key}/values"]) for key in keys}
    return UndoRecord(arrays[f"{prefix}/series"], arrays[f"{prefix}/identities"], tables)


def _parse_array(data: bytes) -> Table:
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    raw = np.frombuffer(data, np.uint8, offset=file.tell()).copy()
    return raw.view(dtype).reshape(shape, order="F" if is_fortran_order else "C")


def _check_layout(spec: TableSpec, array: Table) -> Table:
    if array.dtype.descr != spec.blank.dtype.descr or array.shape[1:] != spec.blank.shape:
        raise ValueError(f"the table {spec.key} does not have the layout of format {FORMAT}")
    return array.view(spec.blank.dtype)  # the file does not record that its records are aligned
