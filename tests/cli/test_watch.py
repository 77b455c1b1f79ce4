import asyncio
import sys
from subprocess import PIPE

from typer.testing import CliRunner

from streamdiv.cli.main import build_app
from streamdiv.core.alerts import Alert
from tests.sinks.helpers import make_alert, run_dispatcher


async def test_json_is_flushed_per_line_and_sigterm_exits_with_zero(broker_url):
    command = ["-m", "streamdiv", "watch", "--broker", broker_url, "--json", "--group", "cel*"]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=PIPE, stderr=PIPE)
    try:
        async with asyncio.timeout(90), run_dispatcher(broker=broker_url) as dispatcher:
            assert b"Watching" in await process.stderr.readline()
            expected = [make_alert(), make_alert(seq=1, status="resolved", groups=["attic"])]
            await dispatcher.commit_alerts(make_alert("other", groups=["attic"]), *expected)
            assert [Alert.model_validate_json(await process.stdout.readline()) for _ in expected] == expected
    finally:
        process.terminate()
    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)


def test_open_incident_is_printed_as_one_escaped_line(broker_url, monkeypatch):
    async def open_incident():
        async with run_dispatcher(broker=broker_url) as dispatcher:
            await dispatcher.commit_alerts(make_alert(site="north", summary="cellar\x1b[2J\nis wet"))

    asyncio.run(open_incident())
    monkeypatch.setattr("signal.signal", lambda *_: None)
    result = CliRunner().invoke(build_app(), ["watch", "--broker", broker_url, "--count", "1"])
    assert result.stdout.endswith("FIRING    a1  [north] cellar\\x1b[2J\\nis wet (score 2.5)\n")
