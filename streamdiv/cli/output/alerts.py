"""The output of `watch`."""

from typer import style

from streamdiv.core.alerts import Alert
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.text import escape_control_characters

_STATUS_COLORS = {"firing": "red", "updated": "yellow", "resolved": "green"}


def format_alert_line(alert: Alert) -> str:
    status = style(f"{alert.status.upper():8}", fg=_STATUS_COLORS[alert.status], bold=True)
    site = "" if alert.site == DEFAULT_SITE else f"[{alert.site}] "
    if alert.reason:
        details = f"merged into {alert.into}" if alert.into else alert.reason
    else:
        details = f"score {alert.score:.1f}" if alert.kind == "anomaly" else "silence"
    if alert.delayed:
        details += ", delayed"
    text = f"{alert.id}  {site}{alert.summary} ({details}) {alert.url or ''}"
    return f"{alert.time.astimezone():%Y-%m-%d %H:%M:%S %Z}  {status}  {escape_control_characters(text.rstrip())}"
