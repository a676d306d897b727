"""A run that meets a budget, and asks for more or waits for the next period."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

import rota
from rota.core.ids import Caller
from rota.testing import start
from rota.wiring.app import UserGateways
from tests.support.documents import Hooks
from tests.support.providers import provider
from tests.support.world import World

# Each call costs a cent.
MODEL = {"provider": "bedrock", "name": "mine", "price": {"input": 5, "output": 5}}
paid = []


def pay(ctx, number):
    with ctx.spend(input_tokens=1000, output_tokens=1000):
        paid.append(number)


@rota.handler("cents", for_users=True)
def cents(ctx, config):
    for number in range(config["calls"]):
        ctx.step("call", pay, ctx, number)


@pytest.fixture(autouse=True)
def web(monkeypatch):
    monkeypatch.setattr(UserGateways, "web", hooks := Hooks())
    paid.clear()
    return hooks


def set_up(budget, caller=None, **settings):
    world = World(**settings)
    agent = {"id": "s", "budget": budget, "notify": {"webhook": "https://owner.example/"}}
    world.call("POST", "/agents", agent | ({} if caller else {"model": MODEL}), caller=caller)
    return world


def trigger(world, name="a", calls=3, caller=None, **schedule):
    task = {"scheduledType": "cents", "schedule": {"cron": "0 0 1 6 *", **schedule}, "calls": calls}
    world.call("POST", "/actions", {"id": name, "agentId": "s", "taskConfig": task}, caller=caller)
    world.call("POST", f"/actions/{name}/trigger", caller=caller)
    world.run_for("1m")


def answer(world, verb="approve", caller=None, **body):
    asked = world.items("/approvals", caller=caller)[0]
    for _ in range(2):
        world.call("POST", f"/approvals/{asked['id']}/{verb}", body, caller=caller)
    world.run_for("1m")


def agent(**budget):
    return {"model": MODEL, "budget": {"when_spent": "ask", **budget}}


def test_each_yes_adds_the_limit_once_and_for_that_run_alone(web):
    trigger(world := set_up({"usd_per_run": 0.02, "when_spent": "ask"}), calls=5)
    (asked,) = world.items("/approvals")
    assert asked["question"] == (
        "Allow $0.02 more in this run? $0.02 of $0.02 is spent: $0.02 on mine for a. "
        "The next model call could take $0.01."
    )
    assert asked["data"] == {"spentOn": {"mine for a": "$0.02"}, "stepsDone": {"call": 2}}
    assert [json.loads(each.body)["data"]["url"] for each in web.requests] == [asked["url"]]

    answer(world)
    assert (paid, world.runs()[0]["status"]) == ([0, 1, 2, 3], "pending")
    answer(world)
    (run,) = world.runs()
    assert (paid, run["status"], run["attempts"]) == ([0, 1, 2, 3, 4], "succeeded", 1)

    trigger(world, "b")
    assert paid[5:] == [0, 1]


def test_a_no_fails_the_run_and_its_rerun_asks_anew():
    trigger(world := set_up({"usd_per_day": 0.02, "when_spent": "ask"}))
    answer(world, "reject", note="too dear")
    (run,) = world.runs()
    assert run["status"] == "failed"
    assert run["error"].endswith("no more was approved: too dear")

    world.call("POST", f"/actions/a/runs/{run['id']}/rerun")
    world.run_for("1m")
    answer(world)
    assert (paid, world.runs()[1]["status"]) == ([0, 1, 2], "succeeded")


def test_a_yes_lasts_for_its_day_and_an_unanswered_run_goes_on_the_next(web):
    world = set_up({"usd_per_day": 0.02, "when_spent": "ask"})
    trigger(world, "a")
    trigger(world, "b", calls=9)
    answer(world)
    assert len(paid) == 3
    assert world.call("GET", "/agents/s")["budgetLeft"]["usdPerDay"] == 0.01

    world.run_for("1d")
    (asked,) = world.items("/approvals")
    assert (len(paid), asked["until"]) == (5, "2027-01-06T00:00:00Z")
    assert not any(b"no answer in time" in each.body for each in web.requests)


def test_a_waiting_run_goes_on_once_its_budget_is_raised():
    trigger(world := set_up({"usd_per_month": 0.02, "when_spent": "wait"}))
    world.call("PATCH", "/agents/s", {"budget": {"usd_per_month": 1}})
    world.run_for("1m")
    assert (paid, world.runs()[0]["status"]) == ([0, 1, 2], "succeeded")


@pytest.mark.parametrize(
    ("budget", "until"), [("usd_per_day", "2027-01-05"), ("usd_per_month", "2027-02-01")]
)
def test_a_run_waits_for_the_next_period_and_its_owner_is_told(web, budget, until):
    trigger(world := set_up({budget: 0.02, "when_spent": "wait"}))
    wait = world.runs()[0]["waitingFor"]
    assert (wait["kind"], wait["until"]) == ("budget", f"{until}T00:00:00Z")
    assert f"the run waits until {until}" in web.requests[-1].body.decode()

    world.run_for("29d")
    assert (paid, world.runs()[0]["status"], len(world.runner.jobs)) == ([0, 1, 2], "succeeded", 2)


@pytest.mark.parametrize(
    ("budget", "schedule", "status"),
    [
        ({"usd_per_run": 0.02, "usd_per_day": 0.02, "when_spent": "wait"}, {}, "failed"),
        ({"usd_per_day": 0.02, "when_spent": "wait"}, {"maxDuration": "1h"}, "failed"),
        ({"usd_per_day": 0.009, "when_spent": "wait"}, {}, "skipped"),
        ({"usd_per_day": 0, "when_spent": "ask"}, {}, "skipped"),
    ],
)
def test_a_run_does_not_wait_for_what_could_not_help(budget, schedule, status):
    trigger(world := set_up(budget), **schedule)
    assert world.runs()[0]["status"] == status


def test_an_end_user_cannot_approve_past_the_operators_quota():
    ann = Caller(user="ann", name="ann", is_operator=False)
    stack = {"model": "bedrock:mine", "model_price": (5, 5), "max_usd_per_day": 0.04}
    world = set_up({"usd_per_run": 0.02, "when_spent": "ask"}, ann, **stack)
    trigger(world, calls=9, caller=ann)
    answer(world, caller=ann)

    (run,) = world.items("/actions/a/runs", caller=ann)
    assert (len(paid), run["status"], world.items("/approvals", caller=ann)) == (4, "failed", [])
    assert "$0.04 a day for the user" in run["error"]


@rota.handler("cents-in-children")
def cents_in_children(ctx):
    ctx.map(one_cent, [{"n": n} for n in range(4)], concurrency=1)


@rota.handler("one-cent")
def one_cent(ctx):
    ctx.step("call", pay, ctx, ctx.input["n"])


def test_a_yes_to_a_child_raises_the_budget_that_it_shares():
    world = set_up({"usd_per_run": 0.02, "when_spent": "ask"})
    world.create(type="cents-in-children", schedule={"cron": "0 9 4 1 *"}, body={"agentId": "s"})
    world.run_for("1m")
    assert paid == [0, 1]
    answer(world)
    assert (paid, world.runs()[0]["status"]) == ([0, 1, 2, 3], "succeeded")


def test_when_spent_alone_is_no_budget_so_the_default_stays_and_asks():
    run = start(cents, config={"calls": 30}, agent=agent())
    assert run.approval.question.startswith("Allow 50,000 tokens more in this run?")
    assert (run.approve().status, len(paid)) == ("succeeded", 30)


def test_a_bad_choice_is_refused_by_name(world):
    error = world.refused("POST", "/agents", {"id": "s", "budget": {"when_spent": "borrow"}})
    assert "budget.when_spent" in error["message"]


def in_threads(ctx):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: ctx.step("call", pay, ctx, number), range(6)))


async def in_tasks(ctx):
    async def call(number):
        pay(ctx, number)

    await asyncio.gather(*(ctx.step("call", call, number) for number in range(6)))


@pytest.mark.parametrize("handler", [in_threads, in_tasks])
def test_parallel_calls_share_one_question(handler):
    run = start(handler, agent=agent(usd_per_run=0.03))
    assert (len(paid), [step.kind for step in run.steps].count("approval")) == (3, 1)
    assert (run.approve().status, sorted(paid)) == ("succeeded", list(range(6)))


def test_steps_after_a_yes_still_earn_attempts():
    def flaky(ctx):
        for number in range(6):
            ctx.step("call", pay, ctx, number)
            if number > ctx.attempt:
                raise rota.TryAgain

    run = start(flaky, agent=agent(usd_per_run=0.02))
    assert run.approve().approve().status == "succeeded"


def chat(server, text, **fields):
    body = {"model": "mine", "messages": [{"role": "user", "content": text}], **fields}
    reply = httpx2.post(f"{server.url}/v1/chat/completions", json=body, verify=False)
    return reply.json()["choices"][0]["message"]["content"]


def test_a_framework_that_swallows_everything_still_waits_and_pays_once():
    def framework(ctx):
        answers = []
        for text in "abcde":
            with suppress(BaseException):
                answers.append(chat(server, text, max_tokens=500))
        return answers

    with provider("Yes.", tokens_in=200, tokens_out=500) as server:
        run = start(framework, agent=agent(per_run=2200))
        assert (run.status, server.tokens <= 2200) == ("pending", True)
        assert run.approve().result == ["Yes."] * 5
    assert server.tokens <= 4400


def test_a_reply_that_the_budget_cut_short_is_asked_for_again_after_a_yes():
    with provider("A long answer.", tokens_out=1500) as server:
        run = start(lambda ctx: chat(server, "Go"), agent=agent(per_run=1700))
        assert run.waiting_for.kind == "approval"
        while run.approval:
            run.approve()
    assert run.result == "A long answer."


POSTS = """
import sys, urllib.request as web
url, body, key = sys.argv[1:]
headers = {"Authorization": f"Bearer {key}"}
web.urlopen(web.Request(f"{url}/chat/completions", body.encode(), headers))
"""


def test_a_command_cannot_wait_so_it_fails():
    def runs_a_program(ctx):
        env = rota.sdk.context.runtime_of(ctx).environment(
            {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-the-real-key"}
        )
        body = {"model": "mine", "messages": [{"role": "user", "content": "x" * 500}]}
        given = env["OPENAI_BASE_URL"], json.dumps(body), env["OPENAI_API_KEY"]
        subprocess.run([sys.executable, "-IS", "-c", POSTS, *given], check=False)

    with provider() as server:
        run = start(runs_a_program, agent=agent(per_run=100))
    assert (run.status, run.approval, server.calls) == ("failed", None, [])
    assert "over the limit of 100 tokens a run" in run.error
