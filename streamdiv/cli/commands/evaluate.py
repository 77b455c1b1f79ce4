from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from streamdiv.cli import options

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")


def command(
    files: options.Files,
    config_file: options.ConfigFile = None,
    sensors: options.SensorsTable = None,
    window: options.Window = None,
    warmup: options.Warmup = None,
    labels: Annotated[
        str | None,
        Option(
            "--labels", metavar="COLUMN|FILE", help="A column that is nonzero during faults, or a table of intervals."
        ),
    ] = None,
    trial_count: Annotated[
        int | None,
        Option("--trials", metavar="N", min=0, help="Faults of each kind and size. Default: 10, or 0 with --labels."),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="KIND",
            help="offset, drift, noise, spikes, gain, stuck, outage, implausible, flipping, outliers, missing or "
            "dropout. Repeatable.",
        ),
    ] = None,
    features: Annotated[
        list[str] | None, Option("--feature", metavar="NAME", help="Inject faults into this feature only. Repeatable.")
    ] = None,
    length: Annotated[
        str | None, Option("--length", metavar="DURATION", help="The duration of each fault. Default: four windows.")
    ] = None,
    one_sensor: Annotated[
        bool, Option("--one-sensor", help="Inject each fault into one sensor instead of a whole group.")
    ] = False,
    whole_site: Annotated[bool, Option("--whole-site", help="Inject each fault into all groups of a site.")] = False,
    from_start: Annotated[
        bool, Option("--from-start", help="Start each fault at the first reading, so that it spans the warm-up.")
    ] = False,
    every: Annotated[
        str | None,
        Option("--every", metavar="DURATION", help="Repeat each fault at this interval from the first reading on."),
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="N", min=0, help="The random seed for fault placement.")] = 0,
    as_json: options.Json = False,
    timezone: options.Timezone = None,
    date_order: options.DateOrder = None,
    shape: options.Shape = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    columns: options.Column = None,
    header: options.Header = None,
) -> None:
    """Measure alert rates and detection limits on a recording.

    Counts the alerts on the unmodified recording, then injects faults and reports the smallest detectable size and the
    detection delay of each kind. With --labels, scores the detector against known faults.
    """
    from streamdiv.cli.first_run import enable_parallel_compilation
    from streamdiv.cli.output.evaluation import print_evaluation
    from streamdiv.cli.output.progress import show_progress
    from streamdiv.cli.recordings import list_layout_warnings, open_recording, print_input_summary
    from streamdiv.config import load_config
    from streamdiv.core.readings import Readings
    from streamdiv.core.times import parse_duration
    from streamdiv.inputs.tabular.sensors_table import read_layout
    from streamdiv.offline.evaluation.evaluate import (
        InjectionPlan,
        evaluate_recording,
        resolve_sensors,
        split_label_column,
    )
    from streamdiv.offline.evaluation.label_table import read_label_table
    from streamdiv.offline.scan import adapt_settings

    enable_parallel_compilation()
    file_flags = {"date_order": date_order, "shape": shape, "missing": missing, "decimal": decimal, "columns": columns}
    config = load_config(
        config_file, sensors=sensors, window=window, warmup=warmup, timezone=timezone, header=header, **file_flags
    )
    layout = read_layout(config.files.sensors)
    if trial_count is None:
        trial_count = 0 if labels else InjectionPlan.trial_count
    plan = InjectionPlan(
        trial_count=trial_count,
        kinds=kinds or (),
        features=features or (),
        length=None if length is None else parse_duration(length),
        one_sensor=one_sensor,
        whole_site=whole_site,
        from_start=from_start,
        every=None if every is None else parse_duration(every),
        seed=seed,
    )
    label_column = labels if labels and not _is_table_path(labels) else None
    file_settings = config.files
    if label_column:
        file_settings = file_settings.model_copy(update={"columns": file_settings.columns | {label_column: "keep"}})
    with open_recording(files, file_settings, config.detection.timezone) as recording:
        print_input_summary(list_layout_warnings(layout, recording))
        settings = adapt_settings(config.detection, recording)
        readings: Iterable[Readings] = recording
        events = None
        if label_column:
            readings, events = split_label_column(recording, label_column, layout)
        elif labels:
            resolved_sensors = resolve_sensors(recording.sensors, layout)
            events = read_label_table(Path(labels), resolved_sensors, settings.timezone, file_settings.date_order)
        with show_progress("Evaluating") as report_progress:
            evaluation = evaluate_recording(readings, settings, layout, plan, events, report_progress)
    if as_json:
        print(evaluation.model_dump_json(indent=2, ensure_ascii=True))
    else:
        print_evaluation(evaluation, trial_count)


def _is_table_path(labels: str) -> bool:
    """Return whether the value of `--labels` is a file path rather than a column name."""
    return labels.lower().endswith(_TABLE_SUFFIXES) or Path(labels).is_file()
