from typing import Annotated

from typer import Argument, Option

from streamdiv.cli import options
from streamdiv.core.errors import UserError


def command(
    incident_id: Annotated[str | None, Argument(metavar="[ID]", help="Select only this incident's alerts.")] = None,
    sink: Annotated[str | None, Option("--sink", metavar="SINK", help="Select only this sink's alerts.")] = None,
    resend: Annotated[bool, Option("--resend", help="Send them again, and resume a stopped sink.")] = False,
    discard: Annotated[bool, Option("--discard", help="Delete them.")] = False,
    config_file: options.ConfigFile = None,
    http: options.Http = None,
    as_json: options.Json = False,
) -> None:
    """List, resend or discard the alerts that sinks have rejected."""
    import json
    import sys
    from urllib.parse import urlencode

    from streamdiv.cli.output.daemon import build_dead_letter_rows
    from streamdiv.cli.output.formatting import format_count, print_table
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    if resend and discard:
        raise UserError("specify either --resend or --discard")
    settings = load_config(config_file, http=http).web
    selection = {key: value for key, value in (("sink", sink), ("incident", incident_id)) if value is not None}
    if resend or discard:
        response = call_api(settings, "POST", f"/api/dead-letters/{'resend' if resend else 'discard'}", selection)
    else:
        response = call_api(settings, "GET", f"/api/dead-letters?{urlencode(selection)}")
    if as_json:
        print(json.dumps(response, indent=2))
    elif resend:
        print(f"Resending {format_count(response['resending'], 'alert')}. Each stays listed until it is delivered.")
    elif discard:
        print(f"Discarded {format_count(response['discarded'], 'alert')}.")
    elif response:
        print_table(build_dead_letter_rows(response))
    else:
        print("No dead letters.", file=sys.stderr)
