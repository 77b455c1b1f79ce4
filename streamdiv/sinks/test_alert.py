"""A synthetic incident that checks each sink's configuration."""

import asyncio
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from streamdiv.core.alerts import Alert, FeatureChange
from streamdiv.core.errors import UserError
from streamdiv.sinks.base import SEND_TIMEOUT_SECONDS, Sink, describe_failure
from streamdiv.sinks.factory import build_sinks
from streamdiv.sinks.settings import SinkSettings


async def send_test_alerts(settings: SinkSettings, names: Sequence[str] = ()) -> dict[str, str | None]:
    """Send a test incident once to each sink in `names` (default: all), ignoring filters.

    Return each sink's error message, or None where delivery succeeded.
    """
    active_sinks = settings.get_active_sinks()
    if not active_sinks:
        raise UserError("there is no sink to try: pass --broker URL, or --config with a [sinks.NAME] table")
    if unknown_names := [name for name in names if name not in active_sinks]:
        raise UserError(f"there is no sink {unknown_names[0]!r}; there are: {', '.join(active_sinks)}")
    sinks = build_sinks({name: active_sinks[name] for name in names or active_sinks})
    firing = _build_test_alert(settings.dashboard_url)
    failures = await asyncio.gather(*(_test_sink(sink, firing) for sink in sinks.values()))
    return dict(zip(sinks, failures, strict=True))


async def _test_sink(sink: Sink, firing: Alert) -> str | None:
    resolved = firing.model_copy(update={"seq": 1, "status": "resolved", "reason": "recovered"})
    try:
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS), sink.open_connection():
            await sink.send_test_alert(firing, resolved)
    except Exception as error:
        return describe_failure(error)
    return None


def _build_test_alert(url: str | None) -> Alert:
    now = datetime.now(UTC).replace(microsecond=0)
    return Alert(
        id=f"test{secrets.token_hex(3)}",
        seq=0,
        kind="anomaly",
        status="firing",
        time=now,
        started=now,
        site="test",
        score=2.0,
        groups=["test-group"],
        sensors=["test-sensor"],
        basis="peers",
        features=[FeatureChange(name="temperature", change="higher", observed=27.0, expected=22.0)],
        summary="This is a test from `streamdiv test-alert`. Nothing is wrong.",
        url=url,
    )
