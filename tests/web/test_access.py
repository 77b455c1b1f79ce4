import httpx
import pytest
from starlette.responses import JSONResponse

from streamdiv.web.access import AccessMiddleware

TOKEN = "correct horse"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


async def send_request(method="GET", path="/api/status", token=None, allowed_hosts=(), **options):
    async def app(scope, receive, send):
        await JSONResponse({"trusted": scope["state"]["trusted"]})(scope, receive, send)

    transport = httpx.ASGITransport(AccessMiddleware(app, token=token, allowed_hosts=allowed_hosts))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8750") as client:
        return await client.request(method, path, **options)


@pytest.mark.parametrize("host", ["127.0.0.1:8750", "localhost:9000", "LOCALHOST", "[::1]:8750", "proxy.test"])
async def test_loopback_and_listed_hosts_are_allowed(host):
    assert (await send_request(headers={"Host": host}, allowed_hosts=["proxy.test"])).status_code == 200


@pytest.mark.parametrize("host", ["rebound.test:8750", "localhost.rebound.test", "127.0.0.1.rebound.test", "", "["])
async def test_dns_rebinding_host_is_rejected(host):
    response = await send_request(headers={"Host": host, "Sec-Fetch-Site": "same-origin"})
    assert response.status_code == 403
    assert "http_hosts" in response.json()["error"]


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE", "OPTIONS"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
async def test_cross_origin_request_is_rejected_even_with_the_token(method, headers):
    response = await send_request(method, token=TOKEN, headers=headers | BEARER, json={})
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers


async def test_cross_site_navigation_is_allowed_but_a_form_post_is_rejected():
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert (await send_request("GET", "/", headers=headers)).status_code == 200
    assert (await send_request("POST", "/api/mutes", headers=headers, json={})).status_code == 403


async def test_post_requires_json_content_type():
    same_origin = {"Origin": "http://127.0.0.1:8750"}
    assert (await send_request("POST", headers=same_origin, json={})).status_code == 200
    assert (
        await send_request("POST", headers=same_origin | {"Content-Type": "text/plain"}, content="{}")
    ).status_code == 415


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", b"Basic !", b"Basic \xff", b"Bearer \xff"])
@pytest.mark.parametrize("path", ["/", "/metrics", "/api/status"])
async def test_missing_or_wrong_token_is_rejected(authorization, path):
    response = await send_request(path=path, token=TOKEN, headers={"Authorization": authorization})
    assert response.status_code == 401
    assert TOKEN not in response.text


async def test_token_is_accepted_as_bearer_or_basic_password_for_any_host():
    assert (await send_request(token=TOKEN, headers=BEARER | {"Host": "gateway"})).json() == {"trusted": True}
    assert (await send_request(token=TOKEN, auth=("anyone", TOKEN))).json() == {"trusted": True}


async def test_health_check_without_a_token_is_allowed_but_untrusted():
    assert (await send_request(path="/healthz", token=TOKEN)).json() == {"trusted": False}
