"""The pages on handlers show code and YAML that work."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from pydantic import create_model

from rota.sdk.context import runtime_of
from rota.testing import context, start
from tests.support.cli import own_folder, rota
from tests.support.folders import ROOT
from tests.support.providers import KEY, provider

__all__ = ["own_folder"]

HANDLER = "handlers.md", "Write a handler"
ITS_TEST = "handlers.md", "Test it"
CHILDREN = "durable.md", "Fan work out"
ASKING = "budgets.md", "Ask from a handler"
SPENDING = "budgets.md", "Pay for other calls"
PLAIN_SDK = "frameworks.md", "Bring your own framework"
CAPABILITY = "frameworks.md", "pydantic-ai without decorators"
RUN_SECTIONS = (HANDLER, ITS_TEST, CHILDREN, ASKING, SPENDING, PLAIN_SDK, CAPABILITY)


def blocks(page, heading, language):
    text = (
        (ROOT / "docs" / "how-to" / page).read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    )
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def run(section, /, **names):
    (code,) = blocks(*section, "python")
    code = code.replace('"openai:gpt-4o"', '"test"')
    exec(code, names := {"__name__": "page", **names})
    return names


def test_the_handler_passes_its_test():
    assert run(ITS_TEST, **run(HANDLER))["run"].result == 3


def test_the_page_on_children_lists_those_that_failed():
    names = run(CHILDREN, list_customers=lambda: [{"id": 1}, {"id": 2}])
    assert names["run"].result == [1, 2]


def test_asking_gives_the_schemas_type():
    ctx = context(agent={}, replies=['{"gist": "Short"}'])
    kind, page = create_model("Summary", gist=str), SimpleNamespace(text="Long")
    assert run(ASKING, ctx=ctx, page=page, Summary=kind)["summary"] == kind(gist="Short")


def test_a_call_by_ones_own_client_is_paid_for():
    ctx, client = context(agent={"budget": {"usd_per_run": 1}}), Mock()
    used = SimpleNamespace(prompt_tokens=900, completion_tokens=100)
    client.chat.completions.create.return_value.usage = used
    run(SPENDING, ctx=ctx, client=client)
    assert (runtime_of(ctx).host.usage.input_tokens, runtime_of(ctx).host.usage.usd > 0) == (
        900,
        True,
    )


@pytest.fixture
def unregistered(monkeypatch):
    """Several examples have a handler of the same name."""
    monkeypatch.setattr("rota.handler", lambda _name: lambda function: function)


def test_the_plain_sdks_agent_waits_for_approval_and_pays_once(unregistered, monkeypatch):
    with provider([("order", {"part": "hinge", "quantity": 40})], "Ordered.") as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        restock = start(run(PLAIN_SDK)["restock"], agent={"budget": {"usd_per_run": 0.1}})
        assert restock.approval.data == {"part": "hinge", "quantity": 40}
        assert restock.approve().result == "Ordered."
    assert (len(server.calls), restock.host.usage.tokens) == (2, server.tokens)


def test_the_pydantic_ai_agent_waits_for_approval(unregistered):
    names = run(CAPABILITY)
    restock = start(names["restock"], agent={})
    assert "order" in restock.approval.question
    assert restock.approve().status == "succeeded"


@pytest.mark.parametrize(
    ("heading", "action"), [("Run an agent with tools", "news"), ("Watch a page", "kettle")]
)
def test_the_yaml_applies(heading, action):
    Path("d").mkdir()
    Path("d/a.yaml").write_text("".join(blocks("built-ins.md", heading, "yaml")))
    rota("apply", "d")
    assert action in rota("list").out
