"""Access control for the HTTP server.

Without a token the server listens on loopback, where the threat is a web page in the operator's browser. Its requests
are identified by `Origin` or `Sec-Fetch-Site` or, after DNS rebinding to 127.0.0.1, by `Host`.
"""

import base64
import hmac
import secrets
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamdiv.web.settings import is_loopback

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{nonce}'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = [
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def make_error_response(status_code: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status_code, headers)


class AccessMiddleware:
    """ASGI middleware that rejects unauthorized requests, and sets `trusted` and `nonce` in the state of others."""

    def __init__(self, app: ASGIApp, *, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._token = token
        self._allowed_hosts = {_parse_host_name(host) for host in allowed_hosts} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        nonce = scope.setdefault("state", {})["nonce"] = secrets.token_urlsafe(16)
        policy = b"content-security-policy", _CONTENT_SECURITY_POLICY.format(nonce=nonce).encode()

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], policy, *_SECURITY_HEADERS]
                MutableHeaders(scope=message).setdefault("cache-control", "private, no-cache")
            await send(message)

        await (self._check_access(scope) or self._app)(scope, receive, send_with_security_headers)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return the error response for a rejected request, or None to let it through."""
        headers = Headers(scope=scope)
        host = _parse_host_name(headers.get("host", ""))
        if not self._token and not is_loopback(host) and host not in self._allowed_hosts:
            return make_error_response(403, "Host is not allowed; use localhost, or add the name to http_hosts")
        if self._is_cross_origin(scope["method"], headers):
            return make_error_response(403, "cross-origin requests are not allowed")
        is_trusted = not self._token or hmac.compare_digest(_extract_token(headers), self._token.encode())
        if not is_trusted and scope["path"] != "/healthz":
            return make_error_response(
                401,
                "the daemon's token is missing or wrong; set STREAMDIV_HTTP_TOKEN, or give it as the password",
                {"WWW-Authenticate": 'Basic realm="streamdiv"'},
            )
        # An HTML form cannot send JSON, and a cross-origin script needs a CORS preflight, which is never approved.
        if scope["method"] == "POST" and headers.get("content-type", "").partition(";")[0] != "application/json":
            return make_error_response(415, "expected Content-Type: application/json")
        scope["state"]["trusted"] = is_trusted
        return None

    def _is_cross_origin(self, method: str, headers: Headers) -> bool:
        if fetch_site := headers.get("sec-fetch-site"):
            is_navigation = method == "GET" and headers.get("sec-fetch-dest") == "document"
            return fetch_site not in ("same-origin", "none") and not is_navigation
        # Browsers send Sec-Fetch-Site only to loopback addresses and over HTTPS.
        if origin := headers.get("origin"):
            return origin.partition("://")[2] != headers.get("host")
        return False


def _parse_host_name(address: str) -> str:
    try:
        return urlsplit(f"//{address}").hostname or ""
    except ValueError:
        return ""


def _extract_token(headers: Headers) -> bytes:
    """Return the bearer token, or else the password of Basic authentication, which browsers use with any user name."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.encode()
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
