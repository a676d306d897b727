"""An HTTP server on the loopback interface, for one test."""

import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@dataclass(frozen=True)
class Received:
    method: str
    path: str
    headers: Message  # looked up in any case
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Loopback:
    url: str
    requests: list[Received] = field(default_factory=list)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.path, self.headers, body)
        self.server.served.requests.append(request)
        status, headers, body = self.server.respond(request)
        if isinstance(body, str):
            body = body.encode()
        if isinstance(body, bytes):
            headers, body = {"Content-Length": len(body), **headers}, [body]
        with suppress(OSError):  # the client may hang up first
            if status is not None:
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
            for chunk in body:
                self.wfile.write(chunk)

    do_GET = do_POST = answer  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def loopback(respond, *, tls=None):
    """Serve `respond(request) -> (status, headers, body)`; yield the `url` and the `requests`.

    A body is bytes, text, or an iterable of chunks. With no status, it is the whole raw response.
    `tls` is a server's `SSLContext`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.respond = respond
        server.served = Loopback(f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server.served
        finally:
            server.shutdown()
