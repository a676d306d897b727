import json
import socket

import pytest

from rota.api.server import Server
from rota.core.entities.caller import Caller
from rota.core.errors import Misconfigured

PAUSE = "POST /actions/a/pause HTTP/1.1"
HOST = "Host: localhost:1"


def exchange(server, *lines, body=b""):
    with socket.create_connection(server.server_address, timeout=10) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        connection.shutdown(socket.SHUT_WR)
        head, _, text = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(text)


@pytest.mark.parametrize(
    ("lines", "status", "code"),
    [
        ([PAUSE, HOST, "Origin: https://evil.example"], 403, "cross_site"),
        ([PAUSE, HOST, "Origin: null"], 403, "cross_site"),
        ([PAUSE, HOST, "Origin: http://localhost:2"], 403, "cross_site"),
        ([PAUSE, HOST, "Sec-Fetch-Site: same-site"], 403, "cross_site"),
        ([PAUSE, "Host: evil.example", "Origin: http://evil.example"], 403, "foreign_host"),
        ([PAUSE, "Host: localhost.evil.example"], 403, "foreign_host"),
        ([PAUSE, "Host: evil.example", HOST], 403, "foreign_host"),
        ([PAUSE, HOST, "Host: evil.example"], 403, "foreign_host"),
        ([PAUSE], 403, "foreign_host"),
        ([PAUSE, HOST, "Content-Length: 99999999"], 413, "too_large"),
        ([PAUSE, HOST, "Content-Length: -1"], 411, "length_required"),
        ([PAUSE, HOST, "Content-Length: 5", "Content-Length: 0"], 411, "length_required"),
        ([PAUSE, HOST, "Transfer-Encoding: chunked"], 411, "length_required"),
        ([PAUSE, HOST, "Content-Length: 20"], 400, "bad_request"),
        ([PAUSE, HOST, "X: " + "x" * 70_000], 431, "bad_request"),
        (["GET /" + "x" * 70_000 + " HTTP/1.1"], 414, "bad_request"),
        (["GET / HTTP/9.9"], 400, "bad_request"),
        (["nonsense"], 400, "bad_request"),
        (["BREW /actions HTTP/1.1", HOST], 405, "method_not_allowed"),
        (["GET /actions/%ff%00 HTTP/1.1", HOST], 404, "action_not_found"),
        (["GET /actions?agent= HTTP/1.1", HOST], 400, "invalid_request"),
    ],
)
def test_a_refused_request_gets_json_and_does_nothing(world, serve, lines, status, code):
    world.create()
    answered, reply = exchange(serve(world), *lines)
    assert (answered, reply["error"]["code"]) == (status, code)
    assert world.action()["state"] == "scheduled"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1:80", "[::1]:80"])
def test_a_local_request_is_answered(world, serve, host):
    world.create(body={"userId": "é"})
    headers = [f"Host: {host}", f"Origin: http://{host}", "X-Rota-User: é", "Content-Length: 2"]
    assert exchange(serve(world), PAUSE, *headers, body=b"{}")[1]["state"] == "paused"


def test_an_oversized_body_that_is_sent_whole_still_gets_its_answer(world, serve):
    length = "Content-Length: 5000000"
    assert exchange(serve(world), PAUSE, HOST, length, body=b" " * 5_000_000)[0] == 413


def test_a_token_is_needed_once_set_and_allows_any_host(world, serve):
    server, health = serve(world, "s3cret"), ["GET /health HTTP/1.1", "Host: rota.example"]
    given = ["", "Bearer", "Bearer s3cre", "Bearer é", "Basic s3cret", "bearer s3cret"]
    statuses = [exchange(server, *health, f"Authorization: {each}")[0] for each in given]
    assert statuses == [401] * 5 + [200]


@pytest.mark.parametrize("token", [None, ""])
def test_listening_beyond_loopback_needs_a_token(world, monkeypatch, token):
    monkeypatch.setattr(Server, "server_bind", lambda _: pytest.fail("it tried to listen"))
    with pytest.raises(Misconfigured, match="needs a token"):
        Server(world.app.operations, Caller(), "0.0.0.0", 0, token)
