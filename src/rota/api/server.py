"""The HTTP server of `rota serve`: its token, its checks, and a bound on what clients can hold.

Waitress has no public way to stop, to close an idle connection or to word its own refusals. So
this drives its loop and extends three of its classes, and pyproject.toml bounds its version.
"""

import hmac
import logging
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus
from threading import Event, Lock, Thread
from typing import Any, Self
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask, ThreadedTaskDispatcher

from rota.api.app import respond
from rota.api.http import ApiRequest, ApiResponse, error_response, refused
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
# While every place is taken, a connection that has been idle for this long gives up its own.
_CROWDED_IDLE_SECONDS = 0.25
# A body up to this size is read before it is refused. Closing on it unread can lose the answer.
_MOST_READ_BYTES = 4 * MAX_BULK_BODY_BYTES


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

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        response = self._answer(environ)
        status, headers, body = _on_the_wire(response)
        start_response(status, [*headers, ("Content-Length", str(len(body)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, environ: WSGIEnvironment) -> ApiResponse:
        # A repeated header arrives as a list, which no check takes for one sound value.
        headers = {
            name.removeprefix("HTTP_").replace("_", "-").lower(): _utf8(value)
            for name, value in environ.items()
            if name.startswith("HTTP_") or name == "CONTENT_TYPE"
        }
        # PATH_INFO is decoded, so a slash in an id could not be told from one between segments.
        path, _, query = _utf8(environ["REQUEST_URI"]).partition("?")
        is_read = environ["REQUEST_METHOD"] in ("GET", "HEAD")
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
            try:
                return self.pages[path]()
            except RotaError as error:
                return error_response(error)
        request = ApiRequest(
            method=environ["REQUEST_METHOD"],
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True, errors="surrogateescape")),
            headers=headers,
            body=environ["wsgi.input"].read(),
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
        now = self.operations.now()
        try:
            status: str = self.operations.heartbeat.health(now).status
        except RotaError:
            status = "unavailable"
        return ApiResponse(200 if status == "ok" else 503, to_json({"status": status}))


def _on_the_wire(response: ApiResponse) -> tuple[str, list[tuple[str, str]], bytes]:
    status = f"{response.status} {HTTPStatus(response.status).phrase}"
    headers = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"}
    return status, list({**headers, **response.headers}.items()), response.body.encode()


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


class Server:
    """Listens once it is made, and answers on threads of its own inside a `with` block."""

    def __init__(self, application: Application, host: str, port: int) -> None:
        listener = _listen(host, port)
        self.address: tuple[str, int] = listener.getsockname()[:2]
        # It warns whenever a request or a connection has to wait, which is no fault.
        logging.getLogger("waitress").setLevel(logging.ERROR)
        self._sockets: dict[int, Any] = {}
        waitress: Any = create_server(
            application,
            self._sockets,
            sockets=[listener],
            ident="rota",
            _dispatcher=_Threads(),
            # It counts its listener, and the pipe that wakes its loop.
            connection_limit=MAX_CONNECTIONS + 2,
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=1,
            max_request_header_size=MAX_HEADER_BYTES,
            max_request_body_size=_MOST_READ_BYTES,
            # Replies stay in memory, so that reading works on a full disk.
            outbuf_overflow=_MOST_READ_BYTES,
            log_socket_errors=False,
        )
        waitress.channel_class = _Channel
        self._waitress = waitress
        self._stopped = Event()
        self._thread = Thread(target=self._run, name="rota-http", daemon=True)

    @property
    def url(self) -> str:
        host, port = self.address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._waitress.pull_trigger()
        self._thread.join()
        self._waitress.task_dispatcher.shutdown()
        wasyncore.close_all(self._sockets)

    def _run(self) -> None:
        while not self._stopped.is_set():
            # select() could not take the descriptors above 1,023 that many runs leave to it.
            wasyncore.poll2(_CROWDED_IDLE_SECONDS, self._sockets)
            self._make_room()

    def _make_room(self) -> None:
        """Left alone, waitress would let idle connections shut everyone else out."""
        connections = self._waitress.active_channels.values()
        if len(connections) >= MAX_CONNECTIONS:
            since = time.time() - _CROWDED_IDLE_SECONDS
            idle = (
                each for each in connections if not each.requests and each.last_activity < since
            )
            if oldest := min(idle, key=lambda each: each.last_activity, default=None):
                oldest.handle_close()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, OverflowError, ValueError) as error:
        raise Misconfigured(f"cannot listen on {host}:{port}: {error}") from None


class _JsonErrorTask(ErrorTask):
    """What waitress refuses by itself, in the shape of the API's own errors."""

    def execute(self) -> None:
        task: Any = self
        error = task.request.error
        if error.code == 413:
            response = refused(413, "too_large", f"the body is over {MAX_BULK_BODY_BYTES:,} bytes")
        else:
            code = "internal" if error.code == 500 else "bad_request"
            response = refused(error.code, code, f"{error.reason}: {error.body}")
        task.status, task.response_headers, body = _on_the_wire(response)
        task.content_length = len(body)
        task.set_close_on_finish()
        task.write(body)


class _Channel(HTTPChannel):
    error_task_class = _JsonErrorTask

    def writable(self) -> bool:
        """A request's thread sends its own reply. Meanwhile the loop would spin, and hold it up."""
        is_held_up = self.total_outbufs_len > self.adj.outbuf_high_watermark
        return (is_held_up or not self.requests) and super().writable()


class _Threads(ThreadedTaskDispatcher):
    """No more than have been needed, as each takes memory, and requests go to each in turn."""

    def add_task(self, task: Any) -> None:
        super().add_task(task)
        if self.active_count + len(self.queue) > (count := len(self.threads)):
            self.set_thread_count(min(count + 1, MAX_REQUESTS_AT_ONCE))
