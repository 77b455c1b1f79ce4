from typing import Annotated

from typer import Argument, Option

from streamdiv.cli import options
from streamdiv.core.errors import UserError


def command(
    target_id: Annotated[str | None, Argument(metavar="[ID]", help="An incident ID, or a mute ID with --end.")] = None,
    duration: Annotated[str, Option("--for", metavar="DURATION", help="The duration of the mute.")] = "1h",
    start: Annotated[
        str | None,
        Option(
            "--from", metavar="TIME", help="Start then, as in 2026-03-07T08:00; by default in the daemon's timezone."
        ),
    ] = None,
    every: Annotated[str | None, Option("--every", metavar="DURATION", help="Repeat, as in 1d or 7d.")] = None,
    feature: Annotated[str | None, Option("--feature", metavar="FEATURE", help="Mute only this feature.")] = None,
    group: Annotated[str | None, Option("--group", metavar="GROUP", help="Mute a group's incidents.")] = None,
    sensor: Annotated[str | None, Option("--sensor", metavar="SENSOR", help="Mute a sensor's incidents.")] = None,
    site: Annotated[
        str | None, Option("--site", metavar="SITE", help="Mute a site, or restrict --group or --sensor to it.")
    ] = None,
    mute_all: Annotated[bool, Option("--all", help="Mute every incident.")] = False,
    end_mute: Annotated[bool, Option("--end", help="Remove the mute with this ID.")] = False,
    config_file: options.ConfigFile = None,
    http: options.Http = None,
) -> None:
    """Suppress alert delivery for a duration.

    Detection continues. An incident that is still open when its mute ends is sent then.
    """
    from urllib.parse import quote

    from streamdiv.cli.output.daemon import format_mute
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    settings = load_config(config_file, http=http).web
    target = {"incident": target_id, "site": site, "group": group, "sensor": sensor, "feature": feature}
    if end_mute:
        if not target_id:
            raise UserError("--end requires a mute ID; `streamdiv status` lists them")
        call_api(settings, "DELETE", f"/api/mutes/{quote(target_id, safe='')}")
        print(f"Ended the mute {target_id}.")
    elif (mute_all and any((target_id, site, group, sensor))) or not (mute_all or any(target.values())):
        raise UserError("specify either a target (an incident ID, --group, --sensor, --feature or --site) or --all")
    else:
        request = {"duration": duration, "from": start, "every": every} | target
        print(f"Muted {format_mute(call_api(settings, 'POST', '/api/mutes', request))}")
