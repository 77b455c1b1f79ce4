"""The dashboard's files, and the page that embeds them. The daemon serves that page, and a report extends it."""

import base64
import json
import re
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin

STATIC_DIRECTORY = Path(__file__).with_name("static")
_RELATIVE_IMPORT = re.compile(r'(?<=from ")\.\.?/[^"]+')


def render_index(*, nonce: str = "", head: str = "", data: bytes = b"") -> bytes:
    """Return the page with its style and its modules inline: fetching each module would take most of its load time.

    `nonce` marks its scripts for a content security policy. `head` and `data` are HTML that precedes them.
    """
    head += f"<style>\n{(STATIC_DIRECTORY / 'style.css').read_text('utf-8')}</style>\n"
    head += f'<script type="importmap" nonce="{nonce}">{_build_import_map()}</script>'
    scripts = data + f'<script type="module" nonce="{nonce}">import "page/main.js";</script>'.encode()
    page = (STATIC_DIRECTORY / "index.html").read_bytes()
    return page.replace(b"<!-- scripts -->", scripts).replace(b"<!-- head -->", head.encode(), 1)


@cache
def _build_import_map() -> str:
    """Map `page/PATH` to a data: URL for each JavaScript module.

    A data: URL cannot resolve relative imports, so each one is rewritten to its key in the map.
    """
    imports = {}
    for path in sorted(STATIC_DIRECTORY.rglob("*.js")):
        specifier = f"page/{path.relative_to(STATIC_DIRECTORY).as_posix()}"
        source = _RELATIVE_IMPORT.sub(partial(_resolve_import, specifier), path.read_text("utf-8"))
        source += f"//# sourceURL={specifier}"  # names the module in stack traces
        imports[specifier] = f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"
    return json.dumps({"imports": imports})


def _resolve_import(importer: str, match: re.Match[str]) -> str:
    return urljoin(importer, match[0])


def find_plotly_script() -> Path:
    """Return the path of plotly.min.js without importing the `plotly` package, which is slow to import."""
    spec = find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'plotly'", name="plotly")
    return Path(spec.origin).with_name("package_data") / "plotly.min.js"
