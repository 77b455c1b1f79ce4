"""The sink that posts alerts as JSON, signed according to Standard Webhooks (standardwebhooks.com)."""

import base64
import hmac
import time

from streamdiv.core.alerts import Alert
from streamdiv.core.credentials import read_secret
from streamdiv.sinks.backends.http import HttpSink
from streamdiv.sinks.base import SinkError
from streamdiv.sinks.settings import WebhookSettings


class WebhookSink(HttpSink):
    def __init__(self, settings: WebhookSettings) -> None:
        self._settings = settings
        super().__init__(settings)

    def _load_credentials(self) -> None:
        super()._load_credentials()
        secret = read_secret(self._settings.secret, self._settings.secret_file)
        self._signing_key = None if secret is None else _decode_signing_key(secret)

    async def send_alert(self, alert: Alert) -> None:
        body = alert.model_dump_json().encode()
        message_id, timestamp = f"{alert.id}-{alert.seq}", str(int(time.time()))
        headers = {"webhook-id": message_id, "webhook-timestamp": timestamp}
        if self._signing_key:
            signature = hmac.digest(self._signing_key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        await self._post_json(self._url, body, headers)


def _decode_signing_key(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    except ValueError:
        raise SinkError("a secret that starts with whsec_ must have valid Base64 after that prefix") from None
    if not key:
        raise SinkError("the secret is empty")
    return key
