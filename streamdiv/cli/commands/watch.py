import sys
from typing import Annotated

from typer import Option, echo

from streamdiv.cli import options


def command(
    broker: options.Broker = None,
    config_file: options.ConfigFile = None,
    as_json: Annotated[bool, Option("--json", help="Print each alert as a line of JSON.")] = False,
    new_only: Annotated[bool, Option("--new", help="Omit the incidents that are already open.")] = False,
    sites: Annotated[
        list[str] | None, Option("--site", metavar="NAME", help="Only this site; * is a wildcard.")
    ] = None,
    groups: Annotated[
        list[str] | None, Option("--group", metavar="NAME", help="Only this group; * is a wildcard.")
    ] = None,
    max_count: Annotated[int | None, Option("--count", metavar="N", min=1, help="Exit after this many alerts.")] = None,
) -> None:
    """Print the open incidents, then each new alert."""
    import asyncio
    import signal
    from contextlib import aclosing, suppress

    from streamdiv.cli.output.alerts import format_alert_line
    from streamdiv.config import load_config
    from streamdiv.mqtt.subscriber import subscribe
    from streamdiv.sinks.settings import MqttSettings, SinkFilter

    delivery = load_config(config_file, broker=broker).delivery
    mqtt_sinks = (sink for sink in delivery.get_active_sinks().values() if isinstance(sink, MqttSettings))
    mqtt_sink = next(mqtt_sinks, MqttSettings().inherit_broker(delivery))
    broker_settings = delivery if broker else mqtt_sink
    alert_filter = SinkFilter(sites=sites or [], groups=groups or [])

    def print_start_message() -> None:
        print(f"Watching for alerts on {broker_settings.address}. Ctrl-C stops.", file=sys.stderr, flush=True)

    async def print_alerts() -> None:
        # Once an incident has matched, it is followed until it resolves, even if its groups change.
        followed_ids: set[str] = set()
        printed_count = 0
        alerts = subscribe(
            broker_settings, prefix=mqtt_sink.prefix, include_open=not new_only, on_connect=print_start_message
        )
        async with aclosing(alerts):
            async for alert in alerts:
                if alert.id in followed_ids or alert_filter.matches_alert(alert):
                    (followed_ids.discard if alert.status == "resolved" else followed_ids.add)(alert.id)
                    echo(alert.model_dump_json(ensure_ascii=True) if as_json else format_alert_line(alert))
                    printed_count += 1
                if printed_count == max_count:
                    return

    async def run_until_terminated() -> None:
        task = asyncio.create_task(print_alerts())
        signal.signal(signal.SIGTERM, lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))
        await task

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(run_until_terminated())
