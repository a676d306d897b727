"""The gateway's two ends: a server that lasts for one attempt, and its requests to providers."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Thread
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from rota.core.limits import MAX_MODEL_BODY_BYTES
from rota.ports.loopback import PIECE_BYTES, Outgoing, Streamed, headers_of
from rota.ports.web import WebError

if TYPE_CHECKING:
    from urllib3 import PoolManager

_CONNECT_SECONDS = 10
_ENDING_SECONDS = 0.05


class LoopbackServer:
    """`respond` is called in a thread for each connection. A request's `url` is as it was sent."""

    def __init__(self, respond: Callable[[Outgoing], Streamed]) -> None:
        self._respond = respond
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._connections: dict[socket.socket, Thread] = {}
        self._pools: dict[str, PoolManager] = {}
        self._is_open = True
        self._listener = Thread(target=self._listen, daemon=True)
        self._listener.start()

    def forward(self, request: Outgoing, seconds: float) -> Streamed:
        from urllib3 import Timeout

        from rota.adapters.web import manager_for

        host = urlsplit(request.url).hostname or ""
        with _failures_of(host):
            if host not in self._pools:
                self._pools[host] = manager_for(request.url, maxsize=16)
            got = self._pools[host].urlopen(
                request.method,
                request.url,
                headers={k: each for k, each in request.own_headers.items() if k != "host"},
                body=request.content or None,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=max(seconds, 1)),
                redirect=False,
                retries=False,
                preload_content=False,
            )

        def chunks() -> Iterator[bytes]:
            with _failures_of(host):
                yield from iter(lambda: got.read1(PIECE_BYTES, decode_content=True), b"")

        return Streamed(got.status, headers_of(got.headers.items()), chunks(), got.close)

    def close(self) -> None:
        self._is_open = False
        # Only a connection wakes `accept` on every system.
        with self._socket, suppress(OSError), socket.create_connection(self._socket.getsockname()):
            self._listener.join()
        for connection, thread in list(self._connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(_ENDING_SECONDS)
        for pool in self._pools.values():
            pool.clear()

    def _listen(self) -> None:
        while self._is_open:
            with suppress(OSError):
                connection, _ = self._socket.accept()
                thread = Thread(target=self._serve, args=[connection], daemon=True)
                self._connections[connection] = thread
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        """Until the program hangs up, or a stream breaks off, which its step has the cause of."""
        with connection, connection.makefile("rb") as source, suppress(Exception):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            goes_on = True
            while goes_on:
                # One byte too many is enough to refuse it by.
                request = Outgoing.read(source, MAX_MODEL_BODY_BYTES + 1, connection.sendall)
                with closing(response := self._respond(request)):
                    for piece in response.written():
                        connection.sendall(piece)
                goes_on = request.headers.get("connection", "").lower() != "close"
        del self._connections[connection]


@contextmanager
def _failures_of(host: str) -> Iterator[None]:
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (HTTPError, OSError, ValueError) as error:
        # The library's own messages quote URLs and headers, which may be secrets.
        raise WebError(f"{host}: {type(error).__name__}", transient=True) from None
