"""An agent in real runs, under budgets that it shares."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import rota
from rota.pydantic_ai import RotaDurability
from tests.support.world import World

calls = []


async def respond(messages, info):
    calls.append("model")
    part = ToolCallPart("look", {}, "call") if len(messages) < 5 else TextPart("Done")
    return ModelResponse([part], usage=RequestUsage(input_tokens=1000, output_tokens=100))


def look():
    calls.append("look")


@rota.handler("shop")
def shop(ctx):
    """Each request costs $0.002, and reserves about $0.006."""
    durability = RotaDurability(price={"input": 1, "output": 10})
    agent = Agent(FunctionModel(respond), name="a", tools=[look], capabilities=[durability])
    return agent.run_sync("Go", model_settings={"max_tokens": 500}).output


@pytest.fixture
def world():
    calls.clear()
    world = World()
    world.call("POST", "/agents", {"id": "scout", "budget": {"usdPerDay": 0.009}})
    task = {"scheduledType": "shop", "schedule": "manual"}
    world.call("POST", "/actions", {"id": "a", "agentId": "scout", "taskConfig": task})
    return world


def run(world, route="trigger"):
    known = {each["id"] for each in world.runs("a")}
    world.call("POST", f"/actions/a/{route}")
    world.run_for("1m")
    return next(each for each in world.runs("a") if each["id"] not in known)


def test_a_run_fails_at_the_cap_the_next_is_skipped_and_a_rerun_repeats_no_call(world):
    stopped = run(world)
    assert (stopped["status"], stopped["usage"]["usd"]) == ("failed", 0.004)
    assert run(world)["status"] == "skipped"
    world.call("PATCH", "/agents/scout", {"budget": {"usdPerDay": 1}})
    assert run(world, f"runs/{stopped['id']}/rerun")["result"] == "Done"
    assert calls == ["model", "look", "model", "look", "model"]
