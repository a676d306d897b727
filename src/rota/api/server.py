"""The API over plain HTTP, for `rota serve`."""

import hmac
import logging
import re
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl

from rota.api.app import respond
from rota.api.errors import error_response
from rota.api.http import Request, Response
from rota.api.routing import MAX_BULK_BODY_BYTES
from rota.core.entities.caller import Caller
from rota.core.errors import Misconfigured, RotaError
from rota.operations.assembly import Operations

_IDLE_SECONDS = 30
_LINGER_SECONDS = 2

log = logging.getLogger("rota")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(headers: Mapping[str, str], token: str | None) -> Response | None:
    """Turn away what a web page, or anyone without the token, could send."""
    host = headers.get("host", "")
    if headers.get("origin", f"http://{host}") != f"http://{host}" or headers.get(
        "sec-fetch-site", "none"
    ) not in ("none", "same-origin"):
        return _error(403, "cross_site", "requests from web pages on other sites are refused")
    if token is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(_bytes(given), _bytes(token)):
            refused = _error(401, "unauthorized", "this server needs its bearer token")
            return replace(refused, headers={"WWW-Authenticate": "Bearer"})
    # Without a token, a page could reach this port by pointing its own name at it.
    elif not is_loopback(_host_name(host)):
        return _error(403, "foreign_host", "the Host header should name this machine's loopback")
    return None


def _bytes(text: str) -> bytes:
    return text.strip().encode(errors="replace")


def _host_name(host: str) -> str:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?", host)
    return match[1] or match[2] if match else ""


def _error(status: int, code: str, message: str) -> Response:
    return error_response(RotaError(message, code=code), status)


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(
        self, operations: Operations, caller: Caller, host: str, port: int, token: str | None
    ) -> None:
        if not token and not is_loopback(host):
            raise Misconfigured(f"listening on {host} needs a token: set ROTA_TOKEN or --token")
        self.operations, self.caller, self.token = operations, caller, token or None
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise Misconfigured(f"cannot listen on {host}:{port}: {error}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def server_bind(self) -> None:
        # HTTPServer's own also looks the address up in DNS, which can take seconds.
        TCPServer.server_bind(self)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a connection failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = _IDLE_SECONDS
    disable_nagle_algorithm = True

    def __getattr__(self, name: str) -> Any:
        # The base class looks for `do_GET` and so on; the routes know which methods they take.
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        # The base class answers a version that it does not know with a 505.
        status = code if code < 500 else 400
        self._refuse(_error(status, "bad_request", message or HTTPStatus(code).phrase))

    def _answer(self) -> None:
        # A repeated header becomes a list, which no check takes for one sound value.
        headers = {
            name.lower(): ", ".join(map(_utf8, self.headers.get_all(name, ())))
            for name in self.headers
        }
        if refused := refusal(headers, self.server.token) or _length_refusal(headers):
            self._refuse(refused)
            return
        length = int(headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            self._refuse(_error(400, "bad_request", "the body is shorter than its Content-Length"))
            return
        path, _, query = _utf8(self.path).partition("?")
        request = Request(
            method=self.command,
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True)),
            headers=headers,
            body=body,
            caller=self.server.caller,
        )
        self._send(respond(self.server.operations, request))

    def _send(self, response: Response) -> None:
        body = response.body.encode()
        lines = [
            f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}",
            "Content-Type: application/json",
            "X-Content-Type-Options: nosniff",
            f"Content-Length: {len(body)}",
            *(f"{name}: {value}" for name, value in response.headers.items()),
            *["Connection: close"] * self.close_connection,
        ]
        head = "\r\n".join([*lines, "", ""]).encode()
        self.wfile.write(head if self.command == "HEAD" else head + body)

    def _refuse(self, response: Response) -> None:
        """Answer without reading the body. Closing on it unread would lose the answer."""
        self.close_connection = True
        self._send(response)
        until = time.monotonic() + _LINGER_SECONDS
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(_LINGER_SECONDS)
            while self.connection.recv(1 << 16) and time.monotonic() < until:
                pass


def _length_refusal(headers: Mapping[str, str]) -> Response | None:
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not (length.isascii() and length.isdecimal()):
        return _error(411, "length_required", "a body needs a Content-Length")
    if len(length) > 10 or int(length) > MAX_BULK_BODY_BYTES:
        return _error(413, "too_large", f"the body is over {MAX_BULK_BODY_BYTES:,} bytes")
    return None


def _utf8(header: object) -> str:
    return str(header).encode("latin-1", errors="replace").decode(errors="replace").strip()
