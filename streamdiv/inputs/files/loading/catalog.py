"""The sensors and features of all files, numbered independently of the order of the files."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.errors import UserError
from streamdiv.core.names import fold_name
from streamdiv.core.readings import Sensor
from streamdiv.core.units import make_unit_key
from streamdiv.inputs.files.schema.channels import Channel
from streamdiv.inputs.files.schema.file_names import has_overlap
from streamdiv.inputs.files.schema.sources import Source
from streamdiv.inputs.tabular.names import find_canonical_names

type _SensorKey = tuple[str, str, str]

_MAX_FEATURES = 1_000  # a batch is dense, with a column for every feature
_MAX_CASE_VARIANT_RATIO = 10  # a case variant that is this much rarer is a typing error, even if the spans overlap


@dataclass(frozen=True)
class Catalog:
    """The meaning of the stored rows, each of which has a time, a source id and that source's values."""

    sensors: tuple[Sensor, ...]
    features: tuple[str, ...]
    units: dict[str, str]
    sensor_indices: NDArray[np.int32]
    """The index into `sensors` for each source id."""
    feature_indices: NDArray[np.intp]
    """The index into `features` for each source id and value column; -1 where the source has fewer values."""


class SourceMapping(NamedTuple):
    """How one `Source` is stored."""

    source_id: int
    series_index: int
    columns: tuple[int, ...]
    """The table's columns, in the order of the stored values."""


def build_catalog(sources: list[Source], listed_names: Set[str]) -> tuple[Catalog, list[SourceMapping]]:
    """Return the catalog, and a mapping for each of `sources`. Source ids sort in the order of sensor names.

    `listed_names` are the names in the sensors table, whose spelling takes precedence.
    """
    feature_names, units = _name_features({channel: None for source in sources for channel in source.channels})
    features = tuple(sorted(set(feature_names.values()), key=fold_name))
    if len(features) > _MAX_FEATURES:
        raise UserError(
            f"{len(features):,} features exceed the limit of {_MAX_FEATURES:,}; "
            "if the columns are sensors, pass --shape sensors"
        )
    sources = _merge_case_variants(sources, listed_names)
    sensors = _deduplicate_sensors(source.sensor for source in sources)
    sensor_indices = {_make_sensor_key(sensor): index for index, sensor in enumerate(sensors)}
    feature_indices = {name: index for index, name in enumerate(features)}
    # A signature is a sensor's index followed by its features' indices. Equal signatures share a source id.
    signatures, ordered_columns = [], []
    for source in sources:
        indices = (feature_indices[feature_names[channel]] for channel in source.channels)
        pairs = sorted(zip(indices, source.columns, strict=True))
        signatures.append((sensor_indices[_make_sensor_key(source.sensor)], *(index for index, _ in pairs)))
        ordered_columns.append(tuple(column for _, column in pairs))
    source_ids = {signature: source_id for source_id, signature in enumerate(sorted(set(signatures)))}
    padded = np.full((len(source_ids), max(map(len, source_ids), default=1)), -1, np.intp)
    for signature, source_id in source_ids.items():
        padded[source_id, : len(signature)] = signature
    mappings = [
        SourceMapping(source_ids[signature], source.series_index, columns)
        for source, signature, columns in zip(sources, signatures, ordered_columns, strict=True)
    ]
    return Catalog(sensors, features, units, padded[:, 0].astype(np.int32), padded[:, 1:]), mappings


def _deduplicate_sensors(sensors: Iterable[Sensor]) -> tuple[Sensor, ...]:
    """Return one sensor for each name, group and site, in that order. The first with a position is preferred."""
    sensors_by_key: dict[_SensorKey, Sensor] = {}
    for sensor in sensors:
        previous = sensors_by_key.get(key := _make_sensor_key(sensor))
        if previous is None or (previous.x is None and previous.lat is None):
            sensors_by_key[key] = sensor
    return tuple(sensors_by_key[key] for key in sorted(sensors_by_key, key=lambda key: (*map(fold_name, key), key)))


def _merge_case_variants(sources: list[Source], listed_names: Set[str]) -> list[Source]:
    """Merge names such as `Hall` and `HALL`. Sensors remain distinct if both are frequent and overlap in time."""
    name_counts, group_and_site_counts = Counter[str](), Counter[str]()
    spans: dict[str, tuple[int, int]] = {}
    for source in sources:
        sensor = source.sensor
        name_counts[sensor.name] += source.row_count
        group_and_site_counts.update({sensor.group or "": source.row_count, sensor.site or "": source.row_count})
        start, end = spans.get(sensor.name, source.span)
        spans[sensor.name] = min(start, source.span[0]), max(end, source.span[1])
    canonical_names = find_canonical_names(name_counts)
    canonical_groups_and_sites = find_canonical_names(group_and_site_counts)
    for name, canonical in canonical_names.items():
        is_frequent = _MAX_CASE_VARIANT_RATIO * name_counts[name] > name_counts[canonical]
        differs_in_case = unicodedata.normalize("NFKC", name) != unicodedata.normalize("NFKC", canonical)
        if differs_in_case and is_frequent and has_overlap([spans[name], spans[canonical]]):
            canonical_names[name] = name
    variant_counts = Counter(map(fold_name, set(canonical_names.values())))
    spellings = {fold_name(name): name for name in sorted(listed_names)}
    for name, canonical in canonical_names.items():
        if canonical not in listed_names and variant_counts[fold_name(name)] == 1:
            canonical_names[name] = spellings.get(fold_name(name), canonical)

    def rename_sensor(sensor: Sensor) -> Sensor:
        group, site = (canonical_groups_and_sites[name or ""] or None for name in (sensor.group, sensor.site))
        return sensor._replace(name=canonical_names[sensor.name], group=group, site=site)

    return [source._replace(sensor=rename_sensor(source.sensor)) for source in sources]


def _make_sensor_key(sensor: Sensor) -> _SensorKey:
    return sensor.name, sensor.group or "", sensor.site or ""


def _name_features(channels: Iterable[Channel]) -> tuple[dict[Channel, str], dict[str, str]]:
    """Return each channel's feature name, and each feature's unit.

    Names that differ only in case are one feature. One name in two units is two features, as they are not comparable.
    """
    channels_by_name = defaultdict(list)
    for channel in channels:
        channels_by_name[fold_name(channel.feature)].append(channel)
    names, units = {}, {}
    for variants in channels_by_name.values():
        units_by_key = {make_unit_key(unit): unit for unit in sorted(channel.unit for channel in variants) if unit}
        has_several_units = len(units_by_key) > 1
        name = max(channel.feature for channel in variants)
        for channel in variants:
            if has_several_units:
                unit = units_by_key.get(make_unit_key(channel.unit), "")
            else:
                unit = next(iter(units_by_key.values()), "")
            names[channel] = f"{name} ({unit})" if unit and has_several_units else name
            if unit:
                units[names[channel]] = unit
    return names, units
