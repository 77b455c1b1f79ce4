from typing import Annotated

from typer import Argument, Exit

from streamdiv.cli import options


def command(
    sinks: Annotated[list[str] | None, Argument(metavar="SINK", help="Sink names. Default: all sinks.")] = None,
    config_file: options.ConfigFile = None,
    broker: options.Broker = None,
) -> None:
    """Send a test incident to each sink.

    Ignores sink filters and needs no running daemon. Exits with code 1 if a sink fails.
    """
    import asyncio

    from streamdiv.config import load_config
    from streamdiv.sinks.test_alert import send_test_alerts

    errors = asyncio.run(send_test_alerts(load_config(config_file, broker=broker).delivery, sinks or ()))
    width = max(map(len, errors))
    for name, error in errors.items():
        print(f"{name:{width}}  {f'FAILED: {error}' if error else 'ok'}")
    if any(errors.values()):
        raise Exit(1)
