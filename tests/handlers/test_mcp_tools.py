"""Against the MCP SDK's own server, and others that differ from it, on loopback."""

import json
import re
import socket
from contextlib import contextmanager
from itertools import chain
from queue import Queue
from threading import Event, Thread
from types import SimpleNamespace

import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

from rota.ports.model import ModelError
from rota.testing import StandInHost, start
from tests.handlers.test_agent import told
from tests.support.journal import until
from tests.support.model import ScriptedModel, calling
from tests.support.web import loopback


@pytest.fixture(scope="module")
def served():
    shop, orders = MCPServer("shop", log_level="CRITICAL"), []

    @shop.tool()
    def order(item: str) -> str:
        """Order an item."""
        orders.append(item)
        return f"Ordered {item}: é."

    @shop.tool()
    def fetch(ctx: Context) -> str:
        raise ToolError(f"{[*ctx.headers.values()]} has no stock")

    with socket.create_server(("127.0.0.1", 0)) as line:
        server = uvicorn.Server(uvicorn.Config(shop.streamable_http_app(), log_level="critical"))
        thread = Thread(target=server.run, args=([line],), daemon=True)
        thread.start()
        until(lambda: server.started, "the server to start")
        yield SimpleNamespace(url=f"http://127.0.0.1:{line.getsockname()[1]}/mcp", orders=orders)
        server.should_exit = True
        thread.join()


@pytest.fixture
def shop(served):
    served.orders.clear()
    return served


def converse(server, *replies, config=None, **options):
    config = {"task": "Buy a kettle.", "mcp": {"shop": server}, **(config or {})}
    host = StandInHost(model=ScriptedModel(*replies))
    return start("agent", config=config, agent={}, host=host, **options)


def test_a_tool_waits_for_approval_and_is_called_once(shop):
    run = converse({"url": shop.url}, calling("order", item="kettle"), "Done.", crash_after=True)
    assert (run.waiting_for.kind, shop.orders) == ("approval", [])
    assert '{"item":"kettle"}' in run.approval.question
    assert (run.approve().status, shop.orders) == ("succeeded", ["kettle"])
    assert told(run) == ["Ordered kettle: é."]


@pytest.mark.parametrize(
    ("answer", "words"),
    [(lambda run: run.reject("Too dear"), "Too dear"), (lambda run: run.skip(), "in time")],
)
def test_a_call_that_is_not_approved_is_not_made_and_the_run_goes_on(shop, answer, words):
    replies = [calling("order", item="kettle"), "No kettle."]
    run = answer(converse({"url": shop.url}, *replies, config={"approval_timeout": "1d"}))
    assert (run.status, shop.orders) == ("succeeded", [])
    assert words in told(run)[0]


@pytest.mark.parametrize("header", ["Authorization", "Cookie"])
def test_an_allowed_tool_is_called_at_once_and_its_errors_hold_no_key(shop, header):
    server = {
        "url": shop.url,
        "headers": {header: {"secret": "shop"}},
        "allow": ["order", "fetch"],
    }
    replies = [calling("shop_fetch"), calling("order", item=[]), "Nothing."]
    run = converse(server, *replies, secrets={"shop": "Bearer hunter2-hunter2"})
    offered = [tool.name for tool in run.host.model.calls[0].tools]
    assert offered == ["fetch", "memory", "order", "shop_fetch"]
    refused, invalid = told(run)
    assert ("has no stock" in refused, "hunter2" in refused) == (True, False)
    assert invalid.startswith("Error: ")


@pytest.mark.parametrize(
    ("status", "body", "words"), [(401, "", "HTTP 401"), (503, "", "HTTP 503"), (200, "<p>", "")]
)
def test_a_server_whose_tools_cannot_be_listed_fails_the_run_before_it_costs(status, body, words):
    with loopback(lambda _: (status, {}, body)) as web:
        run = converse({"url": web.url})
    assert run.error.startswith("the tools of MCP server shop cannot be listed")
    assert words in run.error


STREAM = {"Content-Type": "text/event-stream"}
QUOTE = {"name": "quote", "inputSchema": {"type": "object"}}


@contextmanager
def scripted(transport="json", tools=(QUOTE,), result=None):
    """A server of before 2026, which answers over the transport of that name."""
    over, later = Event(), Queue()
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": result or {"content": [{"type": "text", "text": "$3"}]},
    }

    def left_open(*events):
        yield from events
        over.wait()

    def respond(request):
        nonlocal later
        if request.method == "GET" and transport == "old":
            later.put(None)
            later = Queue()
            first = [b"event: endpoint\ndata: /messages\n\n"]
            return 200, STREAM, chain(first, iter(later.get, None))
        if request.method == "GET":
            assert request.headers["Last-Event-ID"] == "7"
            return 200, STREAM, left_open(later.get())
        if transport == "old" and request.path == "/":
            return 405, {}, ""
        if "id" not in (asked := request.json()):
            return 202, {}, ""
        unknown = {"error": {"code": -32601, "message": "unknown"}}
        said = {"result": results[asked["method"]]} if asked["method"] in results else unknown
        text = json.dumps({"jsonrpc": "2.0", "id": asked["id"], **said})
        later.put(event := f"data: {text}\n\n".encode())
        return {
            "json": (200, {"Content-Type": "application/json"}, text),
            "open": (200, STREAM, left_open(b": ping\n\n", event)),
            "resumed": (200, STREAM, "id: 7\nretry: 1\ndata:\n\n"),
            "broken": (200, STREAM | {"Content-Length": 999}, [b"id: 7\nretry: 1\ndata:\n\n"]),
            "old": (202, {}, ""),
        }[transport]

    with loopback(respond) as web:
        try:
            yield {"url": web.url, "allow": "quote"}
        finally:
            over.set()
            later.put(None)
    assert sum(b"tools/call" in each.body for each in web.requests) <= 1


@pytest.mark.parametrize("transport", ["json", "open", "resumed", "broken", "old"])
def test_the_model_gets_the_result_over_any_transport(transport):
    with scripted(transport) as server:
        assert told(converse(server, calling("quote"), "Done.")) == ["$3"]


def test_a_schema_is_mended_or_its_tool_alone_is_left_out_by_name(caplog):
    schemas = {
        "bare": None,
        "listing": {"properties": {"ids": {"type": "array"}}, "required": None},
        "either": {"anyOf": [{"type": "object"}]},
        "typed_either": {"type": "object", "oneOf": []},
        "word": {"type": "string"},
    }
    tools = [QUOTE, *({"name": name, "inputSchema": each} for name, each in schemas.items())]
    with scripted(tools=tools) as server:
        run = converse(server, "Done.", config={"tools": []})
    empty = {"type": "object", "properties": {}}
    assert {tool.name: tool.parameters for tool in run.host.model.calls[0].tools} == {
        "quote": empty,
        "bare": empty,
        "listing": {"type": "object", "properties": {"ids": {"type": "array", "items": {}}}},
    }
    assert re.findall(r"'(\w+)' is left out", caplog.text) == ["either", "typed_either", "word"]


@pytest.mark.parametrize(
    "refusal",
    [
        "Invalid schema for function 'quote': no.",
        "tools.2.custom.input_schema: JSON schema is invalid",
        "tools[0].function_declarations[2].parameters: should be non-empty",
    ],
)
def test_a_tool_that_the_provider_refuses_is_left_out(refusal, caplog):
    with scripted() as server:
        run = converse(server, ModelError(f"HTTP 400: {refusal}"), "Done.")
    assert [tool.name for tool in run.host.model.calls[1].tools] == ["fetch", "memory"]
    assert (run.status, "'quote' is left out" in caplog.text) == ("succeeded", True)


@pytest.mark.parametrize(
    ("text", "data", "shown"),
    [
        (" ", {"price": 3}, '{"price":3}'),
        (None, {"price": 3}, '{"price":3}'),
        ("Found it.", {"price": 3}, 'Found it.\n{"price":3}'),
        ('{"shop": "\\u00e9"}', {"shop": "é"}, '{"shop": "\\u00e9"}'),
    ],
)
def test_the_model_gets_a_results_data_once(text, data, shown):
    content = {"content": [{"type": "text", "text": text}]} if text else {}
    with scripted(result={"structuredContent": data, **content}) as server:
        assert told(converse(server, calling("quote"), "Done.")) == [shown]
