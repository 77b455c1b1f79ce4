from pathlib import Path
from typing import Annotated

from typer import Option

from streamdiv.cli import options


def command(
    config_file: options.ConfigFile = None,
    broker: options.Broker = None,
    topic: Annotated[
        str | None, Option("--topic", metavar="TOPIC", help="A template or filter. Default: sensors/{group}/{sensor}")
    ] = None,
    preset: Annotated[
        str | None, Option("--preset", metavar="NAME", help="A device format, such as tasmota or zigbee2mqtt.")
    ] = None,
    sensors: options.SensorsTable = None,
    window: options.Window = None,
    warmup: options.Warmup = None,
    timezone: options.Timezone = None,
    state_directory: Annotated[
        Path | None, Option("--state", metavar="DIR", help="The state directory. Default: streamdiv-state")
    ] = None,
    warm_start: Annotated[
        Path | None, Option("--warm-start", metavar="DIR", help="Initialize the detectors from `scan --out DIR`.")
    ] = None,
    http: options.Http = None,
    log_format: Annotated[str | None, Option("--log-format", metavar="text|json", help="Default: text")] = None,
    cluster: options.Cluster = None,
) -> None:
    """Subscribe to a broker's readings, detect anomalies and publish alerts.

    Runs until SIGTERM or Ctrl-C, and resumes from its last position when restarted with the same --state.
    """
    import asyncio

    from streamdiv.config import load_config
    from streamdiv.daemon.logs import configure_logging

    config = load_config(
        config_file,
        broker=broker,
        topic=topic,
        preset=preset,
        sensors=sensors,
        window=window,
        warmup=warmup,
        timezone=timezone,
        state=state_directory,
        warm_start=warm_start,
        http=http,
        log_format=log_format,
    )
    config.list_sources()  # validates the broker settings before the slow imports
    config.web.check_http()
    configure_logging(config.daemon.log_format, config.daemon.log_level)

    from streamdiv.cli.serving import serve_until_stopped

    if cluster:
        from streamdiv.cluster.connection import connect_to_ray

        with connect_to_ray(cluster):
            from streamdiv.cluster.coordinator import Coordinator

            asyncio.run(serve_until_stopped(Coordinator(config, config.cluster), config.web))
    else:
        from streamdiv.cli.first_run import enable_parallel_compilation
        from streamdiv.daemon.service import Daemon

        enable_parallel_compilation()
        asyncio.run(serve_until_stopped(Daemon(config), config.web))
