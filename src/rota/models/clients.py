"""Each HTTP client's way through the door. The client still sends, with its own pool and proxy.

A function gets the door, the client's module, the method that it stands for, and its arguments.
"""

import io
import sys
import zlib
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import closing
from copy import copy
from dataclasses import replace
from http.client import HTTPMessage, HTTPResponse, responses
from inspect import signature
from types import SimpleNamespace
from typing import Any
from urllib.parse import urljoin

from rota.models.door import Door, Exchange
from rota.ports.loopback import GZIP, Outgoing, Streamed, fields_of, headers_of, with_body
from rota.ports.web import Request, Response

Original = Callable[..., Any]


def by_httpx(door: Door, httpx: Any, send: Original, transport: Any, request: Any) -> Any:
    if not (exchange := _exchange(door, request, request.read())):
        return send(transport, request)

    def upstream(content: bytes) -> Streamed:
        got = send(transport, _with_content(httpx, request, content))
        return Streamed(got.status_code, _lower(got.headers), got.iter_bytes(), got.close)

    answer = exchange.send(upstream)
    response = httpx.Response(
        answer.status, headers=fields_of(answer.headers), content=iter(answer.chunks)
    )
    response.stream.close = answer.close
    return response


async def by_async_httpx(
    door: Door, httpx: Any, send: Original, transport: Any, request: Any
) -> Any:
    if not (exchange := _exchange(door, request, await request.aread())):
        return await send(transport, request)

    async def upstream(content: bytes) -> Streamed:
        got = await send(transport, _with_content(httpx, request, content))
        return Streamed(got.status_code, _lower(got.headers), got.aiter_bytes(), got.aclose)

    answer = await exchange.send_async(upstream)
    response = httpx.Response(
        answer.status, headers=fields_of(answer.headers), content=_chunks_of(answer)
    )
    if not isinstance(answer.chunks, list):
        response.stream.aclose = answer.close
    return response


def by_requests(
    door: Door, _: Any, send: Original, adapter: Any, request: Any, *args: Any, **options: Any
) -> Any:
    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    if not (exchange := _exchange(door, request, body if isinstance(body, bytes) else b"")):
        return send(adapter, request, *args, **options)

    def upstream(content: bytes) -> Streamed:
        changed = request.copy()
        if content != body:
            changed.prepare_body(content, None)
        got = send(adapter, changed, *args, **options)
        return Streamed(got.status_code, _lower(got.raw.headers), got.iter_content(None), got.close)

    return adapter.build_response(request, _Raw(exchange.send(upstream)))


def by_http_client(
    door: Door, _: Any, putrequest: Original, connection: Any, *args: Any, **options: Any
) -> None:
    """It is beneath urllib and urllib3. Failing to connect is then as it would have been."""
    putrequest(connection, *args, **options)
    if connection.sock is None:
        connection.connect()
    connection.sock = _Tap(door, connection)


class _Tap:
    """Stands in for a connection's socket, and holds a request back until its response is read."""

    def __init__(self, door: Door, connection: Any) -> None:
        self._door, self._connection, self._socket = door, connection, connection.sock
        self._written = io.BytesIO()
        self.sendall = self._written.write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def makefile(self, mode: str) -> Any:
        self._connection.sock, written = self._socket, self._written.getvalue()
        request = Outgoing.read(io.BytesIO(written), len(written), len)
        scheme = "https" if hasattr(self._socket, "selected_alpn_protocol") else "http"
        url = urljoin(f"{scheme}://{request.headers.get('host')}", request.url)
        if exchange := self._door.exchange(replace(request, url=url)):
            return io.BufferedReader(_Raw(self._response(exchange, request)))
        self._socket.sendall(written)
        return self._socket.makefile(mode)

    def _response(self, exchange: Exchange, request: Outgoing) -> Streamed:
        def upstream(content: bytes) -> Streamed:
            start = f"{request.method} {request.url} HTTP/1.1"
            headers = request.own_headers | {"accept-encoding": "identity"}
            self._socket.sendall(with_body(start, headers, content))
            (got := HTTPResponse(self._socket)).begin()
            chunks = iter(got.read1, b"")
            if got.headers["content-encoding"] == "gzip":
                chunks = map(zlib.decompressobj(GZIP).decompress, chunks)
            return Streamed(got.status, _lower(got.headers), chunks, got.close)

        def pieces() -> Generator[bytes, None, None]:
            with closing(answer := exchange.send(upstream)):
                yield from answer.written(connection="close")

        return Streamed(200, {}, lazily := pieces(), lazily.close)


def by_web(door: Door, send: Callable[[Request], Response], request: Request) -> Response:
    """`ctx.fetch` sends from a thread of its own, where a run cannot wait."""
    if not (exchange := _exchange(door, request, request.body or b"")):
        return send(request)

    def upstream(content: bytes) -> Streamed:
        headers = {k: each for k, each in request.headers.items() if k != "Content-Length"}
        got = send(replace(request, body=content or None, headers=headers))
        return Streamed(got.status, dict(got.headers), [got.body])

    answer = exchange.send(upstream)
    body = b"".join(answer.chunks)
    return Response(status=answer.status, url=request.url, headers=answer.headers, body=body)


def by_botocore(
    door: Door, _: Any, make_request: Original, endpoint: Any, operation: Any, params: Any
) -> Any:
    """Each of botocore's retries comes to `send`. A body that has changed is signed anew."""

    def send(request: Any) -> Any:
        body = request.body.encode() if isinstance(request.body, str) else request.body
        body = body if isinstance(body, bytes) else b""
        if not (exchange := _exchange(door, request, body, can_sign=True)):
            return endpoint.http_session.send(request)

        def upstream(content: bytes) -> Streamed:
            same = content == body
            ready = (
                request if same else endpoint.create_request(params | {"body": content}, operation)
            )
            got = endpoint.http_session.send(ready)
            chunks = got.raw.stream() if ready.stream_output else [got.content]
            return Streamed(got.status_code, _lower(got.headers), chunks, got.raw.close)

        raw = _Raw(exchange.send(upstream))
        return sys.modules["botocore.awsrequest"].AWSResponse(
            request.url, raw.status, raw.headers, raw
        )

    metered = copy(endpoint)
    metered.http_session = SimpleNamespace(send=send)
    return make_request(metered, operation, params)


def by_aiohttp(
    door: Door, aiohttp: Any, request: Original, session: Any, *args: Any, **options: Any
) -> Any:
    async def middleware(ready: Any, send: Original) -> Any:
        body = await ready.body.as_bytes() if ready.body else b""
        if not (exchange := _exchange(door, ready, body)):
            return await send(ready)

        async def upstream(content: bytes) -> Streamed:
            if content:
                ready.chunked = None
                ready.headers.popall("transfer-encoding", None)
                ready.headers["accept-encoding"] = "identity"
                await ready.update_body(content)
            got = await send(ready)

            async def close() -> None:
                got.release()

            return Streamed(got.status, _lower(got.headers), got.content.iter_any(), close)

        return _aiohttp_response(aiohttp, session, ready, await exchange.send_async(upstream))

    theirs = session._middlewares if options.get("middlewares") is None else options["middlewares"]
    return request(session, *args, **options | {"middlewares": (*(theirs or ()), middleware)})


def _aiohttp_response(aiohttp: Any, session: Any, request: Any, answer: Streamed) -> Any:
    import asyncio

    loop, kind = asyncio.get_running_loop(), aiohttp.ClientResponse
    parts = dict.fromkeys(signature(kind).parameters) | {"method": request.method, "loop": loop}
    parts |= {"url": request.url, "request_info": request.request_info, "traces": []}
    if "stream_writer" in parts:
        parts["stream_writer"] = SimpleNamespace(output_size=0)
    response = kind(**parts | {"session": session})
    response.status, response.reason = answer.status, responses.get(answer.status, "")
    response.version, multidict = request.version, sys.modules["multidict"]
    fields = fields_of(answer.headers)
    response._headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(fields))
    response._raw_headers = tuple((k.encode(), v.encode()) for k, v in fields)
    response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ()))
    # The door bounds a reply's size, so nothing needs to pause the reading.
    flow = SimpleNamespace(connected=True, _reading_paused=False, resume_reading=lambda **_: None)
    response.content = reader = sys.modules["aiohttp"].StreamReader(flow, sys.maxsize, loop=loop)

    async def pump() -> None:
        try:
            async for chunk in _chunks_of(answer):
                reader.feed_data(chunk)
            reader.feed_eof()
        except BaseException as error:
            reader.set_exception(error)

    response.pump = loop.create_task(pump())
    return response


class _Raw(io.RawIOBase):
    """A response as requests and botocore expect one of urllib3's."""

    def __init__(self, answer: Streamed) -> None:
        self.status, self.reason = answer.status, responses.get(answer.status, "")
        self.headers = {name: each.replace("\n", ", ") for name, each in answer.headers.items()}
        # Where requests looks for cookies.
        self._original_response = SimpleNamespace(msg=(message := HTTPMessage()))
        for name, value in fields_of(answer.headers):
            message[name] = value
        self._chunks, self._close = iter(answer.chunks), answer.close
        self._rest = memoryview(b"")

    def stream(self, *_: object, **__: object) -> Iterator[bytes]:
        return filter(None, self._chunks)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self.stream(), b""))
        taken, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)

    def read(self, size: int | None = -1, **_: object) -> bytes:
        return super().read(-1 if size is None else size) or b""

    def close(self) -> None:
        self._close()


def _exchange(door: Door, request: Any, body: bytes, *, can_sign: bool = False) -> Exchange | None:
    headers = _lower(request.headers)
    return door.exchange(Outgoing(request.method, str(request.url), headers, body, can_sign))


def _lower(headers: Any) -> dict[str, str]:
    # httpx joins the values of one name, unless it is asked in this way.
    return headers_of(getattr(headers, "multi_items", headers.items)())


def _with_content(httpx: Any, request: Any, content: bytes) -> Any:
    if content == request.content:
        return request
    headers = request.headers.copy()
    for name in ("content-length", "transfer-encoding"):
        headers.pop(name, None)
    options = {"headers": headers, "content": content, "extensions": request.extensions}
    return httpx.Request(request.method, request.url, **options)


async def _chunks_of(answer: Streamed) -> AsyncIterator[bytes]:
    if isinstance(answer.chunks, list):
        for chunk in answer.chunks:
            yield chunk
    else:
        async for chunk in answer.chunks:
            yield chunk
