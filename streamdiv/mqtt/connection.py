"""Connection to a broker, with protocol version fallback and a specific error for each kind of failure."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.client import WebsocketConnectionError
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from streamdiv.core.credentials import create_tls_context, read_secret
from streamdiv.core.errors import UserError
from streamdiv.mqtt.client import Client
from streamdiv.mqtt.errors import BrokerError, BrokerRefusedError, ConnectionClosedError
from streamdiv.mqtt.settings import BrokerAddress, BrokerSettings

_LOGIN_FAILURE_REASONS = ("Bad user name or password", "Not authorized")
_TRANSIENT_REASONS = ("Server unavailable", "Server busy", "Connection rate exceeded", "Quota exceeded")
_VERSION_FAILURE_REASONS = ("Unsupported protocol version", "Malformed packet", "Protocol error")
_FALLBACK_TIMEOUT = 3.0  # seconds without a response to MQTT 5 before 3.1.1 is tried
_KEEPALIVE_SECONDS = 30  # a dead connection is detected within about a minute
_MAX_SESSION_EXPIRY_SECONDS = 2**32 - 1


@asynccontextmanager
async def connect(
    settings: BrokerSettings,
    *,
    client_id: str | None = None,
    session_expiry: timedelta | None = None,
    receive_maximum: int = 1000,
    client_type: type[Client] = Client,
    **options: Any,
) -> AsyncIterator[Client]:
    """Connect with MQTT 5, or with 3.1.1 if the broker supports only that.

    With `session_expiry`, the broker keeps the session of `client_id` that long after a disconnect. Other `options`
    are passed to `client_type`, which accepts those of aiomqtt, such as `will` and `timeout`.

    Raise `BrokerError` if the connection fails, or if it is lost inside the `async with` block.
    """
    options = _build_transport_options(settings) | _build_login_options(settings) | options
    options["identifier"] = client_id or generate_client_id()
    address, versions = settings.address, ["5", "3.1.1"] if settings.mqtt_version == "auto" else [settings.mqtt_version]
    while True:
        version, *fallback_versions = versions
        client = client_type(
            address.host, address.port, **_build_session_options(version, session_expiry, receive_maximum), **options
        )
        try:
            await _open_connection(
                client, min(client.timeout, _FALLBACK_TIMEOUT) if fallback_versions else client.timeout
            )
            break
        except aiomqtt.MqttError as error:
            if reduced_will := _reduce_will(options.get("will"), error):
                options["will"] = reduced_will
            elif fallback_versions and _may_require_older_version(error):
                versions = fallback_versions
            else:
                raise _translate_connect_error(error, address, options) from None
    try:
        yield client
    except aiomqtt.MqttError as error:
        cause = client.disconnect_reason or error.__cause__ or error
        raise BrokerError(f"lost the connection to the broker at {address}: {cause}") from None
    finally:
        try:
            with suppress(aiomqtt.MqttError, OSError):
                await client.__aexit__(None, None, None)
        finally:
            client.abort()


def generate_client_id() -> str:
    """Return a random id of 23 characters, the longest that every broker must accept."""
    return f"streamdiv{secrets.token_hex(7)}"


def check_settings(settings: BrokerSettings) -> None:
    """Raise `UserError` for problems that are detectable without connecting, such as a missing file."""
    _build_transport_options(settings)
    _build_login_options(settings)


async def _open_connection(client: Client, connack_timeout: float) -> None:
    default_timeout, client.timeout = client.timeout, connack_timeout

    def abort_connection(task: asyncio.Future[Client]) -> None:
        if not task.cancelled():
            task.exception()  # retrieve it, or asyncio logs it
        client.abort()

    # The socket is opened on a thread, which cannot be canceled, so close it once that thread has finished.
    connect_task = asyncio.ensure_future(client.__aenter__())
    try:
        await asyncio.shield(connect_task)
    except BaseException:
        connect_task.add_done_callback(abort_connection)
        raise
    client.timeout = default_timeout


def _build_transport_options(settings: BrokerSettings) -> dict[str, Any]:
    address = settings.address
    files = (settings.ca_file, settings.cert_file, settings.key_file)
    if any(files) and not address.uses_tls:
        raise UserError(f"a certificate is set, but {address} is not encrypted: use {address.scheme}s://")
    tls_context = create_tls_context(*files) if address.uses_tls else None
    if protocols := settings.select_alpn_protocols():
        if tls_context is None:
            raise UserError(f"alpn is set, but {address} is not encrypted: use {address.scheme}s://")
        tls_context.set_alpn_protocols(protocols)
    return {
        "transport": "websockets" if address.websocket_path else "tcp",
        "websocket_path": address.websocket_path,
        "tls_context": tls_context,
        "keepalive": _KEEPALIVE_SECONDS,
    }


def _build_login_options(settings: BrokerSettings) -> dict[str, Any]:
    username = settings.address.username or settings.username
    password = settings.address.password or read_secret(settings.password, settings.password_file)
    if password and not username:
        raise UserError("a password is set without a username")
    return {"username": username, "password": password}


def _build_session_options(version: str, expiry: timedelta | None, receive_maximum: int) -> dict[str, Any]:
    if version != "5":
        return {"protocol": aiomqtt.ProtocolVersion.V311, "clean_session": expiry is None}
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum = receive_maximum
    if expiry is not None:
        properties.SessionExpiryInterval = min(int(expiry.total_seconds()), _MAX_SESSION_EXPIRY_SECONDS)
    return {"protocol": aiomqtt.ProtocolVersion.V5, "clean_start": expiry is None, "properties": properties}


def _reduce_will(will: aiomqtt.Will | None, error: aiomqtt.MqttError) -> aiomqtt.Will | None:
    """Return `will` without the feature for which the broker refused the connection, or None for any other error."""
    if will and isinstance(error, MqttConnectError):
        if will.retain and str(error.rc) == "Retain not supported":
            return replace(will, retain=False)
        if will.qos and str(error.rc) == "QoS not supported":
            return replace(will, qos=0)
    return None


def _may_require_older_version(error: aiomqtt.MqttError) -> bool:
    """Return whether `error` suggests a broker without MQTT 5.

    A broker should reject the version, but some disconnect, and some misparse CONNECT and wait for more bytes.
    """
    if isinstance(error, MqttConnectError):
        return str(error.rc) in _VERSION_FAILURE_REASONS
    # A socket's timeout has arguments, and aiomqtt's wait for CONNACK has none.
    is_connack_timeout = isinstance(error.__context__, TimeoutError) and not error.__context__.args
    return is_connack_timeout or isinstance(error, ConnectionClosedError)


def _translate_connect_error(error: aiomqtt.MqttError, address: BrokerAddress, options: dict[str, Any]) -> BrokerError:
    broker = f"the broker at {address}"
    if isinstance(error, MqttConnectError):
        if str(error.rc) not in _LOGIN_FAILURE_REASONS:
            error_type = BrokerError if str(error.rc) in _TRANSIENT_REASONS else BrokerRefusedError
            return error_type(f"{broker} refused the connection: {error.rc}")
        if options["username"]:
            return BrokerRefusedError(f"{broker} refused the login: check the username and the password")
        return BrokerRefusedError(
            f"{broker} refused the login: it requires a username and a password, "
            "which commands read from STREAMDIV_USERNAME and STREAMDIV_PASSWORD"
        )
    if isinstance(error, ConnectionClosedError):
        hint = (
            "it may require a client certificate, or a different one"
            if address.uses_tls
            else "that port may require TLS"
        )
        return BrokerError(f"{broker} closed the connection without a response: {hint}")
    match cause := error.__context__:  # aiomqtt keeps only the text of the socket's error
        case ssl.SSLCertVerificationError():
            return BrokerRefusedError(
                f"the certificate of {broker} is not trusted: {cause.verify_message.rstrip('.')}; "
                "it must match the host name, and a private certificate authority requires ca_file"
            )
        case ssl.SSLError() | ConnectionResetError() if address.uses_tls:
            return BrokerError(f"the TLS handshake with {broker} failed: that port may not use TLS ({cause})")
        case WebsocketConnectionError():
            return BrokerError(f"{broker} did not accept the websocket handshake: check the port and the path")
        case socket.gaierror():
            return BrokerError(f"cannot reach {broker}: the host name does not resolve")
        case ConnectionRefusedError():
            return BrokerError(f"cannot reach {broker}: connection refused (check that it is running on that port)")
        case TimeoutError():
            return BrokerError(f"cannot reach {broker}: timed out")
    return BrokerError(f"cannot reach {broker}: {error}")
