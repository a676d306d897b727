"""`ctx.ask` and `ctx.spend`, as a handler's own tests would use them."""

from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

import rota
from rota import Reply
from rota.ports.model import ModelError
from rota.sdk.context import runtime_of
from rota.testing import StandInHost, context, start
from rota.wiring.app import UserGateways
from tests.support.model import ScriptedModel, completion, throttled

PRICE = {"input": 1, "output": 10}


class Summary(BaseModel):
    text: str
    due: date | None = None


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("schema", "reply", "answer"),
    [
        (None, "Hm.</think>Buy two.", "Buy two."),
        (Summary, {"text": "a", "due": "2027-01-04"}, Summary(text="a", due=date(2027, 1, 4))),
        (Summary, Summary(text="```json"), Summary(text="```json")),
        (Point, 'Here: {"x": 1}', Point(1)),
        (list[Point], 'Here:\n```json\n[{"x": 1}]\n```', [Point(1)]),
        (bool, "```json\ntrue\n```", True),
    ],
)
def test_the_answer_has_the_type_that_was_asked_for(schema, reply, answer):
    assert context(replies=[reply]).ask("Well?", schema=schema) == answer


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("a page", '"a page"'),
        ([], "[]"),
        (Summary(text="a"), '"text":"a"'),
        ([float("nan")], "[null]"),
    ],
)
def test_any_data_is_shown_inside_the_fence(data, shown):
    ctx = context(replies=["Ok"])
    ctx.ask("Well?", data=data)
    assert shown in runtime_of(ctx).host.model.questions[0].partition("</data>")[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt": " "}, "question"),
        ({"data": "x" * 2**20}, "1,048,576"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"schema": {"type": "object"}}, "schema should be a type"),
    ],
)
def test_a_bad_question_is_refused_by_name(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        context(replies=[]).ask(**{"prompt": "Well?", **arguments})


def test_a_handler_can_catch_each_way_of_getting_no_answer():
    with pytest.raises(rota.OverBudget, match="100 tokens a run"):
        context(agent={"budget": {"per_run": 100}}, replies=["Ok"]).ask("Well?")
    with pytest.raises(rota.NoAnswer, match="unusable twice"):
        context(replies=["Pass", "Pass"]).ask("Well?", schema=Summary)
    with pytest.raises(rota.NoAnswer, match="no model is set"):
        context().ask("Well?")
    with pytest.raises(rota.TryAgain, match="down"):
        context(replies=[ModelError("down", transient=True)]).ask("Well?")


def test_an_answer_is_not_paid_for_twice(world, monkeypatch):
    @rota.handler("asks-twice")
    def asks_twice(ctx):
        first = ctx.ask("First?", schema=Summary)
        ctx.sleep("1m")
        return [first.text, ctx.ask("Second?"), ctx.ask("Second?")]

    model = ScriptedModel({"text": "a"}, "b", throttled(), "c")
    monkeypatch.setattr(UserGateways, "model_for", lambda *_: model)
    monkeypatch.setattr(UserGateways, "pricing_for", lambda *_: None)
    world.create(type="asks-twice", cron="0 9 * * *")
    world.run_for("10m")
    [run] = world.runs()
    assert (run["result"], run["usage"]["modelCalls"]) == (["a", "b", "c"], 3)


@pytest.mark.parametrize(
    ("inside", "tokens", "usd"),
    [
        (lambda call: call.used(input_tokens=100, output_tokens=10), 110, 0.0002),
        (lambda call: [call.used(input_tokens=100, output_tokens=10) for _ in "ab"], 220, 0.0004),
        (lambda call: call.used(input_tokens=9000, output_tokens=0), 9000, 0.009),
        (lambda call: call.unused(), 0, 0),
        (lambda call: None, 1500, 0.006),
    ],
)
def test_a_call_costs_what_it_is_said_to_have_used_or_else_its_reservation(inside, tokens, usd):
    ctx = context()
    with ctx.spend(input_tokens=1000, output_tokens=500, price=PRICE) as call:
        inside(call)
    assert (runtime_of(ctx).host.usage.tokens, runtime_of(ctx).host.usage.usd) == (tokens, usd)


@pytest.mark.parametrize("count", [-1, 1.5, None, True, 10**10])
def test_no_count_of_tokens_can_earn_a_refund(count):
    ctx = context()
    with pytest.raises(ValueError, match="output_tokens"):
        ctx.spend(input_tokens=1, output_tokens=count).__enter__()
    with (
        pytest.raises(ValueError, match="input_tokens"),
        ctx.spend(input_tokens=10, output_tokens=10) as call,
    ):
        call.used(input_tokens=count, output_tokens=0)
    assert runtime_of(ctx).host.usage.tokens == 20


@pytest.mark.parametrize(("stop", "cut_short"), [("finished", False), ("cut_short", True)])
def test_a_reply_says_whether_it_was_cut_short_in_a_replay_too(stop, cut_short):
    def body(ctx):
        return ctx.ask("Go on.", schema=Reply) == Reply("And so", cut_short)

    assert start(body, replies=[completion("And so", stop)], crash_after=True).result is True


def test_a_timeout_limits_each_request():
    model = ScriptedModel("Yes")
    ctx = context(host=StandInHost(model=model))
    with pytest.raises(ValueError, match="timeout should be"):
        ctx.ask("Well?", timeout=0)
    assert (ctx.ask("Well?", timeout=1.5), model.calls[0].seconds) == ("Yes", 1.5)
