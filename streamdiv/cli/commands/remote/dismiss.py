from typing import Annotated

from typer import Argument

from streamdiv.cli import options


def command(
    incident_id: Annotated[str, Argument(metavar="ID", help="An ID from `streamdiv incidents`, open or resolved.")],
    config_file: options.ConfigFile = None,
    http: options.Http = None,
) -> None:
    """Mark an incident as a false alarm.

    A similar anomaly does not alert again, and a stronger one does. A silence is only resolved: later ones
    still alert, and `streamdiv mute --every` covers a regular one.
    """
    from urllib.parse import quote

    from streamdiv.cli.output.daemon import format_undo_hint
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    path = f"/api/incidents/{quote(incident_id, safe='')}/dismiss"
    correction = call_api(load_config(config_file, http=http).web, "POST", path, {})
    print(f"Dismissed {incident_id}.{format_undo_hint(correction)}")
