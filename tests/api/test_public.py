"""What every route that takes no credential has, shown on one that repeats what it was sent."""

import json
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import pytest
import urllib3

from rota.adapters import server_tokens
from rota.api import public
from rota.api.http import ApiResponse
from rota.api.public import PublicRoute
from rota.functions import api, invocation
from rota.settings import Settings
from rota.wiring.app import App


def echo(operations, token, request):
    seen = [token, request.body.hex(), request.headers["content-type"], request.caller.is_operator]
    return ApiResponse(202, json.dumps(seen))


ECHO = PublicRoute(
    name="echo", methods=("POST",), max_body_bytes=4, per_second=2, burst=3, answer=echo
)
FOREIGN = {"Origin": "https://other.example", "Content-Type": "text/plain"}


@pytest.fixture(autouse=True)
def public_routes(monkeypatch):
    monkeypatch.setattr(public, "PUBLIC", (ECHO, replace(ECHO, name="other")))


@pytest.fixture
def send(world, serve):
    url = serve(world).url
    return lambda path, body=b"", method="POST": urllib3.request(
        method, url + path, body=body, headers=FOREIGN, retries=False
    )


def test_it_gets_the_raw_body_with_no_credential(send):
    assert send("/echo/abc", b"\xff{").json() == ["abc", "ff7b", "text/plain", False]
    assert send("/echo/abc", b"12345").status == 413
    assert send("/echo/abc", method="PUT").headers["Allow"] == "POST"
    assert [send(path).status for path in ("/echo", "/echoes/abc", "/actions")] == [403] * 3


def test_each_has_a_throttle_of_its_own(world, send):
    assert [send("/echo/abc").status for _ in range(4)] == [202, 202, 202, 429]
    assert send("/echo/abc").headers["Retry-After"] == "1"
    assert send("/other/abc").status == 202
    world.clock.sleep(1)
    assert [send("/echo/abc").status for _ in range(3)] == [202, 202, 429]


def test_on_aws_it_alone_needs_no_authorizer_and_its_token_is_not_logged(world, monkeypatch):
    logged = []
    monkeypatch.setenv("ROTA_TABLE", "unused")
    monkeypatch.setenv("AWS_EXECUTION_ENV", "AWS_Lambda_python3.13")
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setattr(invocation, "app", lambda settings: world.app)
    monkeypatch.setattr(
        invocation.structured_logger(), "info", lambda _, **keys: logged.append(keys)
    )
    event = {
        "requestContext": {"http": {"method": "POST"}},
        "headers": FOREIGN,
        "body": b64encode(b"\xff").decode(),
        "isBase64Encoded": True,
    }
    reply = api.handler(event | {"rawPath": "/echo/abc"}, None)
    assert json.loads(reply["body"]) == ["abc", "ff", "text/plain", False]
    assert [line["path"] for line in logged] == ["/echo"]
    assert api.handler(event | {"rawPath": "/actions"}, None)["statusCode"] == 403


def test_the_public_url_is_the_setting_or_else_that_of_the_stores_server(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store = Path(tmp_path, "db").resolve()

    def public_url(**env):
        return App(Settings.from_env({"ROTA_DB": str(store), **env})).public_url()

    assert public_url() == "http://127.0.0.1:8642"
    with server_tokens.announced("127.0.0.1", 7, store, "t", "https://served.example"):
        assert public_url() == "https://served.example"
        assert public_url(ROTA_PUBLIC_URL="https://own.example/a/") == "https://own.example/a"
