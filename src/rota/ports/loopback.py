"""A server for the programs of this machine, and messages that are passed on as they come."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any, Protocol, Self

from rota.core.limits import KB

# They describe one connection, or a body as it was sent and not as it is passed on.
_OF_ONE_HOP = {"connection", "content-length", "transfer-encoding"}
_OF_ONE_REQUEST = {*_OF_ONE_HOP, "accept-encoding", "expect", "upgrade"}
_OF_ONE_RESPONSE = {*_OF_ONE_HOP, "content-encoding"}
PIECE_BYTES = 64 * KB
GZIP = 16 + zlib.MAX_WBITS
# By the first byte of what is compressed with gzip or deflate, the format as zlib names it.
_FORMATS = {b"\x1f": GZIP, b"\x78": zlib.MAX_WBITS}


@dataclass(frozen=True)
class Outgoing:
    method: str
    url: str
    headers: dict[str, str]  # names in lower case
    content: bytes
    # Its client signs it again if its body is changed.
    can_sign: bool = False
    is_a_programs: bool = False

    @classmethod
    def read(cls, source: BufferedIOBase, most: int, go_on: Callable[[bytes], object]) -> Self:
        """From HTTP/1.1, with at most that much of its body; else ValueError.

        The standard library's parser would take a tenth of the time of a whole call.
        """
        start, *lines = iter(lambda: source.readline(PIECE_BYTES).decode("latin-1").strip(), "")
        method, url, _ = start.split()
        fields = (line.partition(":") for line in lines)
        headers, content = {name.lower(): each.strip() for name, _, each in fields}, bytearray()
        if "expect" in headers:
            go_on(b"HTTP/1.1 100 Continue\r\n\r\n")
        for left in _sizes(source, headers):
            while left > 0:
                if not (piece := source.read(min(left, PIECE_BYTES))):
                    raise ValueError("the request broke off")
                left -= len(piece)
                content += piece[: most - len(content)]
        return cls(method, url, headers, bytes(content))

    def inflated(self, most: int) -> bytes | None:
        """Its body as it was before any compression; None if that is unknown or any larger."""
        # aiohttp names the encoding before it compresses.
        is_plain = self.content.lstrip()[:1] in (b"", b"{")
        if is_plain or self.headers.get("content-encoding", "identity") == "identity":
            return self.content
        with suppress(KeyError, zlib.error):
            inflater = zlib.decompressobj(_FORMATS[self.content[:1]])
            content = inflater.decompress(self.content, most + 1)
            is_whole = inflater.eof and not inflater.unused_data
            return content if is_whole and len(content) <= most else None
        return None

    def encoded(self, body: bytes) -> bytes:
        """Another body for it, compressed if its own is."""
        form = _FORMATS.get(self.content[:1])
        return zlib.compress(body, 1, form) if form else body

    @property
    def is_signed(self) -> bool:
        """Its signature covers its body, which then cannot be changed."""
        return not self.can_sign and self.headers.get("authorization", "").startswith("AWS4-")

    @property
    def own_headers(self) -> dict[str, str]:
        return {name: each for name, each in self.headers.items() if name not in _OF_ONE_REQUEST}


@dataclass(frozen=True)
class Streamed:
    status: int
    # As `headers_of` gives them.
    headers: dict[str, str]
    # Bytes, unzipped. For an async client these two are async, unless the chunks are a list.
    chunks: Any
    close: Callable[[], Any] = lambda: None

    @property
    def own_headers(self) -> dict[str, str]:
        return {name: each for name, each in self.headers.items() if name not in _OF_ONE_RESPONSE}

    def written(self, **more: str) -> Iterator[bytes]:
        """As HTTP/1.1. A stream that breaks off lacks its last chunk, by which its reader knows."""
        start, headers = f"HTTP/1.1 {self.status} ", self.own_headers | more
        if isinstance(self.chunks, list):
            yield with_body(start, headers, b"".join(self.chunks))
            return
        yield _head(start, headers | {"transfer-encoding": "chunked"})
        yield from (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in self.chunks if chunk)
        yield b"0\r\n\r\n"


def headers_of(fields: Iterable[tuple[str, str | bytes]]) -> dict[str, str]:
    """By names in lower case. A cookie may hold a comma, so each gets a line of its own."""
    headers: dict[str, str] = {}
    for name, value in fields:
        name, text = name.lower(), value.decode("latin-1") if isinstance(value, bytes) else value
        # An old server may fold a long value.
        text, between = text.replace("\r\n", ""), "\n" if name == "set-cookie" else ", "
        headers[name] = f"{headers[name]}{between}{text}" if name in headers else text
    return headers


def fields_of(headers: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, line) for name, each in headers.items() for line in each.split("\n")]


def refusal(status: int, message: str) -> Streamed:
    """An error that each provider's SDK reads as its own, and tries again only from 500 up."""
    kind = "billing_error" if status == 402 else "invalid_request_error"
    error = {"type": kind, "message": message, "code": status, "status": "FAILED_PRECONDITION"}
    headers = {"content-type": "application/json", "x-amzn-errortype": "RotaRefusal"}
    body = json.dumps({"type": "error", "error": error, "message": message}).encode()
    return Streamed(status, headers | {"x-should-retry": json.dumps(status >= 500)}, [body])


def with_body(start: str, headers: dict[str, str], body: bytes) -> bytes:
    return _head(start, headers | {"content-length": str(len(body))}) + body


def _head(start: str, headers: dict[str, str]) -> bytes:
    lines = (f"{name}: {each}" for name, each in fields_of(headers))
    return "\r\n".join([start, *lines, "\r\n"]).encode("latin-1")


def _sizes(source: BufferedIOBase, headers: dict[str, str]) -> Iterator[int]:
    if "chunked" not in headers.get("transfer-encoding", ""):
        yield int(headers.get("content-length", 0))
        return
    size = 1
    while size:
        yield (size := int(source.readline(KB).partition(b";")[0], 16))
        source.readline(KB)


class Loopback(Protocol):
    @property
    def url(self) -> str: ...

    def forward(self, request: Outgoing, seconds: float) -> Streamed:
        """Send a request on. `WebError` if the response does not come, or breaks off."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class ModelEndpoint:
    """Where a model is. Its secrets are read only when they are asked for."""

    provider: str
    url: Callable[[], str]
    key: Callable[[], str | None]
    # The operator's key goes to no other URL.
    is_operators: bool
