"""Migration of snapshots from formats 1 and 2, which differ only in their number of statistics."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import numpy as np

from streamdiv.detection.sampling.parameters import PARAMETERS as SAMPLING_PARAMETERS
from streamdiv.detection.state.tables import Table, TableSpec
from streamdiv.detection.state.topology import GAUGE
from streamdiv.detection.statistics.divergence import encode_references
from streamdiv.detection.statistics.table import PER_SLOT_STATISTICS

type Json = dict[str, Any]

_SWITCH_TYPE = 3
_ROW_MASKS = {
    "sensor": "senders.used",
    "feature": "features.used",
    "group": "groups.used",
    "series": "series.used",
    "group_feature": "bundles.used",
    "feature_block": "joints.used",
}


def migrate_header(header: Json) -> Json:
    header = _rename_keys(header, listed="layout_sensors", outages="silences")
    header["silences"] = [_rename_keys(old, senders="last_slots", last="last_alert") for old in header["silences"]]
    header["incidents"] = [_migrate_incident(old) for old in header["incidents"]]
    return header


def migrate_arrays(old_arrays: dict[str, Table], specs: Iterable[TableSpec]) -> dict[str, Table]:
    """Return the tables `specs` by key, filled from `old_arrays`. What the old format lacks keeps its blank value."""
    sources = tomllib.loads(files(__package__).joinpath("format_2.toml").read_text("utf-8"))
    old_arrays = old_arrays | {"memory": old_arrays["memory"][None]}
    arrays = {}
    for spec in specs:
        if spec.name == "is_used" and spec.entity in _ROW_MASKS:
            arrays[spec.key] = old_arrays[_ROW_MASKS[spec.entity]]
            continue
        row_source = _ROW_MASKS.get(spec.entity, "pending" if spec.name == "pending" else "clock")
        array = arrays[spec.key] = spec.allocate_array(len(old_arrays[row_source]))
        source = sources.get(spec.entity, {}).get(spec.name, {})
        if isinstance(source, str):
            array[:] = old_arrays[source]
            continue
        for field, path in source.items():
            name, _, old_field = path.partition(":")
            old = old_arrays[name][old_field]
            array[field][tuple(map(slice, old.shape))] = old
    _migrate_derived_fields(old_arrays, arrays)
    return arrays


def _migrate_derived_fields(old_arrays: dict[str, Table], arrays: dict[str, Table]) -> None:
    series, old_scores = old_arrays["series.series"], old_arrays["bundles.bundle"]
    arrays["series.regressions"]["error"][:, 0] = old_arrays["series.fit"]["stray"]
    was_switch = series["kind"] == _SWITCH_TYPE  # its duty cycle was scored; it is reset at the next tick
    arrays["series.type_evidence"]["inferred_type"][was_switch] = GAUGE
    change_counts = series["rises"].astype(np.int64) + series["falls"]
    arrays["series.sample"]["is_resolution_known"] = change_counts >= SAMPLING_PARAMETERS.resolution_change_count
    references, old_points = arrays["group_feature.reference_samples"], old_arrays["bundles.past"]["points"]
    encode_references(references, np.ascontiguousarray(old_points))
    arrays["group_feature.raw_scores"][:, PER_SLOT_STATISTICS] = old_scores["peak"][:, PER_SLOT_STATISTICS]


def _migrate_incident(old: Json) -> Json:
    names = {"opened": "opened_slot", "peak": "peak_score", "opening": "opening_evidence", "last": "last_alert"}
    faults = [
        _migrate_fault(course) | {"group": group} for group, courses in old["members"].items() for course in courses
    ]
    return _rename_keys(old, **names) | {"faults": faults}


def _migrate_fault(old: Json) -> Json:
    names = {"bundle": "group_feature", "onset": "onset_slot", "blame": "attribution", "frozen_at": "stuck_value"}
    fault = _rename_keys(old, ticks="tick_count", calm="recovered_ticks", mild="mild_ticks")
    return fault | {"finding": _rename_keys(old["finding"], **names)}


def _rename_keys(fields: Json, /, **new_names: str) -> Json:
    return {new_names.get(key, key): value for key, value in fields.items()}
