"""The base class of the sinks that post to a URL."""

import logging
import math
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx

from streamdiv.core.credentials import create_tls_context, read_secret
from streamdiv.sinks.base import AlertRejectedError, Sink, SinkError
from streamdiv.sinks.settings import HttpSinkSettings

IO_TIMEOUT_SECONDS = 15
"""Per connect, read or write. It is below the worker's timeout, so that the error can name the server."""
MAX_RETRY_AFTER_SECONDS = 24 * 3600
"""Bounds the effect of a wrong `Retry-After` header."""
REJECTION_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)
"""These concern a request's body. All others concern the login, the URL or the server, and so apply to every alert."""


class HttpSink(Sink):
    def __init__(self, settings: HttpSinkSettings) -> None:
        for logger_name in ("httpx", "httpcore"):  # they log URLs with tokens
            logging.getLogger(logger_name).setLevel(logging.WARNING)
        self._http_settings = settings
        self._load_credentials()

    def _load_credentials(self) -> None:
        try:
            self._url = httpx.URL(self._http_settings.read_url())
        except httpx.InvalidURL:
            raise SinkError("`url` is not a valid URL") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise SinkError("`url` must be http:// or https:// and a host")
        tls_files = (self._http_settings.ca_file, self._http_settings.cert_file, self._http_settings.key_file)
        if any(tls_files) and self._url.scheme == "http":
            raise SinkError("a certificate is set, but `url` is not encrypted: use https://")
        self._tls_context = create_tls_context(*tls_files)
        proxy_url = self._http_settings.proxy
        try:
            self._proxy = httpx.Proxy(proxy_url.get_secret_value()) if proxy_url else None
        except ValueError, httpx.InvalidURL:
            raise SinkError("`proxy` must be a URL like http://proxy.example:3128") from None
        self._headers = {"user-agent": "streamdiv", "content-type": "application/json"}
        if token := read_secret(self._http_settings.token, self._http_settings.token_file):
            if not (token.isascii() and token.isprintable()):
                raise SinkError("the token must be one line of ASCII")
            self._headers["authorization"] = f"Bearer {token.strip()}"

    @asynccontextmanager
    async def open_connection(self) -> AsyncIterator[None]:
        self._load_credentials()
        async with httpx.AsyncClient(
            verify=self._tls_context,
            headers=self._headers,
            timeout=IO_TIMEOUT_SECONDS,
            proxy=self._proxy,
            trust_env=False,
        ) as self._client:
            yield

    async def _post_json(self, url: httpx.URL, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Post `body` to `url`. A redirect is an error, as following it would send the alert to an unconfigured URL."""
        origin = f"{url.scheme}://{url.netloc.decode()}"
        try:
            async with self._client.stream("POST", url, content=body, headers=headers) as response:
                if not response.is_success:
                    raise _classify_response(origin, response)
        except httpx.HTTPError as error:
            raise SinkError(f"cannot reach {origin}: {_describe_connection_error(error)}") from None


def _classify_response(origin: str, response: httpx.Response) -> SinkError:
    status = response.status_code
    message = f"{origin} answered {status} {httpx.codes.get_reason_phrase(status)}"
    if status == HTTPStatus.GONE:
        advice = "delivery has stopped until a restart or `streamdiv dead-letters --resend`"
        return SinkError(f"{message}; {advice}", retry_after_seconds=math.inf)
    if delay := _parse_retry_after(response.headers.get("retry-after", "")):
        return SinkError(f"{message}; waiting as its Retry-After header requests", retry_after_seconds=delay)
    return AlertRejectedError(message) if status in REJECTION_STATUSES else SinkError(message)


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds that `header` gives as a number or a date, or 0 if it is invalid."""
    try:
        delay = int(header) if header.isdigit() else (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    except ValueError, TypeError:  # TypeError: a date without a zone
        return 0
    return min(max(delay, 0), MAX_RETRY_AFTER_SECONDS)


def _describe_connection_error(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "timed out"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({cause.verify_message}); set ca_file for a private CA"
        if isinstance(cause, ConnectionRefusedError):
            return "connection refused"
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return "the connection failed"
