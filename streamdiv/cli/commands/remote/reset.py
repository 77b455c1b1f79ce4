from typing import Annotated

from typer import Option

from streamdiv.cli import options


def command(
    sensor: Annotated[str, Option("--sensor", metavar="SENSOR", help="The sensor that was replaced or recalibrated.")],
    group: Annotated[
        str | None, Option("--group", metavar="GROUP", help="Its group, if the name is ambiguous.")
    ] = None,
    site: Annotated[str | None, Option("--site", metavar="SITE", help="Its site, if the name is ambiguous.")] = None,
    config_file: options.ConfigFile = None,
    http: options.Http = None,
) -> None:
    """Learn a sensor again.

    What was learned about the sensor is discarded, and its open faults end. Its history is kept.
    """
    from streamdiv.cli.output.daemon import format_target, format_undo_hint
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    target = {"site": site, "group": group, "sensor": sensor}
    correction = call_api(load_config(config_file, http=http).web, "POST", "/api/resets", target)
    print(f"Learning {format_target(correction)} again.{format_undo_hint(correction)}")
