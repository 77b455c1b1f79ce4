import sys
from typing import Annotated

from typer import Option

from streamdiv.cli import options


def command(
    http: options.Http = None,
    stay: Annotated[
        bool | None,
        Option("--stay/--no-stay", help="Keep running until Ctrl-C. Default: only on a terminal."),
    ] = None,
) -> None:
    """Demonstrate fault detection on a simulated network.

    Runs a broker, a simulator, the daemon and its dashboard in one process, on the loopback interface. Takes about a
    minute and leaves no files.
    """
    import asyncio

    from streamdiv.config import load_config

    web = load_config(http=http).web
    web.check_http()

    from streamdiv.cli.demo import Demo
    from streamdiv.cli.first_run import enable_parallel_compilation
    from streamdiv.simulation import load_scenario

    demo = Demo(load_scenario("demo"), web, allow_free_port=http is None)
    enable_parallel_compilation()
    demo.precompile()
    asyncio.run(demo.run(stay=sys.stdout.isatty() if stay is None else stay))
