"""The pipeline from paths to a `Recording`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from streamdiv.core.errors import UserError, format_validation_error
from streamdiv.core.names import fold_name
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import ZoneName, to_datetime
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files.errors import NoReadingsError, translate_duckdb_errors
from streamdiv.inputs.files.formats.opening import open_table
from streamdiv.inputs.files.formats.unpacking import Unpacker
from streamdiv.inputs.files.loading.catalog import build_catalog
from streamdiv.inputs.files.loading.queries import batch_mappings, prepare_load_query
from streamdiv.inputs.files.recording import Recording
from streamdiv.inputs.files.report import ReadReport
from streamdiv.inputs.files.schema.file_names import derive_sensor_names, find_single_sensor_files
from streamdiv.inputs.files.schema.key_detection import detect_key_column
from streamdiv.inputs.files.schema.profile import TableProfile
from streamdiv.inputs.files.schema.sources import SensorHints, Source, find_sources
from streamdiv.inputs.files.timestamps.date_order import resolve_date_orders
from streamdiv.inputs.files.workspace import ProgressCallback, Workspace
from streamdiv.inputs.tabular.names import make_name_key
from streamdiv.inputs.tabular.sensors_table import read_sensors_table

_MAX_PROFILE_PASSES = 5  # a pass is repeated only if it finds new formats
_ITERATION_MEMORY_LIMIT = "150MB"  # after the sort, the detector needs the memory
# The overall progress at the end of each step.
_DATE_ORDER_PROGRESS, _PROFILE_PROGRESS, _LOAD_PROGRESS = 0.15, 0.4, 0.9


def read(
    files: str | PathLike[str] | Iterable[str | PathLike[str]],
    settings: FileSettings | None = None,
    *,
    timezone: str | None = None,
    progress: ProgressCallback | None = None,
    **overrides: Any,
) -> Recording:
    """Read CSV, JSON Lines, Parquet or workbooks from one file, several files or a directory.

    `timezone` applies to timestamps without a zone; the default is UTC. Other keywords override fields of
    `FileSettings`. `progress` receives the completed fraction. Raises `UserError` for a corrupt or ambiguous file.

        with streamdiv.read("export.csv", timezone="Europe/Berlin") as recording:
            print(recording)  # how it was read
            for readings in recording:
                detector.update(readings)
    """
    paths = [Path(files)] if isinstance(files, str | PathLike) else [Path(file) for file in files]
    if unknown_options := set(overrides) - set(FileSettings.model_fields):
        raise TypeError(f"read() has no option {format_truncated_list(sorted(unknown_options))}")
    defaults = {name: getattr(settings or FileSettings(), name) for name in FileSettings.model_fields}
    try:
        settings = FileSettings(**defaults | overrides)
        timezone = timezone and TypeAdapter(ZoneName).validate_python(timezone)
    except ValidationError as error:
        raise UserError(format_validation_error(error, default_key="timezone")) from None
    workspace = Workspace(progress)
    try:
        with workspace.report_progress(), translate_duckdb_errors(format_truncated_list(paths, 2)):
            return _Reader(workspace, settings, timezone).read_paths(paths)
    except BaseException:
        workspace.close()
        raise


class _Reader:
    def __init__(self, workspace: Workspace, settings: FileSettings, timezone: str | None) -> None:
        self._workspace, self._database = workspace, workspace.database
        self._settings, self._timezone = settings, timezone
        self._report = ReadReport()
        layout, summary_names = read_sensors_table(settings.sensors)
        for name in summary_names:
            self._report.add_exclusion("summary row of the sensors table", name)
        self._listed_names = {*layout.aliases, *(sensor.name for sensor in layout.sensors)}

    def read_paths(self, paths: list[Path]) -> Recording:
        profiles = self._open_tables(paths)
        self._check_configured_columns(profiles)
        self._run_profiles(profiles)
        self._report.skipped_files += [
            f"{profile.table.label} has no rows with a timestamp" for profile in profiles if not profile.series
        ]
        profiles = [self._add_detected_keys(profile) for profile in profiles if profile.series]
        return self._load_sources(self._find_sources(self._skip_metadata_tables(profiles)))

    def _open_tables(self, paths: list[Path]) -> list[TableProfile]:
        sensors_table_path = self._settings.sensors and self._settings.sensors.resolve()
        unpacker = Unpacker(self._workspace.directory, self._settings.encoding)
        profiles = []
        for file in list(unpacker.unpack_paths(paths)):
            if file.is_optional and file.path.resolve() == sensors_table_path:
                continue
            try:
                table = open_table(self._workspace, file, self._settings)
                profiles.append(TableProfile(self._database, table, self._settings, self._timezone))
            except NoReadingsError as error:
                if not file.is_optional and file.path.stat().st_size:
                    raise
                self._report.skipped_files.append(str(error))
        if unpacker.skipped_labels:
            labels = format_truncated_list(unpacker.skipped_labels, 3)
            self._report.skipped_files.append(f"{labels}: documentation, or not a supported file type")
        if not profiles:
            default_message = f"no readings in {format_truncated_list(paths) or 'an empty list of files'}"
            raise UserError(next(iter(self._report.skipped_files), default_message))
        return profiles

    def _check_configured_columns(self, profiles: list[TableProfile]) -> None:
        names = {name: None for profile in profiles for name in profile.table.names}
        for name in self._settings.columns:
            if make_name_key(name) not in map(make_name_key, names):
                raise UserError(f"no column {name!r}; the columns are {format_truncated_list(names, 12)}")

    def _run_profiles(self, profiles: list[TableProfile]) -> None:
        pending = profiles
        for _ in range(_MAX_PROFILE_PASSES):
            start = 0.0
            if any(profile.timestamps.candidate_orders for profile in pending):
                start = _DATE_ORDER_PROGRESS
                # Each table is scanned once for each candidate order, which is usually twice.
                self._workspace.begin_step(0.0, start, 2 * sum(profile.table.progress_row_count for profile in pending))
                parsers = [profile.timestamps for profile in profiles]
                resolve_date_orders(self._database, parsers, self._settings.date_order)
            pending = [
                profile for profile in self._track_progress(pending, start, _PROFILE_PROGRESS) if profile.run_pass()
            ]
        for profile in profiles:
            profile.check_formats()

    def _add_detected_keys(self, profile: TableProfile) -> TableProfile:
        """Profile the table again after each key column that is detected."""
        settings = self._settings
        while detected_role := detect_key_column(self._database, profile, settings):
            settings = settings.model_copy(update={"columns": settings.columns | detected_role})
            date_order = profile.timestamps.date_order
            profile = TableProfile(self._database, profile.table, settings, self._timezone)
            profile.timestamps.date_order = date_order
            for _ in range(_MAX_PROFILE_PASSES):
                if not profile.run_pass():
                    break
        return profile

    def _skip_metadata_tables(self, profiles: list[TableProfile]) -> list[TableProfile]:
        """Skip a table such as a list of stations: it has one time for each sensor, and no other has its columns."""
        header_counts = Counter(tuple(profile.table.names) for profile in profiles)
        metadata = [
            profile
            for profile in profiles
            if profile.table.file.is_optional
            and header_counts[tuple(profile.table.names)] == 1
            and all(series.span[0] == series.span[1] for series in profile.series)
        ]
        if len(metadata) == len(profiles):
            return profiles
        self._report.skipped_files += [
            f"{profile.table.label} has only one time for each sensor" for profile in metadata
        ]
        return [profile for profile in profiles if profile not in metadata]

    def _find_sources(self, profiles: list[TableProfile]) -> dict[TableProfile, list[Source]]:
        file_sensor_names = derive_sensor_names([profile for profile in profiles if "sensor" not in profile.roles.keys])
        listed_sensors = set(map(fold_name, self._listed_names))
        single_sensor_files = find_single_sensor_files(file_sensor_names)
        sources_by_profile = {}
        for profile in profiles:
            table = profile.table
            is_single_sensor = profile in single_sensor_files
            hints = SensorHints(
                file_sensor_names.get(profile, ""), self._settings.shape, is_single_sensor, listed_sensors
            )
            if sources := find_sources(profile, hints, self._report):
                sources_by_profile[profile] = sources
                self._report.time_formats[profile.describe_timestamps()] += 1
            else:
                self._report.skipped_files.append(
                    f"{table.label} has no numeric column among {format_truncated_list(table.names)}"
                )
        if profiles and not sources_by_profile:
            raise UserError(self._report.skipped_files[-1])
        return sources_by_profile

    def _load_sources(self, sources_by_profile: dict[TableProfile, list[Source]]) -> Recording:
        database = self._database
        sources = [source for sources in sources_by_profile.values() for source in sources]
        catalog, mappings = build_catalog(sources, self._listed_names)
        value_count, remaining_mappings = catalog.feature_indices.shape[1], iter(mappings)
        value_columns = "".join(f", value{index} DOUBLE" for index in range(value_count))
        database.execute(f"CREATE TABLE staged (time BIGINT, source INTEGER{value_columns})")
        rows_sql = "FROM staged"
        for profile in self._track_progress(list(sources_by_profile), _PROFILE_PROGRESS, _LOAD_PROGRESS):
            batches = batch_mappings(list(islice(remaining_mappings, len(sources_by_profile[profile]))))
            with translate_duckdb_errors(profile.table.label):
                for batch in batches:
                    query = prepare_load_query(database, profile, batch, value_count, self._timezone)
                    if len(sources_by_profile) == len(batches) == 1:
                        rows_sql = query  # a single query is sorted without staging
                    else:
                        database.execute(f"INSERT INTO staged {query}")
        database.execute(f"CREATE TABLE readings AS {rows_sql} ORDER BY 1 NULLS LAST, 2")
        database.execute("DROP TABLE staged; DROP TABLE IF EXISTS local_rows")
        database.execute(f"SET memory_limit = '{_ITERATION_MEMORY_LIMIT}'")
        database.execute("SELECT count(time), min(time), max(time) FROM readings")
        ((row_count, first_time, last_time),) = database.fetchall()
        span = (to_datetime(first_time), to_datetime(last_time)) if row_count else None
        return Recording(self._workspace, catalog, self._report, row_count, span)

    def _track_progress(self, profiles: list[TableProfile], start: float, end: float) -> Iterator[TableProfile]:
        """Yield each profile as a progress step, dividing the range from `start` to `end` by file size."""
        offsets = [0, *accumulate(profile.table.file.path.stat().st_size for profile in profiles)]
        for profile, bounds in zip(profiles, pairwise(offsets), strict=True):
            step_start, step_end = (start + (end - start) * offset / offsets[-1] for offset in bounds)
            self._workspace.begin_step(step_start, step_end, profile.table.progress_row_count)
            yield profile
