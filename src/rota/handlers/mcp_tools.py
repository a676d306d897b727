"""Talking to an MCP server. Only this module needs the `mcp` extra.

Each call opens a session of its own, since the run may move to another worker between two.
"""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, EmbeddedResource, ResourceLink, TextContent

from rota.core.errors import is_passing
from rota.core.payloads import JsonObject, to_json
from rota.handlers.tools import MAX_TOOLS, McpServer, ToolFailed
from rota.ports.model import Tool
from rota.ports.web import WebError
from rota.sdk.context import Context

T = TypeVar("T")

LONGEST_CALL_SECONDS = 120
MAX_DESCRIPTION_CHARACTERS = 2000

# These describe one connection, or a body that `ctx.fetch` has decoded.
_NOT_PASSED_ON = {"host", "accept-encoding", "content-encoding", "content-length", "connection"}


def tools_of(ctx: Context, server: McpServer) -> list[Tool]:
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

    return _in_a_session(ctx, server, listed)


def call(ctx: Context, server: McpServer, name: str, arguments: JsonObject) -> str:
    result = _in_a_session(ctx, server, lambda client: client.call_tool(name, arguments))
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
    if not parts and result.structured_content is not None:
        return to_json(result.structured_content)
    return "\n".join(parts)


def _in_a_session(ctx: Context, server: McpServer, work: Callable[[Client], Awaitable[T]]) -> T:
    """Raises `WebError` if the server was not reached, and `ToolFailed` if it refused."""
    seconds = min(LONGEST_CALL_SECONDS, ctx.seconds_left() * 0.8)
    transport = _ThroughFetch(ctx, seconds)

    async def run() -> T:
        async with (
            asyncio.timeout(seconds),
            httpx2.AsyncClient(
                transport=transport, headers=server.headers, trust_env=False
            ) as http,
            Client(
                streamable_http_client(server.url, http_client=http), validate_tool_results=False
            ) as client,
        ):
            return await work(client)

    try:
        return asyncio.run(run())
    except Exception as error:
        cause = transport.fault or _innermost(error)
    if isinstance(cause, WebError):
        raise cause from None
    if isinstance(cause, TimeoutError):
        raise WebError(f"the server gave no answer in {seconds:.0f} s", transient=True)
    raise ToolFailed(str(cause) or type(cause).__name__)


def _innermost(error: Exception) -> Exception:
    return _innermost(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


class _ThroughFetch(httpx2.AsyncBaseTransport):
    """Puts the library's requests under the address guard and the limit on size."""

    def __init__(self, ctx: Context, seconds: float) -> None:
        self._ctx = ctx
        self._seconds = seconds
        self._key = ctx.step_key
        # What went wrong with the latest message. The library would say only that something did.
        self.fault: WebError | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET":
            # That would be an endless stream of the server's own messages, which is optional.
            return httpx2.Response(HTTPStatus.METHOD_NOT_ALLOWED)
        headers = {k: v for k, v in request.headers.items() if k not in _NOT_PASSED_ON}
        if b'"tools/call"' in (body := await request.aread()):
            headers["idempotency-key"] = self._key
        try:
            page = await asyncio.to_thread(
                self._ctx.fetch,
                str(request.url),
                method=request.method,
                headers=headers,
                body=body,
                timeout=self._seconds,
            )
        except WebError as error:
            self.fault = self.fault or error
            return httpx2.Response(HTTPStatus.BAD_GATEWAY)
        if request.method == "POST":
            self.fault = None if page.ok or '"jsonrpc"' in page.text else _refusal(page.status)
        headers = {k: v for k, v in page.headers.items() if k not in _NOT_PASSED_ON}
        return httpx2.Response(page.status, headers=headers, content=page.text.encode())


def _refusal(status: int) -> WebError:
    return WebError(f"the server answered with HTTP {status}", transient=is_passing(status))
