import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamdiv.cli import options
from streamdiv.core.errors import UserError

if TYPE_CHECKING:
    from streamdiv.config import Config
    from streamdiv.inputs.messages.discovery.sampling import TrafficSample

_PRESETS = (
    "zigbee2mqtt, tasmota, esphome, home-assistant, things-stack, chirpstack, rtl_433, shelly, senml, influx "
    "or sparkplug"
)


def command(
    broker: options.Broker = None,
    duration: Annotated[
        str, Option("--listen", metavar="DURATION", help="How long to sample messages. Ctrl-C stops early.")
    ] = "30s",
    preset: Annotated[str | None, Option("--preset", metavar="NAME", help=f"Detect only {_PRESETS}.")] = None,
    topic: Annotated[
        str | None, Option("--topic", metavar="TOPIC", help="Subscribe only to this filter or template.")
    ] = None,
    timezone: options.Timezone = None,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")] = Path(),
) -> None:
    """Sample a broker's messages, and write a configuration and a sensors table for them."""
    import shlex

    from streamdiv.cli.output.discovery import print_traffic_summary
    from streamdiv.config import load_config
    from streamdiv.core.times import parse_duration
    from streamdiv.inputs.messages.discovery import rendering
    from streamdiv.inputs.messages.discovery.subscriptions import infer_subscriptions
    from streamdiv.inputs.messages.discovery.summary import summarize_traffic

    config = load_config(broker=broker, preset=preset, topic=topic, timezone=timezone)
    settings, timezone = config.messages, config.detection.timezone
    seconds = parse_duration(duration).total_seconds()
    config_path, table_path = output_directory / rendering.CONFIG_NAME, output_directory / rendering.TABLE_NAME
    for path in config_path, table_path:
        if path.exists() or path.is_symlink():
            raise UserError(f"{path} already exists and will not be overwritten; choose another directory with --out")

    sample = _sample_traffic(config, seconds, f"Listening to {settings.address} for {duration}. Ctrl-C stops early.")
    drafts = infer_subscriptions(sample.messages, settings.preset, settings.topic)
    if not drafts:
        raise UserError(_format_no_readings_error(sample))
    summary = summarize_traffic(sample, drafts, timezone)
    print_traffic_summary(summary, sample, drafts)

    # Spreadsheets need a byte-order mark to decode non-ASCII text as UTF-8.
    table = rendering.render_sensor_table(summary)
    _create_file(table_path, table.encode("utf-8" if table.isascii() else "utf-8-sig"))
    _create_file(config_path, rendering.render_config(settings, drafts, sample, summary, timezone).encode())
    print(f"\nWrote {config_path} and {table_path}. Optionally assign groups in the table, then run:")
    environment = "STREAMDIV_PASSWORD=... " if rendering.needs_password(settings) else ""
    print(f"  {environment}streamdiv run --config {shlex.quote(str(config_path))}")


def _sample_traffic(config: Config, seconds: float, start_message: str) -> TrafficSample:
    """Collect messages for `seconds`, or until Ctrl-C."""
    import asyncio
    from functools import partial

    from streamdiv.inputs.messages.discovery.sampling import TrafficSample, collect_sample

    # `#` is tried first, because devices may use non-default topics. Some brokers refuse it.
    configured_filters = config.list_sources()[0].filters
    filter_sets = [configured_filters] if config.messages.topic else [("#",), configured_filters]
    print_start_message = partial(print, start_message, file=sys.stderr, flush=True)
    sample = TrafficSample()
    try:
        asyncio.run(collect_sample(config.messages, sample, seconds, filter_sets, print_start_message))
    except KeyboardInterrupt:
        if not sample.start:
            raise
    return sample


def _format_no_readings_error(sample: TrafficSample) -> str:
    from streamdiv.inputs.messages.rejections import format_example

    if not sample.messages:
        return (
            "no message was received: sample for longer (--listen 10m), specify the device format (--preset), "
            "or check that this user may subscribe to the devices' topics"
        )
    example = format_example(sample.messages[-1].topic, sample.messages[-1].payload, "")
    return f"no readings were found in {len(sample.messages):,} messages, such as: {example}; try a longer --listen"


def _create_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`, which must not exist."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
