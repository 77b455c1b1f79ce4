"""Sensor names for files that have no sensor column."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from pathlib import Path

from streamdiv.inputs.files.schema.header_levels import select_header_levels
from streamdiv.inputs.files.schema.profile import TableProfile
from streamdiv.inputs.tabular.names import make_name_key, normalize_name

type PathParts = tuple[str, ...]

_DATE_IN_NAME = re.compile(
    r"(?<!\d)((19|20)\d\d([-_. ]?[01]\d[-_. ]?[0-3]\d|[-_.][01]\d)|\d\d[-_.]\d\d[-_.]20\d\d)"
    r"([T_ -]?[0-2]\d([-_.:h]?[0-5]\d){1,2}Z?)?(?!\d)"
)
_DATE_DIRECTORIES = re.compile(r"/(19|20)\d\d/[01]?\d(/[0-3]?\d)?(?=/|$)")


def derive_sensor_names(profiles: list[TableProfile]) -> dict[TableProfile, str]:
    """Return each file's station name, or else its path without dates. The files of one sensor get the same name."""
    names = _name_stations(profiles)
    paths = {profile: _strip_dates(profile.table.file.stem_path) for profile in profiles if profile not in names}
    return names | _shorten_paths(_merge_sequential_files(paths))


def find_single_sensor_files(names: dict[TableProfile, str]) -> set[TableProfile]:
    """Return the files that declare a station, or that overlap in time with another sensor's file of equal columns."""
    profiles_by_columns = defaultdict(list)
    for profile in names:
        headings = chain(profile.table.names, *select_header_levels(profile))
        columns = frozenset(map(make_name_key, headings))
        profiles_by_columns[columns].append(profile)
    result = set(filter(_parse_station, names))
    for profiles in profiles_by_columns.values():
        if len({names[profile] for profile in profiles}) > 1 and has_overlap(profile.span for profile in profiles):
            result.update(profiles)
    return result


def has_overlap(spans: Iterable[tuple[int, int]]) -> bool:
    """Return whether two spans that are adjacent in sort order overlap by at least half of the shorter one."""
    return any(
        2 * (min(end, next_end) - next_start) >= min(end - start, next_end - next_start)
        for (start, end), (next_start, next_end) in pairwise(sorted(spans))
    )


def _name_stations(profiles: list[TableProfile]) -> dict[TableProfile, str]:
    """Append the serial number to a station name that several loggers share."""
    stations = {profile: station for profile in profiles if (station := _parse_station(profile))}
    serials_by_name = defaultdict(set)
    for name, serial in stations.values():
        serials_by_name[name].add(serial)
    return {
        profile: name if len(serials_by_name[name]) == 1 else f"{name}-{serial}"
        for profile, (name, serial) in stations.items()
    }


def _parse_station(profile: TableProfile) -> tuple[str, str] | None:
    """Return the station name and the serial number from the first line of a Campbell TOA5 file."""
    toa5_rows = (row for row in profile.table.header.title_rows if row[0] == "TOA5" and len(row) > 3)
    return next(((normalize_name(row[1]), row[3]) for row in toa5_rows), None)


def _merge_sequential_files(paths: dict[TableProfile, PathParts]) -> dict[TableProfile, PathParts]:
    """Give numbered files one path if they are consecutive in time (part-1, part-2), not if they overlap (room-1)."""
    sequences = defaultdict(list)
    for profile, path in paths.items():
        sequences[_strip_trailing_number(path), tuple(sorted(map(make_name_key, profile.table.names)))].append(profile)
    merged = dict(paths)
    for (base_path, _), profiles in sequences.items():
        if len({paths[profile] for profile in profiles}) > 1 and not has_overlap(profile.span for profile in profiles):
            merged |= dict.fromkeys(profiles, base_path)
    return merged


def _shorten_paths(paths: dict[TableProfile, PathParts]) -> dict[TableProfile, str]:
    """Keep only the path components that distinguish the files."""
    paths_by_file_name = defaultdict(set)
    for path in paths.values():
        paths_by_file_name[path[-1]].add(path)
    names = {}
    for profile, path in paths.items():
        same_name_paths = paths_by_file_name[path[-1]]
        parts = [
            part
            for index, part in enumerate(path)
            if any(other[index : index + 1] != (part,) for other in same_name_paths)
        ]
        if len(paths_by_file_name) > 1 or not parts:
            parts.append(path[-1])
        names[profile] = "/".join(parts)
    return names


def _strip_dates(path: Path) -> PathParts:
    parts = (_DATE_IN_NAME.sub("", part) for part in _DATE_DIRECTORIES.sub("", path.as_posix()).split("/"))
    trimmed_parts = (re.sub(r"([-_ ])[-_ ]+", r"\1", part).strip("-_ .") for part in parts)
    return tuple(normalize_name(part) for part in trimmed_parts if part) or ("sensor",)


def _strip_trailing_number(path: PathParts) -> PathParts:
    return tuple(filter(None, (*path[:-1], re.sub(r"[-_ (]*\d+\)?$", "", path[-1])))) or path
