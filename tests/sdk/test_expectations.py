"""A run that misses its `expect` fails, keeps its result, and is not tried again."""

import pytest

from rota.sdk.context import runtime_of
from rota.sdk.expectations import latest_news
from rota.testing import context, start
from rota.wiring.host import RunHost
from tests.support.durable import Calls, deploy
from tests.support.model import ScriptedModel, throttled

QUESTION = "Does it name a price?"


def run_with(world, expect, body=None, *, type="durable", config=None, **agent):
    deploy(body)
    world.call("POST", "/agents", {"id": "s", **agent})
    world.create("a", "manual", type=type, config=config, body={"agentId": "s", "expect": expect})
    world.call("POST", "/actions/a/trigger")
    world.run_for("1h")
    (run,) = world.runs()
    return run


@pytest.fixture
def model(monkeypatch):
    model = ScriptedModel()
    monkeypatch.setattr(RunHost, "model", model)
    return model


@pytest.mark.parametrize(("sent", "status"), [(2, "succeeded"), (0, "failed"), ([], "failed")])
def test_an_expression_is_held_of_the_result(world, sent, status):
    run = run_with(world, {"result": "sent"}, lambda ctx: {"sent": sent})
    assert (run["status"], run["result"], run["attempts"]) == (status, {"sent": sent}, 1)
    assert (run["error"] or "sent").endswith("sent")


@pytest.mark.parametrize(
    ("verdict", "status"),
    [
        ("**Yes.** It says $4.", "succeeded"),
        ('{"answer": true}', "succeeded"),
        ("No, though it says yes.", "failed"),
        ("Yesterday's price is missing.", "failed"),
    ],
)
def test_the_model_judges_what_was_written_and_only_a_yes_passes(world, model, verdict, status):
    model.replies = ["It costs " + "very " * 2000 + "little: $4.", verdict]
    run = run_with(world, {"ask": QUESTION}, type="prompt", config={"prompt": "Find the price."})
    assert (run["status"], run["usage"]["modelCalls"], run["attempts"]) == (status, 2, 1)
    assert model.calls[1].data["document"].endswith("$4.\n")
    assert model.calls[1].text.endswith(QUESTION)
    assert status == "succeeded" or verdict in run["error"]


@pytest.mark.parametrize(
    ("replies", "agent", "status"),
    [
        ([throttled(), "Yes"], {}, "succeeded"),
        ([*[throttled()] * 3, "Yes"], {}, "succeeded"),
        ([throttled()] * 4, {}, "failed"),
        ([], {"budget": {"per_day": 10}}, "failed"),
    ],
)
def test_a_judge_that_cannot_answer_never_has_the_work_done_again(
    world, model, replies, agent, status
):
    model.replies, work = list(replies), Calls()
    run = run_with(world, {"ask": QUESTION}, lambda ctx: work("done"), **agent)
    assert (run["status"], run["result"], work) == (status, "done", ["done"])
    assert status == "succeeded" or "could not be checked" in run["error"]


def test_a_run_that_waits_for_its_judge_keeps_its_memory_and_a_rerun_does_the_work(world, model):
    def body(ctx):
        ctx.memory.setdefault("seen", []).append(work("done"))

    model.replies, work = [throttled(), "Yes", "Yes"], Calls()
    run = run_with(world, {"ask": QUESTION}, body)
    assert world.call("GET", "/actions/a/memory")["values"] == {"seen": ["done"]}
    world.call("POST", f"/actions/a/runs/{run['id']}/rerun")
    world.tick()
    assert work == ["done"] * 2


def test_a_judge_that_asks_for_more_budget_never_has_the_work_done_again(world, model):
    model.replies, work = ["Yes"], Calls()
    budget = {"per_run": 500, "when_spent": "ask"}
    run_with(world, {"ask": QUESTION}, lambda ctx: work("done"), budget=budget)
    (asked,) = world.items("/approvals")
    world.call("POST", f"/approvals/{asked['id']}/approve")
    world.tick()
    assert (world.runs()[0]["status"], work) == ("succeeded", ["done"])


def test_a_result_that_fails_its_expression_is_not_paid_to_be_judged(world, model):
    assert run_with(world, {"result": "a", "ask": QUESTION}, lambda ctx: {})["status"] == "failed"
    assert model.calls == []


@pytest.mark.parametrize(
    ("expect", "field"),
    [({"result": "a >"}, "result"), ({"ask": " "}, "ask"), ({"newsWithin": "1s"}, "newsWithin")],
)
def test_a_bad_expectation_is_refused_at_creation(world, expect, field):
    body = {"taskConfig": {"scheduledType": "echo", "schedule": "daily"}, "expect": expect}
    assert world.refused("POST", "/actions", body)["field"] == f"expect.{field}"


def test_a_patch_changes_one_expectation_and_a_reply_can_be_sent_back(world):
    world.create(body={"expect": {"result": "a", "newsWithin": "1d"}})
    reply = world.call("PATCH", "/actions/a", {"expect": {"news_within": None, "ask": "Is it?"}})
    assert reply["expect"] == {"result": "a", "ask": "Is it?"}
    assert world.call("PATCH", "/actions/a", reply)["expect"] == reply["expect"]
    assert world.call("PATCH", "/actions/a", {"expect": None})["expect"] is None


def test_a_test_can_give_an_expectation():
    assert start(lambda ctx: {"sent": 0}, expect={"result": "sent"}).status == "failed"


def test_a_draft_is_news_only_for_the_run_that_made_it():
    item = "<item><title>Batteries</title><link>https://example.com/1</link></item>"
    feed = f"<rss version='2.0'><channel>{item}</channel></rss>"
    agent = {"goal": "batteries", "sources": ["https://example.com/feed"]}
    run = start("discovery", agent=agent, pages={"https://example.com/feed": feed}, run_id="one")
    assert run.result["draftIds"]
    for name, news_at in (("one", run.now), ("two", None)):
        runtime = runtime_of(context(host=run.host, agent=agent, run_id=name))
        assert latest_news(runtime, None) == news_at
