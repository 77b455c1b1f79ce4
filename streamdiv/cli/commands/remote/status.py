from typer import Exit

from streamdiv.cli import options


def command(config_file: options.ConfigFile = None, http: options.Http = None, as_json: options.Json = False) -> None:
    """Show the status of a running daemon.

    Exits with code 1 if the daemon is unhealthy.
    """
    import json

    from streamdiv.cli.output.daemon import build_status_rows
    from streamdiv.cli.output.formatting import print_table
    from streamdiv.config import load_config
    from streamdiv.web.client import call_api

    status = call_api(load_config(config_file, http=http).web, "GET", "/api/status")
    if as_json:
        print(json.dumps(status, indent=2))
    else:
        print_table(build_status_rows(status))
    if not status["health"]["ok"]:
        raise Exit(1)
