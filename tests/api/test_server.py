import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from threading import Event

import pytest

from rota.api import server as serving
from rota.api.http import ApiResponse
from rota.api.server import Application
from rota.core.errors import Misconfigured
from rota.core.ids import Caller

PAUSE = "POST /actions/a/pause HTTP/1.1"
HOST = "Host: localhost:1\r\nAuthorization: Bearer t"


def exchange(server, *lines, body=b""):
    with socket.create_connection(server.address, timeout=10) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        with HTTPResponse(connection) as reply:
            reply.begin()
            return reply.status, json.load(reply)


@pytest.mark.parametrize(
    ("lines", "status", "code"),
    [
        ([PAUSE, HOST, "Origin: https://evil.example"], 403, "cross_site"),
        ([PAUSE, HOST, "Origin: null"], 403, "cross_site"),
        ([PAUSE, HOST, "Origin: http://localhost:2"], 403, "cross_site"),
        ([PAUSE, HOST, "Sec-Fetch-Site: same-site"], 403, "cross_site"),
        ([PAUSE, "Host: evil.example", "Origin: http://evil.example"], 401, "unauthorized"),
        ([PAUSE, "Host: localhost:1"], 401, "unauthorized"),
        ([PAUSE, HOST, "Authorization: Bearer t"], 401, "unauthorized"),
        ([PAUSE], 401, "unauthorized"),
        ([PAUSE, HOST, "Content-Length: 99999999"], 413, "too_large"),
        ([PAUSE, HOST, "Content-Length: -1"], 400, "bad_request"),
        ([PAUSE, HOST, "Content-Length: 5", "Content-Length: 0"], 400, "bad_request"),
        ([PAUSE, HOST, "X: " + "x" * 70_000], 431, "bad_request"),
        (["GET /" + "x" * 70_000 + " HTTP/1.1"], 431, "bad_request"),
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
    headers.append("Authorization: Bearer t")
    assert exchange(serve(world), PAUSE, *headers, body=b"{}")[1]["state"] == "paused"


def test_an_oversized_body_that_is_sent_whole_still_gets_its_answer(world, serve):
    length = "Content-Length: 5000000"
    assert exchange(serve(world), PAUSE, HOST, length, body=b" " * 5_000_000)[0] == 413


def test_only_the_token_is_let_in_and_it_allows_any_host(world, serve):
    server, health = serve(world, "s3cret"), ["GET /health HTTP/1.1", "Host: rota.example"]
    given = ["", "Bearer", "Bearer s3cre", "Bearer é", "Basic s3cret", "bearer s3cret"]
    statuses = [exchange(server, *health, f"Authorization: {each}")[0] for each in given]
    assert statuses == [401] * 5 + [200]


@pytest.mark.parametrize("given", ["", "Bearer", "Bearer  "])
def test_an_empty_token_lets_nobody_in(world, serve, given):
    assert exchange(serve(world, ""), "GET /health HTTP/1.1", f"Authorization: {given}")[0] == 401


def test_a_port_in_use_is_named(world, serve):
    with pytest.raises(Misconfigured, match=r"cannot listen on 127\.0\.0\.1:"):
        serving.Server(Application(world.app.operations, Caller(), "t"), *serve(world).address)


def test_a_body_may_come_in_chunks(world, serve):
    world.create()
    body = b'b\r\n{"reason": \r\n4\r\n"x"}\r\n0\r\n\r\n'
    _, action = exchange(serve(world), PAUSE, HOST, "Transfer-Encoding: chunked", body=body)
    assert action["pauses"][0]["reason"] == "x"


def test_idle_connections_past_the_limit_give_way_to_a_request(world, serve, monkeypatch):
    monkeypatch.setattr(serving, "MAX_CONNECTIONS", 5)
    monkeypatch.setattr(serving, "_CROWDED_IDLE_SECONDS", 0.05)
    server = serve(world)
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(server.address, 10)) for _ in range(20)
        ]
        assert exchange(server, "GET /health HTTP/1.1", HOST)[0] == 200
        assert [each.recv(1) for each in idle[:16]] == [b""] * 16


def test_a_connection_that_falls_silent_is_closed_and_its_request_dropped(
    world, serve, monkeypatch
):
    monkeypatch.setattr(serving, "IDLE_SECONDS", 0.05)
    world.create()
    with socket.create_connection(serve(world).address, 10) as connection:
        connection.sendall(f"{PAUSE}\r\n{HOST}\r\nContent-Length: 20\r\n\r\n{{}}".encode())
        assert connection.recv(1) == b""
    assert world.action()["state"] == "scheduled"


def test_a_client_that_goes_on_sending_after_a_refusal_is_cut_off(world, serve, monkeypatch):
    monkeypatch.setattr(serving, "ENDING_SECONDS", 0.02)
    with socket.create_connection(serve(world).address, 10) as connection:
        connection.sendall(f"{PAUSE}\r\nContent-Length: {10**12}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
        with pytest.raises(ConnectionError):
            any(map(connection.sendall, [bytes(10**6)] * 5000))


def test_requests_that_come_together_are_answered_in_order(world, serve):
    lines = ["HEAD /healthz HTTP/1.1", "", "", "GET /actions HTTP/1.1", HOST, ""]
    lines += ["GET /agents/x HTTP/1.1", HOST, "Connection: close", "", PAUSE, HOST, "", ""]
    with socket.create_connection(serve(world).address, 10) as connection:
        connection.sendall("\r\n".join(lines).encode())
        _, probe, listing, missing = connection.makefile("rb").read().split(b"HTTP/1.1 ")
    assert probe.endswith(b"\r\n\r\n")
    assert listing.endswith(b'{"items":[],"next":null}')
    assert missing.startswith(b"404 Not Found")


def test_a_client_that_waits_to_send_its_body_is_told_to(world, serve):
    world.create()
    head = f"{PAUSE}\r\n{HOST}\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n"
    with socket.create_connection(serve(world).address, 10) as connection:
        connection.sendall(head.encode())
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_a_page_that_fails_is_a_json_error(world):
    application = Application(world.app.operations, Caller(), "t", {"/page": lambda: 1 / 0})
    with serving.Server(application, "127.0.0.1", 0) as server:
        status, reply = exchange(server, "GET /page HTTP/1.1", HOST)
    assert (status, reply["error"]["code"]) == (500, "internal")


def test_a_request_that_is_under_way_as_the_server_stops_is_answered(world):
    def page():
        began.set()
        assert server._stopped.wait(10)
        return ApiResponse(200, "1")

    began, application = Event(), Application(world.app.operations, Caller(), "t", {"/page": page})
    with ThreadPoolExecutor() as pool, serving.Server(application, "127.0.0.1", 0) as server:
        reply = pool.submit(exchange, server, "GET /page HTTP/1.1", HOST)
        assert began.wait(10)
    assert reply.result() == (200, 1)
