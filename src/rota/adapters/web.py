"""Outgoing HTTP, with one deadline for the whole exchange, a size cap and the address guard."""

import socket
import ssl
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPException
from http.cookiejar import CookieJar
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from threading import Lock, Thread
from typing import Any, cast
from urllib.parse import unquote_to_bytes, urljoin, urlsplit
from urllib.request import Request as CookieRequest
from urllib.request import getproxies, proxy_bypass

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url, parse_url

from rota.ports.web import Request, Response, WebError

IpAddress = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_ANYWHERE = (IPv4Network("0.0.0.0/0"), IPv6Network("::/0"))
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Special ranges that `is_global` lets through in some versions of Python.
_SPECIAL = (
    IPv4Network("192.0.0.0/24"),
    IPv4Network("192.88.99.0/24"),
    IPv6Network("2001::/23"),  # Teredo tunnels among them
    IPv6Network("2002::/16"),  # 6to4 tunnels
    IPv6Network("3fff::/20"),
)

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
MAX_REDIRECTS = 10
USER_AGENT = "Rota (scheduled agent)"

_REDIRECTS = {301, 302, 303, 307, 308}
# Any other header may be a credential, so only these follow a redirect to another origin.
_HARMLESS_HEADERS = {"accept", "content-type", "if-modified-since", "if-none-match", "user-agent"}
_CHUNK_BYTES = 64 * 1024


@dataclass(frozen=True, kw_only=True)
class HttpWeb:
    public_only: bool = False
    allow: Sequence[Network] = ()

    def send(self, request: Request) -> Response:
        host = _parse(request.url).host
        request = replace(request, public_only=request.public_only or self.public_only)
        dialer = _Dialer(self.allow if request.public_only else _ANYWHERE, request.seconds)
        outcome: Future[Response] = Future()

        def exchange() -> None:
            try:
                outcome.set_result(_follow(request, dialer))
            except Exception as error:
                outcome.set_exception(error)

        # Socket timeouts bound neither a name lookup nor a trickle, so the caller keeps the time.
        Thread(target=exchange, daemon=True).start()
        ends: list[Future[Any]] = [request.listener.has_heard_enough] if request.listener else []
        finished = outcome in wait([outcome, *ends], request.seconds, FIRST_COMPLETED).done
        dialer.hang_up()
        if not finished:
            raise _too_slow(host, request)
        return outcome.result()


def _follow(request: Request, dialer: "_Dialer") -> Response:
    # Some sites set a cookie and redirect until it comes back. It lasts for this exchange.
    cookies = CookieJar()
    for _ in range(MAX_REDIRECTS + 1):
        request = _with_login_as_header(request)
        response = _ask(_with_cookies(request, cookies), dialer, cookies)
        if not _is_followed(request, response.status, "location" in response.headers):
            return response
        request = _redirected(request, response)
    raise WebError(f"more than {MAX_REDIRECTS} redirects")


def _ask(request: Request, dialer: "_Dialer", cookies: CookieJar) -> Response:
    host = _parse(request.url).host
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "gzip, deflate"}
    given = {name.title() for name in request.headers}
    headers = {name: value for name, value in headers.items() if name not in given}
    try:
        # A proxy would resolve the name itself, out of the guard's sight.
        with PoolManager() if request.public_only else manager_for(request.url) as manager:
            pool: Any = manager.connection_from_url(request.url)
            pool.ConnectionCls = _Secure if pool.scheme == "https" else _Plain
            pool.conn_kw["dialer"] = dialer
            with manager.urlopen(
                request.method,
                request.url,
                headers={**headers, **request.headers},
                body=request.body,
                timeout=dialer.seconds_left(),
                redirect=False,
                retries=False,
                preload_content=False,
            ) as reply:
                cookies.extract_cookies(cast(Any, reply), CookieRequest(request.url))
                return _read(request, reply)
    except (exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
        # The libraries' own messages quote URLs and headers, which may be secrets.
        raise _explain(error, host, request) from None


class _Dialer:
    """Opens the sockets of one exchange, to checked addresses only, and can cut them all."""

    def __init__(self, allow: Sequence[Network], seconds: float) -> None:
        self._allow = allow
        self._deadline = time.monotonic() + seconds
        self._lock = Lock()
        self._sockets: list[socket.socket] = []

    def seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    def dial(self, host: str, port: int) -> socket.socket:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        checked = [each for each in found if permits(ip_address(each[4][0]), self._allow)]
        if not checked:
            raise WebError(f"{host} is not a public address, nor an allowed one")
        for tried, (family, *_, address) in enumerate(checked[:-1]):
            # Each address gets a share of the time, so a silent one does not use it all.
            with suppress(OSError):
                return self._connect(family, address, self.seconds_left() / (len(checked) - tried))
        return self._connect(checked[-1][0], checked[-1][4], self.seconds_left())

    def _connect(self, family: int, address: tuple[Any, ...], seconds: float) -> socket.socket:
        connection = socket.socket(family, socket.SOCK_STREAM)
        try:
            connection.settimeout(seconds)
            connection.connect(address)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                connection.settimeout(self.seconds_left())
                # A copy, since TLS takes the original over.
                self._sockets.append(connection.dup())
        except OSError:
            connection.close()
            raise
        return connection

    def hang_up(self) -> None:
        with self._lock:
            self._deadline = 0
            for connection in self._sockets:
                with connection, suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


class _Plain(HTTPConnection):
    """urllib3 has no public hook for opening a socket. This is the one that its SOCKS uses."""

    def __init__(self, host: str, port: int, *, dialer: _Dialer, **options: Any) -> None:
        super().__init__(host, port, **options)
        self._dial = partial(dialer.dial, host.strip("[]"), port)

    def _new_conn(self) -> socket.socket:
        return self._dial()


class _Secure(_Plain, HTTPSConnection):
    pass


def permits(address: IpAddress, allow: Sequence[Network] = ()) -> bool:
    """Whether an address is public, or in a network that the operator allows."""
    target = _target(address)
    return _is_public(target) or any(target in each or address in each for each in allow)


def _target(address: IpAddress) -> IpAddress:
    """Where packets end up: some IPv6 addresses only wrap an IPv4 one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: IpAddress) -> bool:
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def manager_for(url: str, **options: Any) -> PoolManager:
    """What reaches a URL, directly or through its proxy. ValueError if the proxy's is malformed."""
    parts = urlsplit(url)
    given = getproxies().get(parts.scheme)
    if not given or parts.hostname in _THIS_MACHINE or proxy_bypass(parts.netloc):
        return PoolManager(**options)
    proxy = parse_url(given if "://" in given else f"http://{given}")
    login = {"Proxy-Authorization": _basic_login(proxy.auth)} if proxy.auth else {}
    return ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **options)


def _basic_login(login: str) -> str:
    """The header's value for the percent-encoded `user:password` of a URL."""
    pair = unquote_to_bytes(login if ":" in login else f"{login}:")
    return f"Basic {b64encode(pair).decode()}"


def _parse(text: str) -> Url:
    try:
        url = parse_url(text)
    except exceptions.LocationParseError:
        raise WebError("the URL is malformed") from None
    if url.scheme not in {"http", "https"} or not url.host:
        raise WebError("only http and https URLs can be reached")
    return url


def _with_login_as_header(request: Request) -> Request:
    url = _parse(request.url)
    headers = dict(request.headers)
    if url.auth and "authorization" not in map(str.lower, headers):
        headers["Authorization"] = _basic_login(url.auth)
    return replace(request, url=url._replace(auth=None, fragment=None).url, headers=headers)


def _with_cookies(request: Request, cookies: CookieJar) -> Request:
    if not cookies:
        return request
    carrier = CookieRequest(request.url)
    cookies.add_cookie_header(carrier)
    if not (earned := carrier.get_header("Cookie")):
        return request
    headers = {name.title(): value for name, value in request.headers.items()}
    headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), earned)))
    return replace(request, headers=headers)


def _is_followed(request: Request, status: int, has_location: bool) -> bool:
    return request.follow_redirects and status in _REDIRECTS and has_location


def _read(request: Request, reply: BaseHTTPResponse) -> Response:
    headers = {name.lower(): value for name, value in reply.headers.itermerged()}
    head = Response(status=reply.status, url=request.url, headers=headers, body=b"")
    if _is_followed(request, reply.status, "location" in headers):
        return head
    if request.listener is None:
        chunks = reply.stream(_CHUNK_BYTES, decode_content=True)
        return replace(head, body=b"".join(_within(request.max_bytes, chunks)))
    request.listener.hear(head)
    as_they_come = iter(partial(reply.read1, _CHUNK_BYTES, decode_content=True), b"")
    for chunk in _within(request.max_bytes, as_they_come):
        request.listener.hear(replace(head, body=chunk))
    return head


def _within(max_bytes: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > max_bytes:
            raise WebError(f"the response is larger than {max_bytes:,} bytes")
        yield chunk


def _redirected(request: Request, response: Response) -> Request:
    location = response.headers["location"]
    # Headers arrive as Latin-1, but servers that do not escape a URL write it in UTF-8.
    with suppress(UnicodeError):
        location = location.encode("latin-1").decode()
    try:
        target = urljoin(request.url, location.strip())
    except ValueError:
        raise WebError("the redirect's URL is malformed") from None
    headers = dict(request.headers)
    if not _same_origin(_parse(request.url), _parse(target)):
        headers = {name: headers[name] for name in headers if name.lower() in _HARMLESS_HEADERS}
    if response.status in {307, 308}:
        return replace(request, url=target, headers=headers)
    return replace(request, url=target, headers=headers, method="GET", body=None)


def _same_origin(old: Url, new: Url) -> bool:
    ends = [(url.scheme, url.port or (443 if url.scheme == "https" else 80)) for url in (old, new)]
    return old.host == new.host and (ends[0] == ends[1] or ends == [("http", 80), ("https", 443)])


def _too_slow(host: str | None, request: Request) -> WebError:
    message = f"timed out: {host} gave no whole response in {request.seconds:.3g} s"
    return WebError(message, transient=True)


def _explain(error: Exception, host: str | None, request: Request) -> WebError:
    cause = next((each for each in error.args if isinstance(each, Exception)), error)
    if isinstance(cause, TimeoutError | exceptions.TimeoutError):
        return _too_slow(host, request)
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = f"the certificate of {host} is not trusted: {cause.verify_message}"
        return WebError(message)
    if isinstance(error, exceptions.DecodeError):
        return WebError(f"{host} sent a body that cannot be decompressed")
    if isinstance(cause, socket.gaierror):
        return WebError(f"the name {host} does not resolve", transient=True)
    if isinstance(error, ValueError):
        return WebError("the URL, a header or the proxy setting is malformed")
    detail = getattr(cause, "strerror", None) or type(cause).__name__
    return WebError(f"the connection to {host} failed: {detail}", transient=True)
