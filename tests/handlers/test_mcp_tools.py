"""Against the MCP SDK's own server, on loopback."""

import socket
from threading import Thread
from types import SimpleNamespace

import pytest
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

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
        raise ToolError(f"{ctx.headers['authorization']} has no stock")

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


def test_an_allowed_tool_is_called_at_once_and_its_errors_hold_no_key(shop):
    server = {
        "url": shop.url,
        "headers": {"Authorization": {"secret": "shop"}},
        "allow": ["order", "fetch"],
    }
    replies = [calling("shop_fetch"), calling("order", item=[]), "Nothing."]
    run = converse(server, *replies, secrets={"shop": "Bearer hunter2-hunter2"})
    offered = [tool.name for tool in run.host.model.calls[0].tools]
    assert (run.status, offered) == ("succeeded", ["fetch", "memory", "order", "shop_fetch"])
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
