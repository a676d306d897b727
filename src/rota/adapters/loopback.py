"""The gateway's two ends: a server that lasts for one attempt, and its requests to providers."""

import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer
from threading import Thread
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from rota.core.limits import KB, MAX_MODEL_BODY_BYTES
from rota.ports.loopback import Outgoing, Streamed
from rota.ports.web import WebError

if TYPE_CHECKING:
    from urllib3 import PoolManager

_CHUNK_BYTES = 64 * KB
_CONNECT_SECONDS = 10
_SECONDS_TO_END = 0.05
_NOT_FORWARDED = {"accept-encoding", "connection", "content-length", "expect", "host"}
_NOT_FORWARDED |= {"transfer-encoding", "upgrade"}


class LoopbackServer(TCPServer):
    """`respond` is called in a thread for each connection. A request's `url` is only its path."""

    request_queue_size = 1024

    def __init__(self, respond: Callable[[Outgoing], Streamed]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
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
                headers={k: v for k, v in request.headers.items() if k not in _NOT_FORWARDED},
                body=request.content or None,
                timeout=Timeout(connect=_CONNECT_SECONDS, read=max(seconds, 1)),
                redirect=False,
                retries=False,
                preload_content=False,
            )

        def chunks() -> Iterator[bytes]:
            with _failures_of(host):
                yield from iter(lambda: got.read1(_CHUNK_BYTES, decode_content=True), b"")

        headers = {name.lower(): each for name, each in got.headers.itermerged()}
        return Streamed(got.status, headers, chunks(), got.close)

    def close(self) -> None:
        self._is_open = False
        # Only a connection wakes `accept` on every system.
        with suppress(OSError), socket.create_connection(self.socket.getsockname()):
            self._listener.join()
        self.server_close()
        for connection, thread in list(self._connections.items()):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(_SECONDS_TO_END)
        for pool in self._pools.values():
            pool.clear()

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            with closing(request), suppress(OSError, ValueError):
                self.finish_request(request, client_address)
            del self._connections[request]

        thread = self._connections[request] = Thread(target=serve, daemon=True)
        thread.start()

    def _listen(self) -> None:
        while self._is_open:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self) -> None:
        headers = {name.lower(): each for name, each in self.headers.items()}
        content = bytearray()
        for piece in self._body():
            # One byte too many is enough to refuse it by.
            content += piece[: MAX_MODEL_BODY_BYTES + 1 - len(content)]
        request = Outgoing(self.command, self.path, headers, bytes(content), is_a_programs=True)
        with closing(response := self.server.respond(request)):
            self.send_response_only(response.status)
            for name, each in response.decoded_headers.items():
                self.send_header(name, each)
            if isinstance(response.chunks, list):
                body = b"".join(response.chunks)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)
            else:
                self._stream(response.chunks)

    do_DELETE = do_GET = do_HEAD = do_PATCH = do_POST = do_PUT = answer  # noqa: N815

    def log_message(self, *_: Any) -> None:
        """What a handler's process prints is its run's log."""

    def _body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            yield from self._read(int(self.headers.get("content-length", 0)))
            return
        size = 1
        while size:
            yield from self._read(size := int(self.rfile.readline(KB).partition(b";")[0], 16))
            self.rfile.readline(KB)

    def _read(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if not (piece := self.rfile.read(min(size, _CHUNK_BYTES))):
                raise ConnectionResetError
            size -= len(piece)
            yield piece

    def _stream(self, chunks: Iterator[bytes]) -> None:
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        try:
            for chunk in filter(None, chunks):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        except Exception:
            # With no last chunk, the program sees that the stream has broken off.
            self.close_connection = True


@contextmanager
def _failures_of(host: str) -> Iterator[None]:
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (HTTPError, OSError, ValueError) as error:
        # The library's own messages quote URLs and headers, which may be secrets.
        raise WebError(f"{host}: {type(error).__name__}", transient=True) from None
