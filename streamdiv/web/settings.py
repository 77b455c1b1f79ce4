"""Settings for the HTTP server's address and access control."""

from ipaddress import ip_address
from pathlib import Path

from pydantic import BaseModel, SecretStr, field_validator

from streamdiv.core.credentials import read_secret
from streamdiv.core.errors import UserError


def split_address(address: str) -> tuple[str, int]:
    """Parse `HOST:PORT`, where an IPv6 host is in brackets."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"{address!r} is not HOST:PORT; expected an address such as 127.0.0.1:8750")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def format_local_url(host: str, port: int) -> str:
    """Return the URL at which a local client reaches a server that listens on `host` and `port`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


class WebSettings(BaseModel):
    http: str = "127.0.0.1:8750"
    http_token: SecretStr | None = None
    """Required unless the host is a loopback address."""
    http_token_file: Path | None = None
    http_hosts: list[str] = []
    """The host names under which a reverse proxy serves the dashboard."""

    @field_validator("http")
    @classmethod
    def _validate_address(cls, address: str) -> str:
        split_address(address)
        return address

    def read_http_token(self) -> str | None:
        token = read_secret(self.http_token, self.http_token_file)
        if token is not None and not (token.strip() and token.isascii() and token.isprintable()):
            raise UserError("the HTTP token (http_token or http_token_file) must be one line of ASCII, and not empty")
        return token and token.strip()

    def check_http(self) -> None:
        """Raise `UserError` for a non-loopback host without a token. Only commands that serve HTTP call this."""
        host, _ = split_address(self.http)
        if not self.read_http_token() and not is_loopback(host):
            raise UserError(
                f"listening on {host} exposes the dashboard to other machines and needs a token: "
                "set STREAMDIV_HTTP_TOKEN or http_token_file"
            )
