from typing import Annotated

from typer import Option

from streamdiv.cli import options


def command(
    undo_id: Annotated[str | None, Option("--undo", metavar="ID", help="Undo this correction.")] = None,
    config_file: options.ConfigFile = None,
    http: options.Http = None,
    as_json: options.Json = False,
) -> None:
    """List dismissals, resets and acceptances, or undo one."""
    import json
    import sys
    from urllib.parse import quote

    from streamdiv.cli.output.daemon import build_correction_rows
    from streamdiv.cli.output.formatting import print_table
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    settings = load_config(config_file, http=http).web
    if undo_id is None:
        response = call_api(settings, "GET", "/api/corrections")
    else:
        response = call_api(settings, "DELETE", f"/api/corrections/{quote(undo_id, safe='')}")
    if as_json:
        print(json.dumps(response, indent=2))
    elif undo_id is not None:
        print(f"Undid {undo_id}. Resolved incidents stay resolved; a fault that persists or recurs opens a new one.")
    elif response:
        print_table(build_correction_rows(response))
    else:
        print("No corrections.", file=sys.stderr)
