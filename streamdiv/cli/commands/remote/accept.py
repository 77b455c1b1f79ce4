from typing import Annotated

from typer import Argument

from streamdiv.cli import options


def command(
    incident_id: Annotated[str, Argument(metavar="ID", help="An ID from `streamdiv incidents`.")],
    config_file: options.ConfigFile = None,
    http: options.Http = None,
) -> None:
    """Accept an incident's readings as the new normal, and resolve it."""
    from urllib.parse import quote

    from streamdiv.cli.output.daemon import format_undo_hint
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    path = f"/api/incidents/{quote(incident_id, safe='')}/accept"
    response = call_api(load_config(config_file, http=http).web, "POST", path, {})
    print(f"Accepted {incident_id} as the new normal.{format_undo_hint(response['correction'])}")
