import signal
import socket

import httpx
import pytest
from pydantic import ValidationError

from streamdiv.core.errors import UserError
from streamdiv.web.client import call_api
from streamdiv.web.server import serve_http
from streamdiv.web.settings import WebSettings
from tests.web.live_daemon import run_live_daemon


@pytest.fixture
def occupied_port_settings():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield WebSettings(http=f"127.0.0.1:{listener.getsockname()[1]}")


async def test_occupied_port_raises_user_error(occupied_port_settings):
    with pytest.raises(UserError, match=r"already in use.*--http"):
        await serve_http(None, occupied_port_settings).__aenter__()


async def test_fallback_uses_a_free_port_and_installs_no_signal_handlers(occupied_port_settings):
    handler = signal.getsignal(signal.SIGTERM)
    async with (
        serve_http(None, occupied_port_settings, allow_free_port=True) as url,
        httpx.AsyncClient(trust_env=False) as client,
    ):
        assert occupied_port_settings.http not in url
        assert "<title>streamdiv" in (await client.get(url)).text
        assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_non_loopback_address_requires_a_token(address):
    with pytest.raises(UserError, match="STREAMDIV_HTTP_TOKEN"):
        WebSettings(http=address).check_http()
    WebSettings(http=address, http_token="secret").check_http()


@pytest.mark.parametrize("content", ["", "\n", "two\nlines"])
async def test_empty_or_multiline_token_file_is_rejected(tmp_path, content):
    (tmp_path / "token").write_text(content)
    with pytest.raises(UserError, match="http_token_file"):
        await serve_http(None, WebSettings(http="127.0.0.1:0", http_token_file=tmp_path / "token")).__aenter__()


@pytest.mark.parametrize("address", ["8750", ":8750", "localhost", "localhost:99999", "http://localhost:8750"])
def test_invalid_address_error_shows_the_expected_format(address):
    with pytest.raises(ValidationError, match="HOST:PORT"):
        WebSettings(http=address)


def test_client_requires_the_server_token(tmp_path, broker_url):
    (tmp_path / "token").write_text("secret\r\n")
    with run_live_daemon(tmp_path, broker_url, http_token_file=tmp_path / "token") as live:
        address = httpx.URL(live.url).netloc.decode()
        assert call_api(WebSettings(http=address, http_token="secret"), "GET", "/api/status")["connected"]
        with pytest.raises(UserError, match="token is missing or wrong"):
            call_api(WebSettings(http=address), "GET", "/api/status")
        assert httpx.get(f"{live.url}healthz", trust_env=False).json() == {"ok": True}
    with pytest.raises(UserError, match="no daemon answers"):
        call_api(WebSettings(http=address), "GET", "/api/status")
