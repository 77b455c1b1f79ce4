import asyncio
import json

from typer.testing import CliRunner

from streamdiv.cli.main import build_app
from tests.sinks.helpers import read_retained_messages, run_http_server


def run_test_alert(*arguments):
    return CliRunner().invoke(build_app(), ["test-alert", *map(str, arguments)])


def test_each_sink_is_tested_regardless_of_its_filter(broker_url, tmp_path, monkeypatch):
    config = tmp_path / "streamdiv.toml"
    config.write_text(
        f'broker = "{broker_url}"\n'
        '[sinks.log]\ntype = "jsonl"\npath = "alerts.jsonl"\nmin_score = 99\n'
        '[sinks.pager]\ntype = "webhook"\n'
    )
    with run_http_server() as server:
        monkeypatch.setenv("STREAMDIV_SINKS__PAGER__URL", f"{server.url}/s3cr3t")
        server.status = 403
        result = run_test_alert("--config", config)
        assert result.stdout == f"mqtt   ok\nlog    ok\npager  FAILED: {server.url} answered 403 Forbidden\n"
        assert result.exit_code == 1
        server.status = 200
        result = run_test_alert("pager", "--config", config)
        assert (result.stdout, result.exit_code) == ("pager  ok\n", 0)
    logged = (tmp_path / "alerts.jsonl").read_text().splitlines()
    assert [json.loads(line)["status"] for line in logged] == ["firing", "resolved"]
    assert asyncio.run(read_retained_messages(broker_url, "streamdiv/#")) == {}


def test_missing_or_unknown_sink_is_an_error(broker_url):
    assert "no sink to try" in str(run_test_alert().exception)
    assert "no sink 'pager'; there are: mqtt" in str(run_test_alert("pager", "--broker", broker_url).exception)
