"""The HTTP client through which commands query a running daemon."""

from typing import Any

import httpx

from streamdiv.core.errors import UserError
from streamdiv.web.settings import WebSettings, format_local_url, split_address

REQUEST_TIMEOUT_SECONDS = 30


def call_api(settings: WebSettings, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
    """Send one request and return the decoded JSON response. Raise `UserError` for any failure."""
    url = format_local_url(*split_address(settings.http))
    token = settings.read_http_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        # `trust_env=False` keeps the token from proxies. The URL is plain HTTP, so no CA certificates are loaded.
        with httpx.Client(
            base_url=url, headers=headers, trust_env=False, verify=False, timeout=REQUEST_TIMEOUT_SECONDS
        ) as client:
            response = client.request(method, path, json=body)
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise UserError(f"no daemon answers at {url} ({error}); start `streamdiv run`, or set --http") from None
    try:
        content = response.json()
        if response.is_success:
            return content
        message = content["error"]
    except ValueError, KeyError, TypeError:
        message = f"unexpected response from {url} (HTTP {response.status_code}): it is not a streamdiv server"
    raise UserError(message)
