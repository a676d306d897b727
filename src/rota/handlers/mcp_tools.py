"""Talking to an MCP server. Only this module needs the `mcp` extra.

Each call opens a session of its own, since the run may move to another worker between two.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, EmbeddedResource, ResourceLink, TextContent

from rota.core.errors import is_passing
from rota.core.limits import KB
from rota.core.payloads import JsonObject, check_json, json_or_none, to_json
from rota.handlers.tools import MAX_TOOLS, McpServer, ToolFailed
from rota.ports.model import Tool
from rota.ports.web import Listener, Request, Response, WebError
from rota.sdk.fetch import MAX_PAGE_BYTES
from rota.sdk.runtime import Runtime

T = TypeVar("T")

LONGEST_CALL_SECONDS = 120
MAX_DESCRIPTION_CHARACTERS = 2000
MAX_SCHEMA_BYTES = 64 * KB

# These describe one connection, or a body that has been decoded.
_NOT_PASSED_ON = {"host", "accept-encoding", "content-encoding", "content-length", "connection"}
# How a server of the protocol's first HTTP transport meets a POST to its stream's URL.
_NOT_STREAMABLE = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
# Models' providers refuse a whole request for one tool that has any of these at its top.
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "$ref")
_SUBSCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf")


def tools_of(runtime: Runtime, server: McpServer) -> tuple[list[Tool], dict[str, str]]:
    """Those that a model can be given; and by name, why each other cannot."""

    async def listed(client: Client) -> list[Tool]:
        tools, cursor = list[Tool](), None
        for _ in range(MAX_TOOLS):
            page = await client.list_tools(cursor=cursor)
            tools += [
                Tool(t.name, (t.description or "")[:MAX_DESCRIPTION_CHARACTERS], t.input_schema)
                for t in page.tools
            ]
            if not (cursor := page.next_cursor):
                break
        return tools

    session = _Session(runtime, server)
    return session.run(listed), session.left_out


def call(runtime: Runtime, server: McpServer, name: str, arguments: JsonObject) -> str:
    result = _Session(runtime, server).run(lambda client: client.call_tool(name, arguments))
    if result.is_error:
        raise ToolFailed(_text(result))
    return _text(result)


def _text(result: CallToolResult) -> str:
    parts = []
    for block in result.content:
        if isinstance(block, TextContent):
            parts.append(block.text)
        elif isinstance(block, ResourceLink):
            parts.append(str(block.uri))
        elif isinstance(block, EmbeddedResource) and hasattr(block.resource, "text"):
            parts.append(block.resource.text)
        else:
            parts.append(f"[{block.type}, which cannot be shown]")
    text, data = "\n".join(filter(str.strip, parts)), result.structured_content
    if data is None or (text and _says_all(text, data)):
        return text
    return f"{text}\n{to_json(data)}".lstrip("\n")


def _says_all(text: str, data: object) -> bool:
    """Most servers repeat their data as text, and some wrap a lone value as a `result`."""
    said, meant = (set(re.findall(r"\w+", to_json(each))) for each in (text, data))
    return json_or_none(text) == data or meant <= {"result", *said, *re.findall(r"\w+", text)}


def _parameters(schema: Any) -> JsonObject:
    """A tool's schema as any provider takes it; or ValueError."""
    check_json(schema, MAX_SCHEMA_BYTES)
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise ValueError("is not that of an object")
    if word := next((each for each in _NOT_AT_THE_TOP if each in schema), None):
        raise ValueError(f"has {word} at its top, which models do not take")
    given = {key: each for key, each in schema.items() if each is not None}
    parameters: JsonObject = _with_items({"type": "object", "properties": {}} | given)
    return parameters


def _with_items(schema: Any) -> Any:
    """OpenAI wants an array to say what it holds."""
    if not isinstance(schema, dict):
        return list(map(_with_items, schema)) if isinstance(schema, list) else schema
    inner = {key: _with_items(schema[key]) for key in _SUBSCHEMAS if key in schema}
    for key in ("properties", "$defs", "definitions"):
        if isinstance(named := schema.get(key), dict):
            inner[key] = {name: _with_items(each) for name, each in named.items()}
    return ({"items": {}} if "array" in str(schema.get("type")) else {}) | schema | inner


class _Session(httpx2.AsyncBaseTransport):
    """It is the library's transport too, so all is under the address guard and the size limit."""

    def __init__(self, runtime: Runtime, server: McpServer) -> None:
        self._web, self._key, self._server = runtime.host.web, runtime.steps.key, server
        self._seconds = min(LONGEST_CALL_SECONDS, runtime.steps.seconds_left() * 0.8)
        self.left_out: dict[str, str] = {}
        # What went wrong with the latest message. The library would say only that something did.
        self._fault: WebError | None = None
        self._may_be_old = self._is_old = self._has_begun = False

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Raises `WebError` if the server was not reached, and `ToolFailed` if it refused."""
        results: list[T] = []

        async def in_a_session() -> None:
            async with asyncio.timeout(self._seconds), self._client() as client:
                self._has_begun = True
                results.append(await work(client))

        causes = []
        while not results:
            try:
                asyncio.run(in_a_session())
            except Exception as error:
                causes.append(self._fault or _innermost(error))
            # A result stands, though its session could not be closed.
            if not results and (self._is_old or self._has_begun or not self._may_be_old):
                raise self._failure(causes[-1 if self._has_begun else 0]) from None
            self._is_old = True
        return results[0]

    def _client(self) -> Client:
        url, headers = self._server.url, self._server.headers
        http = httpx2.AsyncClient(transport=self, headers=headers, trust_env=False)
        transport = (
            sse_client(url, httpx_client_factory=lambda **_: http, max_sse_event_size=None)  # type: ignore[arg-type]
            if self._is_old
            else streamable_http_client(url, http_client=http, max_sse_event_size=None)
        )
        mode = "legacy" if self._is_old else "auto"
        return Client(transport, mode=mode, validate_tool_results=False, middleware=[self._mend])

    def _failure(self, cause: Exception) -> Exception:
        if isinstance(cause, TimeoutError):
            return WebError(f"the server gave no answer in {self._seconds:.0f} s", transient=True)
        is_ours = isinstance(cause, WebError)
        return cause if is_ours else ToolFailed(str(cause) or type(cause).__name__)

    async def _mend(self, message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
        """The library refuses a whole list for one tool, and data that comes with no content."""
        result = await call_next(message)
        if message.method == "tools/call" and "structuredContent" in result:
            return result | {"content": result.get("content") or []}
        if message.method != "tools/list":
            return result
        usable = []
        for tool in result["tools"]:
            try:
                schema = _parameters(tool.get("inputSchema") or {})
            except ValueError as problem:
                self.left_out[tool["name"]] = f"its schema {problem}"
            else:
                about = tool.get("description")
                usable.append({"name": tool["name"], "description": about, "inputSchema": schema})
        return result | {"tools": usable}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and not (self._is_old or "last-event-id" in request.headers):
            # That would be an endless stream of the server's own messages, which is optional.
            return httpx2.Response(HTTPStatus.METHOD_NOT_ALLOWED)
        headers = {k.title(): v for k, v in request.headers.items() if k not in _NOT_PASSED_ON}
        if b'"tools/call"' in (body := await request.aread()):
            headers["Idempotency-Key"] = self._key
        parts = self._exchange(
            Request(
                url=str(request.url),
                method=request.method,
                headers=headers,
                body=body or None,
                seconds=self._seconds,
                max_bytes=MAX_PAGE_BYTES,
                follow_redirects=True,
            )
        )
        try:
            head = await anext(parts)
        except httpx2.ReadError:
            return httpx2.Response(HTTPStatus.BAD_GATEWAY)
        headers = {k: v for k, v in head.headers.items() if k not in _NOT_PASSED_ON}
        response = httpx2.Response(head.status, headers=headers, stream=_Body(head, parts))
        if request.method != "DELETE":
            is_answer = response.is_success or b'"jsonrpc"' in await response.aread()
            self._fault = None if is_answer else _refusal(head.status)
            self._may_be_old = head.status in _NOT_STREAMABLE
        return response

    async def _exchange(self, request: Request) -> AsyncGenerator[Response, None]:
        """A response as it comes, since a server may leave it open after the answer."""
        loop, parts = asyncio.get_running_loop(), asyncio.Queue[Response | None]()
        listener = Listener(lambda part: loop.call_soon_threadsafe(parts.put_nowait, part))
        whole = loop.run_in_executor(None, self._web.send, replace(request, listener=listener))
        whole.add_done_callback(lambda _: parts.put_nowait(None))
        try:
            while part := await parts.get():
                yield part
            yield await whole
        except WebError as error:
            self._fault = self._fault or error
            raise httpx2.ReadError(str(error)) from None
        finally:
            whole.cancel()
            listener.has_heard_enough.set_result(None)


@dataclass
class _Body(httpx2.AsyncByteStream):
    head: Response
    rest: AsyncGenerator[Response, None]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.head.body
        async for part in self.rest:
            yield part.body

    async def aclose(self) -> None:
        await self.rest.aclose()


def _innermost(error: Exception) -> Exception:
    return _innermost(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _refusal(status: int) -> WebError:
    return WebError(f"the server answered with HTTP {status}", transient=is_passing(status))
