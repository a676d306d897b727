"""Real frameworks against a stand-in provider. `make test-frameworks` runs the marked cases."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest

from rota.testing import start
from tests.frameworks.agents import OFFLINE
from tests.frameworks.workshop import handler_on, script, tools_run
from tests.support.cli import items, own_folder, rota
from tests.support.folders import ROOT
from tests.support.providers import provider
from tests.support.serve import PATIENCE_SECONDS, ROTA
from tests.support.web import loopback

__all__ = ["own_folder"]

# By framework, whether it tells its model of a rejection. The others let that end the run.
TELLS_OF_REJECTION = {
    "openai": False,
    "anthropic": True,
    "pydantic_ai": False,
    "openai_agents": True,
    "openai_agents_streamed": True,
    "langgraph": False,
    "langgraph_async_streamed": False,
    "crewai": True,
    "smolagents": True,
    "litellm": False,
    "litellm_async": False,
    "google_genai": True,
    "google_genai_async": True,
}
IN_MAKE_TEST = ("openai", "anthropic", "pydantic_ai")
DOLLAR = {"budget": {"usd_per_run": 1}}
CAP = 0.15
# A script that never ends, and the tokens in each of its replies.
RUNAWAY = ([("count", {"part": "hinge"})],), 3000
ACTIONS = f"""
{{kind: agent, id: buyer, budget: {{usd_per_run: {CAP}}}}}
---
{{kind: action, id: restock, type: restock, agent: buyer, schedule: {{every: 1d}}}}
"""

built = cache(handler_on)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A request to any other machine would go to this proxy, which sends nothing on."""
    with (
        provider(script) as server,
        loopback(lambda _: (403, {}, "")) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        proxies = {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        home = str(tmp_path_factory.mktemp("home"))
        for name, value in (OFFLINE | proxies | {"HOME": home}).items():
            patch.setenv(name, value)
            patch.setenv(name.upper(), value)
        yield server
    assert [each.path for each in proxy.requests] == []


@pytest.fixture
def server(served):
    served.reset(script)
    return served


@pytest.fixture(
    params=[
        pytest.param(name, marks=() if name in IN_MAKE_TEST else pytest.mark.frameworks)
        for name in TELLS_OF_REJECTION
    ]
)
def framework(request):
    return request.param


def test_a_loop_stops_at_its_cap(framework, server):
    server.script, server.tokens_out = RUNAWAY
    run = start(built(framework, server.url), agent={"budget": {"usd_per_run": CAP}})
    assert (run.status, "over the limit" in run.error) == ("failed", True)
    assert server.tokens == run.host.usage.tokens
    assert CAP / 2 < run.host.usage.usd <= CAP


def test_it_is_held_at_an_approval_and_no_crash_has_a_call_made_twice(framework, server):
    run = start(built(framework, server.url), agent=DOLLAR, crash_after=True)
    assert run.approval.data == {"part": "hinge", "quantity": 40}
    assert (len(server.calls), tools_run()) == (2, ["count"])
    assert (run.approve().error, run.result, run.crashes) == (None, "Ordered.", 5)
    assert (len(server.calls), tools_run()) == (3, ["count", "order"])
    assert server.tokens == run.host.usage.tokens


def test_a_rejection_reaches_the_model_or_ends_the_run_with_its_note(framework, server):
    run = start(built(framework, server.url), agent=DOLLAR).reject("Too dear")
    if TELLS_OF_REJECTION[framework]:
        assert (run.status, run.result) == ("succeeded", "Too dear, I hear.")
    else:
        assert run.error == "the call of order was rejected: Too dear"
    assert tools_run() == ["count"]


@pytest.mark.frameworks
def test_real_workers_take_it_through_a_sigkill_an_approval_and_its_cap(framework, server):
    def tick(minutes):
        now = datetime.now(UTC) + timedelta(minutes=minutes)
        workers.append(subprocess.Popen([*ROTA, "tick", ".", "--now", now.isoformat()], env=env))
        return workers[-1].wait(PATIENCE_SECONDS)

    def kill_at_the_second_call(_):
        if len(server.requests) != 2:
            return None
        workers[0].kill()
        workers[0].wait()
        return None, {}, []

    workers, server.before = [], kill_at_the_second_call
    env = os.environ | {"FRAMEWORK": framework, "MODEL_URL": server.url}
    env["PYTHONPATH"] = f"{ROOT}:{ROOT / 'src'}"
    Path("actions.yaml").write_text(ACTIONS)
    Path("rota.yaml").write_text("handlers: [tests.frameworks.workshop]")
    assert tick(0) == -signal.SIGKILL
    tick(10)
    assert items("approvals")[0]["data"] == {"part": "hinge", "quantity": 40}
    rota("approve", "restock")
    tick(20)
    assert (len(server.calls), tools_run()) == (3, ["count", "order"])
    server.script, server.tokens_out = RUNAWAY
    tick(24 * 60)
    stopped, done = items("history", "restock")
    assert (done["result"], done["attempts"]) == ("Ordered.", 2)
    assert "over the limit" in stopped["error"]
    assert stopped["usage"]["modelCalls"] == len(server.calls) - 3
    assert CAP / 2 < stopped["usage"]["usd"] <= CAP
