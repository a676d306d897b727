"""`rota.testing.start` runs a durable handler with no database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Thread

import pytest

from rota import ChildFailed, TryAgain, handler
from rota.testing import SLOT, context, start
from tests.support.durable import Calls


def outreach(paid):
    def handler(ctx, config):
        leads = ctx.step("search", paid, [ctx.input["query"], config["key"]])
        ctx.sleep("3d")
        answer = ctx.approval("Send these?", data=leads, timeout="2d")
        if answer:
            ctx.step("send", paid, answer.note)
        return [bool(answer), answer.timed_out, ctx.wait_for("reply", timeout="7d")]

    return handler


def begin(paid, **options):
    config, secrets = {"key": {"secret": "key"}}, {"key": "hunter2"}
    return start(outreach(paid), config=config, secrets=secrets, input={"query": "q"}, **options)


@pytest.mark.parametrize(("crash_after", "crashes"), [(False, 0), ("search", 1), (True, 2)])
def test_sleeps_pass_and_a_crash_repeats_no_step(crash_after, crashes):
    run = begin(paid := Calls(), crash_after=crash_after)
    assert (run.waiting_for.kind, run.now - SLOT) == ("approval", timedelta(days=3))
    assert (run.approval.question, run.approval.data) == ("Send these?", ["q", "[secret]"])
    run.approve("Go").signal("reply", {"n": 1})
    assert (run.status, run.result, run.crashes) == ("succeeded", [True, False, {"n": 1}], crashes)
    assert paid == [["q", "hunter2"], "Go"]
    assert [step.name for step in run.steps] == ["search", "sleep", "Send these?", "send", "reply"]


def test_each_wait_can_be_stepped_through_and_left_to_time_out():
    run = begin(Calls(), skip_sleeps=False)
    assert run.waiting_for.kind == "sleep"
    with pytest.raises(AssertionError, match="asks for no approval"):
        run.reject()
    assert run.skip().skip().skip().result == [False, True, None]


def test_attempts_and_max_duration_have_their_limits():
    def busy(ctx):
        raise TryAgain(f"attempt {ctx.attempt}")

    assert start(busy).error == "attempt 3"
    assert (
        start(lambda ctx: ctx.poll("never", lambda: None, "1h"), max_duration="1d").status
        == "timed_out"
    )


@pytest.mark.parametrize("ending", ["returns", "raises", "waits"])
def test_no_patch_outlives_an_attempt(ending):
    originals = Thread.start, ThreadPoolExecutor.submit

    def body(ctx):
        assert (Thread.start, ThreadPoolExecutor.submit) != originals
        if ending == "raises":
            raise KeyError(ending)
        return ending == "waits" and ctx.approval("Go on?")

    status = {"returns": "succeeded", "raises": "failed", "waits": "pending"}[ending]
    assert (start(body).status, Thread.start, ThreadPoolExecutor.submit) == (status, *originals)


def test_a_bare_context_carries_a_step_into_its_threads_and_leaves_no_patch():
    ctx, originals = context(), (Thread.start, ThreadPoolExecutor.submit)

    def in_a_pool():
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: ctx.step_key).result() == ctx.step_key

    assert ctx.step("pool", in_a_pool)
    assert (Thread.start, ThreadPoolExecutor.submit) == originals


@handler("halve")
def halve(ctx):
    ctx.sleep("1h")
    if ctx.input["n"] % 2 and not ctx.approval("It is odd. Go on?"):
        raise ValueError("odd")
    return ctx.step("divide", divmod, ctx.input["n"], 2)[0]


def halve_all(ctx):
    done = ctx.map(halve, [{"n": 4}, {"n": 5}], allow_failures=2)
    return [each.error if isinstance(each, ChildFailed) else each for each in done]


def test_children_run_with_their_own_waits_and_crashes():
    run = start(halve_all, crash_after=True)
    even, odd = run.children
    assert (run.waiting_for.kind, even.result, even.crashes) == ("children", 2, 1)
    assert odd.input == {"n": 5}
    odd.reject()
    assert run.go_on().result == [2, "ValueError: odd"]


@pytest.mark.parametrize(
    ("stand_in", "results"),
    [(7, [7, 7]), (lambda ctx: -ctx.input["n"], [-4, -5]), (OSError("no"), ["OSError: no"] * 2)],
)
def test_a_child_may_have_a_stand_in(stand_in, results):
    assert start(halve_all, children={"halve": stand_in}).result == results
    assert halve_all(context(children={"halve": stand_in})) == results


def test_children_sleep_side_by_side_and_are_answered_through_their_parent():
    def slow(ctx):
        ctx.sleep("20d")
        return [ctx.approval("Go?").approved, ctx.events]

    run = start(lambda ctx: ctx.map("slow", range(2)), children={"slow": slow}, events=[{}])
    assert run.approval.question == "Go?"
    assert run.approve().reject().result == [[True, []], [False, []]]


def test_what_a_handler_changes_in_place_reaches_no_replay():
    def grow(ctx, config):
        [mapped] = ctx.map("child", [1])
        lists = [ctx.input["list"], config["list"], ctx.previous_result, mapped]
        for each in lists:
            each.append(1)
        ctx.sleep("1h")
        return lists

    given = {"input": {"list": []}, "config": {"list": []}, "previous_result": []}
    assert start(grow, children={"child": []}, **given).result == [[1]] * 4


def test_a_result_is_held_to_its_expectation_as_it_is_stored():
    result = {404: [[[[("gone",)]]]], None: 1}
    run = start(lambda ctx: result, expect={"result": '"404"[0][0][0][0][0] && "null"'})
    assert (run.status, run.result) == ("succeeded", {"404": [[[[["gone"]]]]], "null": 1})
