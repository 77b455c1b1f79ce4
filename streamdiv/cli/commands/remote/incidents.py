from typing import Annotated

from typer import Argument, Option

from streamdiv.cli import options


def command(
    incident_id: Annotated[str | None, Argument(metavar="[ID]", help="Show this incident's alerts.")] = None,
    open_only: Annotated[bool, Option("--open", help="Omit resolved incidents.")] = False,
    site: Annotated[str | None, Option("--site", metavar="SITE", help="List only this site's incidents.")] = None,
    limit: Annotated[
        int, Option("--limit", metavar="N", min=1, max=10_000, help="The maximum number of incidents.")
    ] = 50,
    config_file: options.ConfigFile = None,
    http: options.Http = None,
    as_json: options.Json = False,
) -> None:
    """List a running daemon's open and recent incidents."""
    import json
    import sys
    from urllib.parse import quote, urlencode

    from streamdiv.cli.output.daemon import build_alert_rows, build_incident_rows
    from streamdiv.cli.output.formatting import print_table
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    query = {"open": open_only, "limit": limit} | ({"site": site} if site else {})
    path = f"/api/incidents/{quote(incident_id, safe='')}" if incident_id else f"/api/incidents?{urlencode(query)}"
    response = call_api(load_config(config_file, http=http).web, "GET", path)
    if as_json:
        print(json.dumps(response, indent=2))
    elif response:
        print_table(build_alert_rows(response["alerts"]) if incident_id else build_incident_rows(response))
    else:
        print("No open incidents." if open_only else "No incidents.", file=sys.stderr)
