"""The HTTP server of `rota serve`: its token, its checks, and a bound on what clients can hold.

Each connection has a thread, which reads its requests with waitress's parser and answers them.
Waitress's own loop hands each request to another thread, which costs more than most answers do.
"""

import hmac
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from http import HTTPStatus
from threading import Event, Lock, Semaphore, Thread
from typing import Any, Self
from urllib.parse import parse_qsl

from waitress.adjustments import Adjustments
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error, build_http_date

from rota.api.app import guarded, respond
from rota.api.http import ApiRequest, ApiResponse, refused
from rota.api.public import ANYONE, PublicRoute, public_route
from rota.contract.verbs import MAX_BULK_BODY_BYTES
from rota.core.errors import Misconfigured, RotaError
from rota.core.ids import Caller
from rota.core.limits import KB
from rota.core.payloads import to_json
from rota.operations.calls import Operations

# Connections take their descriptors from the same supply as runs do.
MAX_CONNECTIONS = 200
MAX_REQUESTS_AT_ONCE = 8
MAX_HEADER_BYTES = 64 * KB
IDLE_SECONDS = 30
ENDING_SECONDS = 5
# While every place is taken, a connection that has been idle for this long gives up its own.
_CROWDED_IDLE_SECONDS = 0.25
# A body up to this size is read before it is refused. Closing on it unread can lose the answer.
_MOST_READ_BYTES = 4 * MAX_BULK_BODY_BYTES
_BACKLOG = 1024
_PIECE_BYTES = 64 * KB

# An `HTTPRequestParser`, whose stubs have bytes where it has text.
_Parsed = Any


class _Throttle:
    """A token bucket, so that a flood on one public route leaves room for all the others."""

    def __init__(self, route: PublicRoute) -> None:
        self._route = route
        self._left = float(route.burst)
        self._counted_at: datetime | None = None
        self._lock = Lock()

    def admits(self, now: datetime) -> bool:
        with self._lock:
            seconds = max(0, (now - (self._counted_at or now)).total_seconds())
            left = min(self._route.burst, self._left + seconds * self._route.per_second)
            self._left, self._counted_at = left - 1 if left >= 1 else left, now
            return left >= 1


@dataclass(frozen=True)
class Application:
    operations: Operations
    caller: Caller
    token: str = field(repr=False)
    # By path, what the process itself serves beside the routes.
    pages: Mapping[str, Callable[[], ApiResponse]] = field(default_factory=dict)
    _throttles: dict[PublicRoute, _Throttle] = field(default_factory=dict, init=False)

    def answer(self, parsed: _Parsed) -> ApiResponse:
        # A repeated header arrives as a list, which no check takes for one sound value.
        headers = {
            name.replace("_", "-").lower(): _utf8(value) for name, value in parsed.headers.items()
        }
        # Its `path` is decoded, so a slash in an id could not be told from one between segments.
        path, _, query = _utf8(parsed.request_uri).partition("?")
        is_read = parsed.command in ("GET", "HEAD")
        is_probe = is_read and path == "/healthz"
        # Its token is in its path, so another site gains nothing by sending a browser there.
        public = public_route(path)
        if response := (
            self._throttled(public) if public else _refusal(headers, self.token, is_public=is_probe)
        ):
            return response
        if is_probe:
            return self._probe()
        if is_read and path in self.pages:
            return self.pages[path]()
        pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape") if query else ()
        request = ApiRequest(
            method=parsed.command,
            path=path,
            query=dict(pairs),
            headers=headers,
            body=parsed.get_body_stream().read(),
            caller=ANYONE if public else self.caller,
        )
        return respond(self.operations, request)

    def _throttled(self, route: PublicRoute) -> ApiResponse | None:
        throttle = self._throttles.setdefault(route, _Throttle(route))
        if throttle.admits(self.operations.now()):
            return None
        response = refused(429, "throttled", f"this route takes {route.per_second} calls a second")
        return replace(response, headers={"Retry-After": "1"})

    def _probe(self) -> ApiResponse:
        """One word, since anyone may ask."""
        try:
            status: str = self.operations.heartbeat.health(self.operations.now()).status
        except RotaError:
            status = "unavailable"
        return ApiResponse(200 if status == "ok" else 503, to_json({"status": status}))


def _refusal(headers: Mapping[str, str], token: str, *, is_public: bool) -> ApiResponse | None:
    """Turn away what a web page, or anyone without the token, could send."""
    host = headers.get("host", "")
    is_own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    if not is_own_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        return refused(403, "cross_site", "requests from web pages on other sites are refused")
    scheme, _, given = headers.get("authorization", "").strip().partition(" ")
    is_bearer = scheme.lower() == "bearer" and given
    if is_public or (is_bearer and hmac.compare_digest(_bytes(given), _bytes(token))):
        return None
    message = "this server needs its bearer token, which `rota token` prints on its machine"
    return replace(refused(401, "unauthorized", message), headers={"WWW-Authenticate": "Bearer"})


def _bytes(text: str) -> bytes:
    return text.strip().encode(errors="surrogateescape")


def _utf8(latin1: str) -> str:
    """A byte that is not UTF-8 stays unprintable, so that it is part of nobody's id."""
    return latin1.encode("latin-1").decode(errors="surrogateescape")


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    # Not while one of its requests is being worked on.
    idle_since: float | None = field(default_factory=time.monotonic)

    def requests(self, limits: Adjustments) -> Iterator[_Parsed]:
        """Each once it is whole, or has an `error`, until the client hangs up."""
        data = b""
        while True:
            with closing(parsed := HTTPRequestParser(limits)):
                while not parsed.completed:
                    if parsed.expect_continue and not data:
                        parsed.expect_continue = False
                        self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
                    if not (data := data or self.socket.recv(_PIECE_BYTES)):
                        return
                    self.idle_since = time.monotonic()
                    data = data[parsed.received(data) :]
                if not parsed.empty:
                    yield parsed

    def send(self, data: bytes) -> None:
        """Unlike `sendall`, this gives a slow reader as long as it keeps reading."""
        left = memoryview(data)
        while left:
            self.idle_since = time.monotonic()
            left = left[self.socket.send(left) :]

    def linger(self) -> None:
        """Closing on what the client is still sending could lose the answer."""
        self.hang_up(socket.SHUT_WR)
        deadline = time.monotonic() + ENDING_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            self.socket.settimeout(left)
            if not self.socket.recv(_PIECE_BYTES):
                return

    def hang_up(self, how: int) -> None:
        with suppress(OSError):
            self.socket.shutdown(how)


class Server:
    """Listens once it is made, and answers on threads of its own inside a `with` block."""

    def __init__(self, application: Application, host: str, port: int) -> None:
        self._application = application
        self._listener = _listen(host, port)
        self.address: tuple[str, int] = self._listener.getsockname()[:2]
        self._limits = Adjustments(
            max_request_header_size=MAX_HEADER_BYTES, max_request_body_size=_MOST_READ_BYTES
        )
        self._connections: dict[_Connection, Thread] = {}
        self._turns = Semaphore(MAX_REQUESTS_AT_ONCE)
        self._stopped = Event()
        self._thread = Thread(target=self._accept, name="rota-http", daemon=True)

    @property
    def url(self) -> str:
        host, port = self.address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        # On Linux this ends the wait for a connection at once. Elsewhere that times out.
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        left, deadline = self._connections.copy(), time.monotonic() + ENDING_SECONDS
        for connection in left:
            # A request that is under way still gets its answer.
            connection.hang_up(socket.SHUT_RD)
        for thread in left.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _accept(self) -> None:
        self._listener.settimeout(_CROWDED_IDLE_SECONDS)
        while not self._stopped.is_set():
            if len(self._connections) >= MAX_CONNECTIONS:
                self._make_room()
                continue
            try:
                self._start(_Connection(self._listener.accept()[0]))
            except TimeoutError:
                pass
            except OSError:
                # Runs may have taken every descriptor for now.
                self._stopped.wait(_CROWDED_IDLE_SECONDS)

    def _make_room(self) -> None:
        """Or idle connections would shut everyone else out."""
        threads, now = self._connections.copy(), time.monotonic()
        idle_for = {each: now - (each.idle_since or now) for each in threads}
        oldest = max(idle_for, key=idle_for.__getitem__, default=None)
        if oldest is None:
            return
        if idle_for[oldest] >= _CROWDED_IDLE_SECONDS:
            oldest.hang_up(socket.SHUT_RDWR)
        threads[oldest].join(_CROWDED_IDLE_SECONDS / 10)

    def _start(self, connection: _Connection) -> None:
        self._connections[connection] = Thread(target=self._serve, args=[connection], daemon=True)
        try:
            self._connections[connection].start()
        except RuntimeError:
            # The system has no thread to spare.
            del self._connections[connection]
            connection.socket.close()

    def _serve(self, connection: _Connection) -> None:
        try:
            # A client may go away or fall silent, and the parser fails on some of what it refuses.
            with connection.socket, suppress(OSError, ValueError):
                connection.socket.settimeout(IDLE_SECONDS)
                connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for parsed in connection.requests(self._limits):
                    if not self._reply(connection, parsed):
                        break
                connection.linger()
        finally:
            del self._connections[connection]

    def _reply(self, connection: _Connection, parsed: _Parsed) -> bool:
        """Say whether the connection may take another request."""
        if parsed.error:
            connection.send(_on_the_wire(_malformed(parsed.error), is_last=True))
            return False
        connection.idle_since = None
        with self._turns:
            response = guarded("the server's own", partial(self._application.answer, parsed))
        is_last = parsed.connection_close or parsed.version != "1.1" or self._stopped.is_set()
        connection.send(_on_the_wire(response, is_last=is_last, is_head=parsed.command == "HEAD"))
        return not is_last


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, OverflowError, ValueError) as error:
        raise Misconfigured(f"cannot listen on {host}:{port}: {error}") from None


def _malformed(error: Error) -> ApiResponse:
    """What the parser refuses, in the shape of the API's own errors."""
    if error.code == 413:
        return refused(413, "too_large", f"the body is over {MAX_BULK_BODY_BYTES:,} bytes")
    return refused(error.code, "bad_request", f"{error.reason}: {error.body}")


def _on_the_wire(response: ApiResponse, *, is_last: bool, is_head: bool = False) -> bytes:
    body, own = response.body.encode(), tuple(response.headers.items())
    head = _head(response.status, own, is_last, int(time.time()))
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), b"" if is_head else body)


@lru_cache(maxsize=16)
def _head(status: int, own: tuple[tuple[str, str], ...], is_last: bool, second: int) -> bytes:
    headers = {
        "Content-Type": "application/json",
        "X-Content-Type-Options": "nosniff",
        "Date": build_http_date(second),
        **dict(own),
        **({"Connection": "close"} if is_last else {}),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{lines}".encode()
