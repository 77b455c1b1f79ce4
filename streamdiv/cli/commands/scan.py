from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamdiv.cli import options
from streamdiv.cli.output.progress import show_progress
from streamdiv.core.errors import UserError

if TYPE_CHECKING:
    from streamdiv.core.readings import Readings
    from streamdiv.inputs.files import Recording

_MAX_NAMED_FILES = 2


def command(
    files: options.Files,
    config_file: options.ConfigFile = None,
    sensors: options.SensorsTable = None,
    window: options.Window = None,
    warmup: options.Warmup = None,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write a report, the alerts, scores and tables here.")
    ] = None,
    annotate: Annotated[
        bool, Option("--annotate", help="Also write each value with its expected value, band and quality flag.")
    ] = False,
    timezone: options.Timezone = None,
    date_order: options.DateOrder = None,
    shape: options.Shape = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    columns: options.Column = None,
    header: options.Header = None,
    cluster: options.Cluster = None,
) -> None:
    """Find incidents in recorded readings."""
    from streamdiv.cli.first_run import enable_parallel_compilation
    from streamdiv.cli.output.scan import print_scan
    from streamdiv.cli.recordings import list_layout_warnings, open_recording, print_input_summary
    from streamdiv.config import load_config
    from streamdiv.core.text import format_truncated_list
    from streamdiv.inputs.tabular.sensors_table import read_layout
    from streamdiv.offline.annotate import write_annotations
    from streamdiv.offline.scan import adapt_settings, scan
    from streamdiv.offline.scan_files import write_scan_files
    from streamdiv.web.report import write_report

    if annotate and not output_directory:
        raise UserError("--annotate needs --out DIR, the directory for annotated.parquet")
    enable_parallel_compilation()
    file_flags = {"date_order": date_order, "shape": shape, "missing": missing, "decimal": decimal, "columns": columns}
    config = load_config(
        config_file, sensors=sensors, window=window, warmup=warmup, timezone=timezone, header=header, **file_flags
    )
    layout = read_layout(config.files.sensors)
    with ExitStack() as stack:
        if cluster:
            from streamdiv.cluster.connection import connect_to_ray

            stack.enter_context(connect_to_ray(cluster))  # reports a missing Ray, which the next import needs
            from streamdiv.cluster.scan import RemoteScan
        recording = stack.enter_context(open_recording(files, config.files, config.detection.timezone))
        settings = adapt_settings(config.detection, recording)
        warnings = list_layout_warnings(layout, recording) + [
            ("Check", f"the configuration has settings for {name!r}, which is not a feature of the recording")
            for name in sorted(settings.features.keys() - recording.features)
        ]
        print_input_summary(warnings)
        if output_directory:
            with _translate_write_errors(output_directory):  # fail before the scan rather than after it
                output_directory.mkdir(parents=True, exist_ok=True)
        needs_annotations = bool(output_directory)  # the report has every sensor's readings
        result = scan(
            _iterate_with_progress(recording),
            settings,
            layout,
            snapshots=bool(output_directory),
            annotate=needs_annotations,
            create_scanner=RemoteScan(settings, layout, needs_annotations).start_site if cluster else None,
        )
        result.input_name = format_truncated_list([path.name for path in files], _MAX_NAMED_FILES)
        result.input_summary = recording.describe() + warnings
        report_path = None
        if output_directory:
            with _translate_write_errors(output_directory):
                write_scan_files(result, output_directory, decimal_comma=recording.decimal_comma)
                write_report(result, report_path := output_directory / "report.html")
                annotated_path = output_directory / "annotated.parquet"
                annotated_path.unlink(missing_ok=True)  # an earlier scan's file would not match the others
                if annotate:
                    write_annotations(result, recording, layout, annotated_path)
    print_scan(result, report_path)


def _iterate_with_progress(recording: Recording) -> Iterator[Readings]:
    with show_progress("Scanning") as report_progress:
        for batch, fraction in recording.iter_with_progress():
            yield batch
            report_progress(fraction)


@contextmanager
def _translate_write_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {error.filename or output_directory}: {error.strerror or error}") from None
