"""A broker's address, credentials and certificates."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_serializer, field_validator

from streamdiv.core.errors import UserError

_HTTPS_PORT = 443
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": _HTTPS_PORT}
_AWS_CERTIFICATE_ALPN = "x-amzn-mqtt-ca"


@dataclass(frozen=True, slots=True)
class BrokerAddress:
    """A parsed broker URL. `str` and `repr` omit the credentials and the query, which may contain secrets."""

    scheme: str
    host: str
    port: int
    path: str
    query: str = field(repr=False)
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        # No error message includes `url`: the password cannot be located in a malformed one.
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise UserError(
                "the broker's URL has an invalid host or port; expected a URL like mqtt://localhost:1883"
            ) from None
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise UserError(
                "the broker's URL must be mqtt://, mqtts://, ws:// or wss:// and a host, like mqtt://localhost"
            )
        if "@" in parts.path + parts.query + parts.fragment:
            raise UserError("percent-encode the credentials in the broker's URL, or set STREAMDIV_PASSWORD instead")
        if parts.scheme.startswith("mqtt") and (parts.path.strip("/") or parts.query):
            raise UserError(f"an {parts.scheme}:// URL cannot have a path or query; set `topic` instead")
        username, password = (unquote(part) if part else None for part in (parts.username, parts.password))
        port = _DEFAULT_PORTS[parts.scheme] if port is None else port
        return cls(parts.scheme, parts.hostname, port, parts.path, parts.query, username, password)

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket_path(self) -> str | None:
        if self.scheme.startswith("mqtt"):
            return None
        return (self.path or "/mqtt") + (f"?{self.query}" if self.query else "")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path.rstrip('/')}"


class BrokerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    broker: str | None = Field(default=None, repr=False)
    """The URL as given, which may contain a password. Display `address` instead."""
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    """The certificate of a private certificate authority, trusted instead of the system's."""
    cert_file: Path | None = None
    """A client certificate. The file may also contain its key."""
    key_file: Path | None = None
    alpn: str | None = Field(default=None, pattern=r"^[!-~]{1,255}$")
    """The protocol name to offer in the TLS handshake. See `select_alpn_protocols` for the default."""
    mqtt_version: Literal["auto", "5", "3.1.1"] = "auto"

    @field_validator("broker")
    @classmethod
    def _validate_url(cls, url: str | None) -> str | None:
        if url is not None:
            BrokerAddress.parse(url)
        return url

    @field_validator("mqtt_version", mode="before")
    @classmethod
    def _coerce_version(cls, version: object) -> str:
        return str(version)

    @field_serializer("broker", when_used="json-unless-none")
    def _serialize_without_secrets(self, url: str) -> str:
        return str(BrokerAddress.parse(url))

    @property
    def address(self) -> BrokerAddress:
        if self.broker is None:
            raise UserError("no broker is set: pass --broker URL, set STREAMDIV_BROKER, or set `broker` in the file")
        return BrokerAddress.parse(self.broker)

    def select_alpn_protocols(self) -> list[str]:
        """Return the ALPN names to offer. A broker that shares port 443 with HTTPS needs one to recognize MQTT."""
        if self.alpn:
            return [self.alpn]
        if (self.address.scheme, self.address.port) != ("mqtts", _HTTPS_PORT):
            return []
        return [_AWS_CERTIFICATE_ALPN, "mqtt"] if self.cert_file else ["mqtt"]
