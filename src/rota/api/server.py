"""The HTTP server of `rota serve`: waitress, with a bound on what clients can hold."""

import logging
import socket
import time
from threading import Event, Thread
from typing import Any, Self

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask

from rota.api.errors import refused
from rota.api.routing import MAX_BULK_BODY_BYTES
from rota.api.wsgi import Application, on_the_wire
from rota.core.errors import Misconfigured
from rota.core.limits import KB

# Connections take their descriptors from the same supply as runs do.
MAX_CONNECTIONS = 200
MAX_REQUESTS_AT_ONCE = 8
MAX_HEADER_BYTES = 64 * KB
IDLE_SECONDS = 30
# While every place is taken, a connection that has been idle for this long gives up its own.
_CROWDED_IDLE_SECONDS = 0.25
# A body up to this size is read before it is refused. Closing on it unread can lose the answer.
_MOST_READ_BYTES = 4 * MAX_BULK_BODY_BYTES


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
            threads=MAX_REQUESTS_AT_ONCE,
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
        waitress.channel_class = _Connection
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


class _Refusal(ErrorTask):
    """What waitress refuses by itself, in the shape of the API's own errors."""

    def execute(self) -> None:
        task: Any = self
        error = task.request.error
        if error.code == 413:
            response = refused(413, "too_large", f"the body is over {MAX_BULK_BODY_BYTES:,} bytes")
        else:
            code = "internal" if error.code == 500 else "bad_request"
            response = refused(error.code, code, f"{error.reason}: {error.body}")
        task.status, task.response_headers, body = on_the_wire(response)
        task.content_length = len(body)
        task.set_close_on_finish()
        task.write(body)


class _Connection(HTTPChannel):
    error_task_class = _Refusal
