"""The `streamdiv` command."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module

import typer

from streamdiv.cli import commands
from streamdiv.core.errors import UserError

_GC_THRESHOLD = 50_000  # at a threshold of 700, cycle collection takes 10% of the import and compile time
_USAGE_EXIT_CODE = 2


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def describe_program() -> None:
        """Detect groups of sensors that deviate from their peers or from their own history."""

    modules = pkgutil.walk_packages(commands.__path__, f"{commands.__name__}.")
    paths = {module.name.rpartition(".")[2]: module.name for module in modules if not module.ispkg}
    for name, path in sorted(paths.items()):
        app.command(name.replace("_", "-"))(import_module(path).command)
    return app


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collection at exit, which takes 20% of a small scan
    try:
        build_app()(prog_name="streamdiv")
    except UserError as error:
        print(f"streamdiv: {error}", file=sys.stderr)
        sys.exit(_USAGE_EXIT_CODE)
