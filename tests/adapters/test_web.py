import gzip
import socket
import ssl
import time
from ipaddress import ip_network
from threading import Event

import pytest
import trustme

from rota.adapters.web import MAX_REDIRECTS, HttpWeb
from rota.ports.web import Request, WebError
from tests.support.web import loopback

OWN_SERVERS = [ip_network("127.0.0.1/32")]


def hello(request):
    return 200, {"X-Kind": "greeting"}, b"hello"


def send(url, web=None, **options):
    return (web or HttpWeb()).send(Request(url=url, **options))


def test_posts_and_returns_any_status():
    with loopback(lambda _: (503, {"Retry-After": "3"}, b"busy")) as server:
        response = send(f"{server.url}/é x?a=1", method="POST", body=b"{}", headers={"X-A": "1"})
    assert (response.status, response.body, response.headers["retry-after"]) == (503, b"busy", "3")
    [got] = server.requests
    assert (got.method, got.path, got.body) == ("POST", "/%C3%A9%20x?a=1", b"{}")
    assert got.headers["x-a"] == "1"
    assert got.headers["user-agent"].startswith("Rota")


@pytest.mark.parametrize("url", ["file:///feed.xml", "feed.xml", "http://", "http://[", ""])
def test_only_http_urls_are_reached(url):
    with pytest.raises(WebError, match="URL") as raised:
        send(url)
    assert not raised.value.transient


def test_the_size_cap_counts_decompressed_bytes():
    packed = gzip.compress(b"0" * 1_000_000)
    with loopback(lambda _: (200, {"Content-Encoding": "gzip"}, packed)) as server:
        assert send(server.url, max_bytes=1_000_000).body == b"0" * 1_000_000
        with pytest.raises(WebError, match="larger than 999,999 bytes"):
            send(server.url, max_bytes=999_999)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_trickle_meets_the_deadline_and_is_hung_up_on(start):
    hung_up = Event()

    def trickle():
        try:
            yield start
            while True:
                time.sleep(0.01)
                yield b"x"
        finally:
            hung_up.set()

    with loopback(lambda _: (None, {}, trickle())) as server:
        with pytest.raises(WebError, match="timed out") as raised:
            send(server.url, seconds=0.5)
        assert raised.value.transient
        assert hung_up.wait(10)


def test_a_lookup_that_hangs_meets_the_deadline(monkeypatch):
    released = Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: released.wait(10) and [])
    with pytest.raises(WebError, match="timed out"):
        send("http://localhost/", seconds=0.05)
    released.set()


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ((200, {"Content-Length": 99}, b"cut short"), {}),
        ((200, {"Content-Encoding": "gzip"}, b"not gzip"), {}),
        ((None, {}, b"not http /s3cret\r\n"), {}),
        ((302, {"Location": "file:///s3cret"}, b""), {}),
        ((302, {"Location": "http://[s3cret"}, b""), {}),
        ((200, {}, b""), {"headers": {"X-Key": "s3cret\r\nX-Other: 1"}}),
    ],
)
def test_a_broken_exchange_is_an_error_that_quotes_nothing(reply, options):
    with loopback(lambda _: reply) as server, pytest.raises(WebError) as raised:
        send(f"{server.url}/s3cret", follow_redirects=True, **options)
    assert "s3cret" not in str(raised.value)


def test_a_refused_connection_is_transient():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(WebError, match="Connection refused") as raised:
            send(f"http://127.0.0.1:{unheard.getsockname()[1]}/")
    assert raised.value.transient


def test_redirects_are_followed_on_request_and_only_so_far():
    with loopback(lambda _: (302, {"Location": "/again"}, b"")) as server:
        assert send(server.url).status == 302
        with pytest.raises(WebError, match="redirects"):
            send(server.url, follow_redirects=True)
    assert len(server.requests) == 1 + 1 + MAX_REDIRECTS


@pytest.mark.parametrize(("status", "sent"), [(303, ("GET", b"")), (307, ("POST", b"x"))])
def test_credentials_stay_with_their_origin(status, sent):
    with loopback(hello) as other:
        hops = {"/": "/moved", "/moved": f"{other.url}/end"}
        with loopback(lambda got: (status, {"Location": hops[got.path]}, b"")) as first:
            response = send(
                first.url.replace("//", "//ann:p%40ss@"),
                method="POST",
                body=b"x",
                headers={"X-Api-Key": "k", "Accept": "text/xml"},
                follow_redirects=True,
            )
    assert response.url == f"{other.url}/end"
    assert [got.headers["authorization"] for got in first.requests] == ["Basic YW5uOnBAc3M="] * 2
    [got] = other.requests
    assert (got.method, got.body) == sent
    assert [got.headers[name] for name in ("authorization", "x-api-key")] == [None, None]
    assert got.headers["accept"] == "text/xml"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_the_guard_checks_what_a_name_resolves_to(host):
    with loopback(hello) as server, pytest.raises(WebError, match="not a public address"):
        send(server.url.replace("127.0.0.1", host), HttpWeb(public_only=True))
    assert not server.requests


def test_the_guard_checks_each_redirect(monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr("rota.adapters.web.permits", lambda *_: next(verdicts))
    with (
        loopback(hello) as inner,
        loopback(lambda _: (302, {"Location": inner.url}, b"")) as outer,
        pytest.raises(WebError, match="not a public address"),
    ):
        send(outer.url, HttpWeb(public_only=True), follow_redirects=True)
    assert (len(outer.requests), len(inner.requests)) == (1, 0)


def test_a_name_is_resolved_once_so_the_checked_address_is_the_one_used(monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def lookup(host, *args, **options):
        asked.append(host)
        return resolve("127.0.0.1", *args, **options)

    with loopback(hello) as server:
        monkeypatch.setattr(socket, "getaddrinfo", lookup)
        url = server.url.replace("127.0.0.1", "feeds.test")
        assert send(url, HttpWeb(public_only=True, allow=OWN_SERVERS)).body == b"hello"
    assert asked == ["feeds.test"]
    assert server.requests[0].headers["host"].startswith("feeds.test:")


@pytest.mark.parametrize(("guarded", "body"), [(False, b"proxied"), (True, b"hello")])
def test_a_proxy_is_used_only_without_the_guard(monkeypatch, guarded, body):
    resolve = socket.getaddrinfo
    with loopback(hello) as server, loopback(lambda _: (200, {}, b"proxied")) as proxy:
        monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        url = server.url.replace("127.0.0.1", "feeds.test")
        assert send(url, HttpWeb(public_only=guarded, allow=OWN_SERVERS)).body == body


def test_https_checks_the_certificate_and_its_name(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    web = HttpWeb(public_only=True, allow=OWN_SERVERS)
    with loopback(hello, tls=tls) as server:
        named = server.url.replace("127.0.0.1", "localhost")
        with pytest.raises(WebError, match="not trusted"):
            send(named, web)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert send(named, web).body == b"hello"
        with pytest.raises(WebError, match="mismatch"):
            send(server.url, web)


def test_a_cookie_comes_back_within_one_fetch_and_in_no_other():
    def respond(request):
        if "pass=1" in request.headers.get("Cookie", ""):
            return hello(request)
        return (
            302,
            {"Set-Cookie": "pass=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "Location": "/"},
            b"",
        )

    web = HttpWeb()
    with loopback(respond) as server:
        assert send(server.url, web, follow_redirects=True).body == b"hello"
        send(server.url, web, follow_redirects=True, headers={"cookie": "own=2"})
    sent = [each.headers["Cookie"] for each in server.requests]
    assert sent == [None, "pass=1", "own=2", "own=2; pass=1"]


@pytest.mark.parametrize(
    ("scope", "host"), [("", "localhost"), ("; Path=/a", "127.0.0.1"), ("; Secure", "127.0.0.1")]
)
def test_a_cookie_stays_within_its_scope(scope, host):
    def respond(request):
        if request.path == "/b":
            return hello(request)
        target = f"{server.url.replace('127.0.0.1', host)}/b"
        return 302, {"Set-Cookie": f"pass=1{scope}", "Location": target}, b""

    with loopback(respond) as server:
        send(f"{server.url}/a", follow_redirects=True)
    assert [each.headers["Cookie"] for each in server.requests] == [None, None]
