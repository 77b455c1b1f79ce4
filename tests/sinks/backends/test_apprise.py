import logging

from tests.sinks.helpers import MemoryOutbox, make_alert, run_dispatcher, run_http_server, wait_until


def make_settings(server, **options):
    url = server.url.replace("http://", "json://") + "/s3cr3t"
    return {"sinks": {"apprise": {"url": url, **options}}, "dashboard_url": "http://gateway.example"}


async def test_only_firing_and_resolved_alerts_are_notified_by_default():
    outbox = MemoryOutbox()
    with run_http_server() as server:
        async with run_dispatcher(outbox, **make_settings(server)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(), make_alert(seq=1))
        async with run_dispatcher(outbox, **make_settings(server)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(seq=2), make_alert(seq=3, status="resolved"))
    start, end = (request.json for request in server.requests)
    assert (start["title"], start["type"]) == ("Firing: anomaly in cellar", "failure")
    assert start["message"].splitlines() == [
        "cellar: humidity 81, expected 64",
        "Sensors: t1, t2",
        "Incident a1, score 2.5",
        "http://gateway.example/#/incident/a1",
    ]
    assert (end["title"], end["type"]) == ("Resolved (recovered): anomaly in cellar", "success")


async def test_failure_is_retried_without_logging_secrets(caplog):
    caplog.set_level(logging.DEBUG)
    with run_http_server() as server:
        server.status = 500
        async with run_dispatcher(**make_settings(server, updates=True)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(), make_alert(seq=1))
            assert "could not deliver the message (status 500)" in dispatcher.get_statuses()[0].error
            server.status = 200
            await wait_until(lambda: len(server.requests) == 2)
    assert "s3cr3t" not in caplog.text


async def test_rejected_alert_does_not_block_later_alerts():
    outbox = MemoryOutbox()
    with run_http_server() as server:
        server.select_status = lambda body: 400 if "Incident a," in body["message"] else 200
        async with run_dispatcher(outbox, **make_settings(server)) as dispatcher:
            await dispatcher.commit_alerts(*map(make_alert, "abc"))
    assert (len(server.requests), list(outbox.dead_letters)) == (2, [("a", 0)])


async def test_names_trigger_no_mentions_and_are_truncated():
    names = ["@everyone", "<!channel>", "a\r\nBcc: b", *(f"sensor-{n}" * 20 for n in range(1000))]
    with run_http_server() as server:
        async with run_dispatcher(**make_settings(server)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(groups=names, sensors=names, summary=" ".join(names)))
    message = server.requests[0].json
    text = message["title"] + message["message"]
    assert not any(mention in text for mention in ("@everyone", "<!channel>", "\nBcc"))
    assert "everyone" in text
    assert len(text) < 2000


async def test_names_become_no_links():
    names = ["<https://example.org|click>", "&lt;https://example.org|click&gt;", "[click](https://example.org)"]
    with run_http_server() as server:
        async with run_dispatcher(**make_settings(server)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(groups=names, sensors=names, summary=" ".join(names)))
    text = server.requests[0].json["title"] + server.requests[0].json["message"]
    text = text.removesuffix("http://gateway.example/#/incident/a1")
    assert not any(markup in text for markup in ("<", ">", "&lt;", "](", "://"))
    assert "example.org|click" in text


async def test_episodes_of_a_recurring_incident_are_not_notified():
    with run_http_server() as server:
        async with run_dispatcher(**make_settings(server, updates=True)) as dispatcher:
            await dispatcher.commit_alerts(make_alert(), make_alert(seq=1), make_alert(seq=2, recurring=True))
    assert len(server.requests) == 2
