from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamdiv.cli import options


def command(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="The same as --config.")] = None,
    config_file: options.ConfigFile = None,
    broker: options.Broker = None,
    state_directory: Annotated[
        Path | None, Option("--state", metavar="DIR", help="The state directory. Default: streamdiv-state")
    ] = None,
    window: options.Window = None,
    connect: Annotated[bool, Option("--connect", help="Also log in to each broker and subscribe.")] = False,
) -> None:
    """Validate a configuration, and show what `run` would do with it.

    Reads the files that the configuration refers to and writes nothing, so it is safe while a daemon is running.
    """
    import asyncio

    from streamdiv.cli.output.formatting import print_table
    from streamdiv.config import load_config
    from streamdiv.daemon.preflight import check_brokers, check_configuration

    config = load_config(file or config_file, broker=broker, state=state_directory, window=window)
    config.web.check_http()
    rows = [*check_configuration(config), ("HTTP", config.web.http)]
    if connect:
        rows += asyncio.run(check_brokers(config))
    print_table(rows)
    print("The configuration is valid.")
