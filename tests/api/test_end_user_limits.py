"""What of the operator's a token's holder can use on a stack's defaults."""

import json
from ipaddress import ip_network

import pytest

from rota import handler
from rota.core.ids import Caller
from rota.wiring.app import UserGateways
from tests.support.model import ScriptedModel, completion
from tests.support.web import loopback
from tests.support.world import World

ANN, FOR_ANN = Caller("ann", "ann", is_operator=False), Caller("ann")
# A call costs $0.30, and 30,000 tokens.
PRICED = {"model": "bedrock:mine", "model_price": (0, 10)}
UNPRICED = {"model": "bedrock:mine"}
FREE = {"input": 0, "output": 0}
OWN = {"provider": "openai", "name": "own", "url": "https://own.example/v1"}


@handler("payroll")
def payroll(ctx):
    return "paid"


@handler("delegate", for_users=True)
def delegate(ctx):
    return ctx.create_action(action("made", ctx.input["type"]))


def action(name, kind, **config):
    return {"id": name, "taskConfig": {"scheduledType": kind, "schedule": "manual", **config}}


def manifest(*documents, **more):
    filed = [{"file": "a.yaml", "document": each} for each in documents]
    return {"project": "p", "documents": filed, **more}


def document(name, kind):
    return {"kind": "action", "id": name, "type": kind, "schedule": "manual"}


def create_delegate(world, name, caller):
    grant = world.call("POST", "/grants", {"id": "all", "scopes": ["run:*"]}, caller=caller)["id"]
    world.call("POST", "/actions", action(name, "delegate") | {"grantId": grant}, caller=caller)


def run(world, name, caller=ANN, **body):
    world.call("POST", f"/actions/{name}/trigger", body, caller=caller)
    world.tick("1s")
    return world.items(f"/actions/{name}/runs", caller=caller)[0]


@pytest.fixture
def calls_allowed(monkeypatch):
    reply = completion("Hi", input_tokens=0, output_tokens=30_000)
    monkeypatch.setattr(UserGateways, "model_for", lambda *_: ScriptedModel(reply))

    def count(world, caller=ANN, model=None):
        agent = {"id": "scout", "model": model, "budget": {"perRun": 10**9}}
        world.call("POST", "/agents", agent, caller=caller)
        lifted = manifest(quota={"max_usd_per_day": 99, "max_tokens_per_day": 10**9})
        if world.app.settings.model_price:
            world.call("POST", "/apply", lifted, caller=caller)
        body = action("a", "prompt", prompt="Hi?", max_tokens=30_000)
        world.call("POST", "/actions", body | {"agentId": "scout", "project": "p"}, caller=caller)
        return sum(run(world, "a", caller)["status"] == "succeeded" for _ in range(8))

    return count


@pytest.mark.parametrize(
    ("settings", "caller", "model", "calls"),
    [
        (PRICED, ANN, None, 3),
        (PRICED, ANN, {"provider": "bedrock", "name": "mine", "price": FREE}, 3),
        (UNPRICED, ANN, None, 6),
        (UNPRICED, ANN, {"provider": "bedrock", "name": "mine", "price": FREE}, 6),
        (PRICED | {"max_usd_per_day": 1.5}, ANN, None, 5),
        (UNPRICED | {"max_tokens_per_day": 215_000}, ANN, None, 7),
        (PRICED | {"trusted_users": ("ann",)}, ANN, None, 8),
        (PRICED, FOR_ANN, None, 8),
        (UNPRICED, ANN, OWN, 8),
        (PRICED, ANN, OWN | {"price": {"input": 0, "output": 100}}, 8),
    ],
)
def test_an_end_user_gets_a_days_allowance_of_the_stacks_model(
    calls_allowed, settings, caller, model, calls
):
    assert calls_allowed(World(**settings), caller, model) == calls


def test_an_operator_changes_one_users_limits_and_a_reset_brings_the_defaults_back(calls_allowed):
    world = World(**PRICED)
    world.call("PUT", "/users/ann/limits", {"maxUsdPerDay": 1.5})
    assert calls_allowed(world) == 5
    assert world.call("PUT", "/users/ann/limits", {})["maxUsdPerDay"] == 1
    assert world.refused("PUT", "/users/ann/limits", {"hasToken": False})["field"] == "hasToken"


@pytest.mark.parametrize(("settings", "tokens"), [(PRICED, None), (UNPRICED, 200_000), ({}, None)])
def test_the_limits_in_force_are_shown(settings, tokens):
    world = World(**settings)
    wanted = {"maxActions": 100, "maxUsdPerDay": 1, "maxTokensPerDay": tokens}
    assert wanted.items() <= world.call("GET", "/limits", caller=ANN).items()
    assert world.call("GET", "/users/ann/limits")["maxActions"] is None
    world.call("POST", "/agents", {"id": "scout"}, caller=ANN)
    assert world.call("GET", "/users/ann/limits") == world.call("GET", "/limits", caller=ANN)


def test_an_end_user_has_a_hundred_actions_and_a_backends_user_any_number():
    world, many = World(), [document(f"a{number}", "echo") for number in range(101)]
    lifted = manifest(*many, quota={"max_actions": 500})
    assert "quota is 100" in json.dumps(world.refused("POST", "/apply", lifted, caller=ANN))
    world.call("POST", "/apply", manifest(*many[:100]), caller=ANN)
    refusal = world.refused("POST", "/actions", action("more", "echo"), caller=ANN)
    assert refusal["code"] == "quota_exceeded"
    world.call("POST", "/apply", lifted, caller=Caller("bo"))


@pytest.mark.parametrize("kind", ["payroll", "PayRoll", "payrol"])
def test_an_end_user_can_neither_schedule_nor_learn_of_the_operators_handlers(kind):
    world = World()
    create_delegate(world, "a", ANN)
    refusals = [
        world.refused("POST", "/actions", action("b", kind), caller=ANN),
        world.refused("PATCH", "/actions/a", {"taskConfig": {"scheduledType": kind}}, caller=ANN),
        world.refused("POST", "/apply", manifest(document("b", kind)), caller=ANN),
        run(world, "a", input={"type": kind})["error"],
    ]
    for told in map(json.dumps, refusals):
        assert "unknown handler" in told
        assert "payroll" not in told.replace(f"type '{kind}'", "")
    assert run(world, "a", input={"type": "echo"})["result"] == "made"


def test_an_operator_may_give_a_user_any_handler_which_they_can_trigger_but_not_edit():
    world = World()
    world.call("POST", "/actions", action("a", "payroll"), caller=FOR_ANN)
    create_delegate(world, "b", FOR_ANN)
    assert run(world, "b", FOR_ANN, input={"type": "payroll"})["result"] == "made"
    assert run(world, "a")["result"] == "paid"
    often = {"taskConfig": {"schedule": "* * * * *"}}
    assert world.refused("PATCH", "/actions/a", often, caller=ANN)["code"] == "unknown_handler"


def test_only_the_stacks_search_counts_toward_a_days_searches():
    feed = "<rss><channel><title>News</title></channel></rss>"
    with loopback(lambda _: (200, {}, feed)) as server:
        world = World(search=server.url + "/?q={query}", allow_networks=(ip_network("127.0.0.1"),))
        world.call("POST", "/agents", {"id": "scout", "goal": "Heat pumps"}, caller=ANN)
        assert world.call("GET", "/limits", caller=ANN)["maxSearchesPerDay"] == 100
        world.call("PATCH", "/users/ann/limits", {"maxSearchesPerDay": 2})
        own = [{"search": server.url + "/own?q={query}"}]
        for body in (action("a", "discovery"), action("own", "discovery", sources=own)):
            world.call("POST", "/actions", body | {"agentId": "scout"}, caller=ANN)
        ended = [run(world, name) for name in ("own", "a", "a", "a", "own")]
    assert [each["status"] == "succeeded" for each in ended] == [True, True, True, False, True]
    assert "2 searches a day" in ended[3]["error"]
    assert len(server.requests) == 4
