"""Secrets and certificates. Files are read at each connection, so that they can be rotated without a restart."""

import ssl
from pathlib import Path
from typing import NoReturn

from pydantic import SecretStr

from streamdiv.core.errors import UserError


def read_secret(value: SecretStr | None, file: Path | None) -> str | None:
    """Return `value` if it is set, or else the content of `file` without its line ending."""
    if value is not None:
        return value.get_secret_value()
    if file is None:
        return None
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise UserError(f"cannot read the secret in {file}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"cannot read the secret in {file}: it is not UTF-8 text") from None


def create_tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    """Create a client context that always verifies the server's certificate and host name."""

    def reject_encrypted_key() -> NoReturn:
        raise UserError(f"the key {key_file or cert_file} is encrypted; decrypt it with `openssl pkey`")

    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(f"cannot load ca_file {ca_file}: {_describe_load_error(error)}") from None
    if key_file and not cert_file:
        raise UserError("key_file is set without cert_file")
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, password=reject_encrypted_key)
        except OSError as error:
            files = f"cert_file {cert_file}" + (f" with key_file {key_file}" if key_file else "")
            raise UserError(f"cannot load {files}: {_describe_load_error(error)}") from None
    return context


def _describe_load_error(error: OSError) -> str | None:
    if not isinstance(error, ssl.SSLError):
        return error.strerror
    if error.reason == "KEY_VALUES_MISMATCH":
        return "the key does not match the certificate"
    return "PEM data is missing"
