"""The report's HTML page: the dashboard's own code, which reads embedded responses instead of calling the API."""

import json
from collections.abc import Mapping

from streamdiv.web.assets import find_plotly_script, render_index

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data: blob:; style-src 'unsafe-inline'; img-src data: blob:"
)


def render_page(responses: Mapping[tuple[str, ...], str]) -> bytes:
    """Return the page with packed `responses`, each keyed by its route and the names that identify its resource."""
    # The keys are the only user text that is not Base64-encoded here; escaping `<` keeps them inside the element.
    data = json.dumps(list(responses.items()), separators=(",", ":")).replace("<", "\\u003c")
    scripts = [
        f'<script type="application/json" id="responses">{data}</script>\n'.encode(),
        b'<script type="text/plain" id="plotly">' + find_plotly_script().read_bytes() + b"</script>\n",
    ]
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
    return render_index(head=policy, data=b"".join(scripts))
