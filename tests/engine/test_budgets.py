"""Budgets as a user meets them: through actions, runs and notices."""

import json
from dataclasses import replace

import pytest

import rota
from rota.core.entities.run import Usage
from rota.core.ids import ActionRef, Caller
from rota.ports.model import ModelError
from rota.ports.runtime import WakeUp
from rota.sdk.context import runtime_of
from rota.testing import context
from rota.wiring.app import UserGateways
from rota.wiring.host import RunHost
from tests.support.documents import Hooks
from tests.support.model import ScriptedModel, completion
from tests.support.world import World

# A call of 1,000 tokens in and 100 out costs $0.002.
MODEL = {"provider": "bedrock", "name": "mine", "price": {"input": 1, "output": 10}}
NOTIFY = {"notify": {"webhook": "https://owner.example/"}}
LOST = ModelError("HTTP 504", transient=True, billed=True)
meanwhile = []


@rota.handler("pay")
def pay(ctx, config):
    def call(number):
        with ctx.spend(model=config.get("model"), input_tokens=1000, output_tokens=500) as paid:
            while meanwhile:
                meanwhile.pop()()
            paid.used(input_tokens=1000, output_tokens=100)

    for number in range(config.get("calls", 1)):
        ctx.step("call", call, number)


@pytest.fixture(autouse=True)
def web(monkeypatch):
    monkeypatch.setattr(UserGateways, "web", hooks := Hooks())
    meanwhile.clear()
    return hooks


def set_up(budget, choice=MODEL, caller=None, **settings):
    world = World(**settings)
    world.call("POST", "/agents", {"id": "scout", "model": choice, "budget": budget}, caller=caller)
    return world


def start(world, name="a", type="pay", caller=None, **config):
    task = {"scheduledType": type, "schedule": {"cron": "0 0 1 6 *"}, **config}
    body = {"id": name, "agentId": "scout", "taskConfig": task, **NOTIFY}
    world.call("POST", "/actions", body, caller=caller)
    world.call("POST", f"/actions/{name}/trigger", caller=caller)


def run(world, name="a", caller=None, **config):
    start(world, name, caller=caller, **config)
    world.run_for("10m")
    return world.items(f"/actions/{name}/runs", caller=caller)[0]


def told(web):
    return [json.loads(request.body)["title"] for request in web.requests]


def test_dollars_are_shown_on_the_run_in_stats_and_as_what_is_left():
    world = set_up({"usd_per_day": "$1", "per_month": 10_000})
    usage = {"inputTokens": 3000, "outputTokens": 300, "modelCalls": 3, "usd": 0.006}
    assert run(world, calls=3)["usage"] == usage
    assert world.call("GET", "/stats")["total"]["usage"] == usage
    left = {"perDay": None, "perMonth": 6700, "usdPerDay": 0.994, "usdPerMonth": None}
    assert world.call("GET", "/agents/scout")["budgetLeft"] == left
    world.advance("1d")
    assert world.call("GET", "/agents/scout")["budgetLeft"] == {**left, "usdPerDay": 1}


@pytest.mark.parametrize("budget", [{"per_day": 2700}, {"usd_per_month": 0.008}])
def test_reserved_room_makes_a_run_wait_and_spent_room_turns_it_away(budget):
    def other_run():
        start(world, "b")
        world.tick()
        seen.extend(world.runs("b"))

    world, seen = set_up(budget), []
    meanwhile.append(other_run)
    assert run(world)["status"] == "succeeded"
    assert [(each["status"], each["waitingFor"]["kind"]) for each in seen] == [
        ("pending", "budget")
    ]
    assert [(each["status"], each["attempts"]) for each in world.runs("b")] == [("succeeded", 1)]
    late = run(world, "c")
    assert (late["status"], late["reason"], late["attempts"]) == ("skipped", "quota", 0)


def test_a_run_that_only_waited_for_room_that_was_then_spent_is_skipped():
    world = set_up({"per_day": 2000})
    meanwhile.append(lambda: (start(world, "b"), world.tick()))
    run(world)
    assert world.runs("b")[0]["status"] == "skipped"


def test_a_run_that_is_stopped_midway_fails(web):
    failed = run(set_up({"usd_per_run": 0.009}), calls=5)
    assert (failed["status"], failed["attempts"], failed["usage"]["usd"]) == ("failed", 1, 0.004)
    assert "$0.009 a run: $0.005 left, and the next model call could take $0.006" in failed["error"]
    assert told(web) == ["a has spent its budget", "a is failing"]


def test_an_agents_deliver_hears_that_a_budget_is_spent_but_no_amount(web):
    world = set_up({"usd_per_run": 0.009})
    world.call("PATCH", "/agents/scout", {"deliver": NOTIFY["notify"]})
    task = {"scheduledType": "pay", "schedule": {"cron": "0 0 1 6 *"}, "calls": 5}
    world.call("POST", "/actions", {"id": "a", "agentId": "scout", "taskConfig": task})
    world.call("POST", "/actions/a/trigger")
    world.run_for("10m")
    assert told(web) == ["a has spent its budget", "a is failing"]
    assert not any(b"0.009" in request.body for request in web.requests)


def test_a_run_with_a_saved_step_fails_even_if_it_made_no_call():
    @rota.handler("work-then-pay")
    def work_then_pay(ctx):
        ctx.step("work", dict)
        pay(ctx, {})

    assert run(set_up({"per_day": 0}), type="work-then-pay")["status"] == "failed"


def test_the_owner_is_told_once_near_the_end_and_once_at_it_each_period(web):
    world = set_up({"per_day": 6000})
    for day in range(2):
        statuses = [run(world, f"{day}-{number}")["status"] for number in range(7)]
        assert statuses == ["succeeded"] * 5 + ["skipped"] * 2
        assert told(web) == [
            f"{day}-4 has nearly spent its budget",
            f"{day}-5 has spent its budget",
        ]
        web.requests.clear()
        world.advance("1d")


def test_a_dead_workers_reservation_is_waited_for_until_its_lease_ends_and_is_then_spent():
    world = set_up({"per_day": 2000})
    start(world)
    world.app.worker.claim(WakeUp(ActionRef("default", "a")))
    [claimed] = world.runs("a")
    job = runtime_of(context(agent={"id": "scout", "budget": {"per_day": 2000}})).job
    job = replace(job, action_id="a", run_id=claimed["id"])
    RunHost(world.app, job, Line()).budgets.reserve(Usage(1500))
    start(world, "b")
    world.run_for("50s")
    assert world.runs("b")[0]["waitingFor"]["kind"] == "budget"
    world.run_for("15s")
    assert world.runs("b")[0]["status"] == "skipped"


class Line:
    report_secret = report_usage = staticmethod(lambda _: None)


@pytest.mark.parametrize(
    ("budget", "status", "calls"),
    [({}, "succeeded", 2), ({"per_run": 50_000}, "failed", 1), ({"per_day": 50_000}, "failed", 1)],
)
def test_only_the_unset_default_forgives_a_lost_call(budget, status, calls, monkeypatch, web):
    model = ScriptedModel(LOST, "Buy two.")
    monkeypatch.setattr(UserGateways, "model_for", lambda *_: model)
    world = set_up(budget)
    world.call("PATCH", "/agents/scout", {"goal": "Shop", "budget": {"perMonth": 10**6}})
    ended = run(world, type="prompt", prompt="What?", max_tokens=25_000)
    assert (ended["status"], ended["attempts"], len(model.calls)) == (status, 2, calls)
    assert ("a is failing" in told(web)) == (status == "failed")


def test_a_run_in_dollars_is_not_held_to_the_default_in_tokens():
    assert run(set_up({}), calls=50)["status"] == "failed"
    assert run(set_up({"usd_per_run": 1}), calls=50)["status"] == "succeeded"


@pytest.mark.parametrize(("budget", "status"), [({}, "succeeded"), ({"usd_per_day": 9}, "failed")])
def test_a_model_with_no_known_price_is_refused_only_under_a_dollar_budget(budget, status):
    ended = run(set_up(budget), model="someone-elses")
    assert (ended["status"], ended["usage"]["usd"]) == (status, 0)
    assert status == "succeeded" or "no known price" in ended["error"]


def test_a_listed_model_needs_no_price():
    assert run(set_up({"usd_per_day": 9}), model="gpt-4o-mini")["usage"]["usd"] == 0.00021


def test_only_an_operator_can_price_the_stacks_model():
    acme, free = Caller("acme"), {**MODEL, "price": {"input": 0, "output": 0}}
    world = set_up({}, free, acme, model="bedrock:mine", model_price=(1, 10), max_usd_per_day=0.007)
    assert run(world, caller=acme)["usage"]["usd"] == 0.002
    assert "$0.007 a day for the user" in run(world, "b", caller=acme)["detail"]


def test_cached_tokens_cost_their_own_rate(monkeypatch):
    reply = replace(completion("Hi", input_tokens=1000, output_tokens=0), cache_read_tokens=900)
    monkeypatch.setattr(UserGateways, "model_for", lambda *_: ScriptedModel(reply))
    model = {**MODEL, "price": {"input": 10, "output": 10, "cache_read": 1}}
    assert run(set_up({}, model), type="prompt", prompt="What?")["usage"]["usd"] == 0.0019


@rota.handler("ask-and-pay")
def ask_and_pay(ctx):
    ctx.approval("Pay?", timeout="1m")
    pay(ctx, {"calls": 2})


def test_with_no_notify_the_agents_deliver_hears_of_questions_and_budgets(web):
    world = World()
    agent = {"id": "scout", "budget": {"per_day": 2000}, "deliver": NOTIFY["notify"]}
    world.call("POST", "/agents", agent)
    world.create("a", "manual", type="ask-and-pay", body={"agentId": "scout"})
    world.call("POST", "/actions/a/trigger")
    world.run_for("10m")
    asked = ["a needs approval", "Reminder: a needs approval", "a got no answer in time"]
    assert sorted(told(web)) == sorted([*asked, "a has spent its budget", "a is failing"])
