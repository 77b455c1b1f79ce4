from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamdiv.cli import options

if TYPE_CHECKING:
    from streamdiv.core.layout import Layout
    from streamdiv.core.readings import Readings

_MAX_ESTIMATE_SECONDS = 1e11  # keeps the estimate within the range of `timedelta`


def command(
    files: options.Files,
    broker: options.Broker = None,
    speed: Annotated[
        str, Option("--speed", metavar="N|max", help="A multiple of real time; max publishes without delay.")
    ] = "1",
    topic: Annotated[
        str, Option("--topic", metavar="TEMPLATE", help="The topic template to publish to.")
    ] = "sensors/{group}/{sensor}",
    sensors: options.SensorsTable = None,
    config_file: options.ConfigFile = None,
    timezone: options.Timezone = None,
    date_order: options.DateOrder = None,
    shape: options.Shape = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    columns: options.Column = None,
    header: options.Header = None,
) -> None:
    """Publish a recording to a broker, with its original timestamps."""
    import asyncio
    import time

    from streamdiv.cli.output.formatting import format_rounded_duration
    from streamdiv.cli.output.progress import show_progress
    from streamdiv.cli.recordings import list_layout_warnings, open_recording, print_input_summary
    from streamdiv.config import load_config
    from streamdiv.inputs.tabular.sensors_table import read_layout
    from streamdiv.mqtt.message_format import parse_publish_template
    from streamdiv.mqtt.publisher import publish_readings

    speed_factor = options.parse_speed(speed)
    parse_publish_template(topic)  # reject an invalid template before the files are read
    file_flags = {"date_order": date_order, "shape": shape, "missing": missing, "decimal": decimal, "columns": columns}
    config = load_config(config_file, broker=broker, sensors=sensors, timezone=timezone, header=header, **file_flags)
    address, layout = config.messages.address, read_layout(config.files.sensors)
    with open_recording(files, config.files, config.detection.timezone) as recording:
        print_input_summary(list_layout_warnings(layout, recording))
        if speed_factor and recording.start and recording.end:
            seconds = min((recording.end - recording.start).total_seconds() / speed_factor, _MAX_ESTIMATE_SECONDS)
            estimate = format_rounded_duration(timedelta(seconds=seconds))
            print_input_summary([("Speed", f"{speed_factor:g}, so this takes {estimate}; --speed max has no delay")])
        total_count, start_time = max(len(recording), 1), time.monotonic()
        with show_progress("Publishing") as report_progress:
            published_count = asyncio.run(
                publish_readings(
                    config.messages,
                    _apply_layout(recording, layout) if layout.sensors else recording,
                    speed=speed_factor,
                    topic=topic,
                    on_progress=lambda count: report_progress(count / total_count),
                )
            )
    print(f"Published {published_count:,} readings to {address} in {time.monotonic() - start_time:.1f}s.")


def _apply_layout(batches: Iterable[Readings], layout: Layout) -> Iterator[Readings]:
    """Add the groups and positions from `layout` to each batch, so that the subscriber needs no sensors table."""
    from dataclasses import replace

    from streamdiv.core.layout import DEFAULT_SITE

    resolved_sensors = None
    for readings in batches:  # all batches of a recording have the same sensors
        resolved_sensors = resolved_sensors or tuple(
            sensor._replace(site=None) if sensor.site == DEFAULT_SITE else sensor
            for sensor in map(layout.resolve_sensor, readings.sensors)
        )
        yield replace(readings, sensors=resolved_sensors)
