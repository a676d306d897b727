"""A rerun begins with the old run's slot, input and saved steps."""

import pytest

from tests.support.durable import Calls, Runs, runs
from tests.support.stores import any_world

__all__ = ["any_world", "runs"]


def three_steps(ran, keys):
    def handler(ctx):
        def work(name):
            keys.append(ctx.step_key)
            ran(name)
            if name == "c" and ctx.config["broken"]:
                raise RuntimeError("no")

        for name in "abc":
            ctx.step(name, work, name)
        return [ctx.slot.isoformat(), ctx.input]

    return handler


@pytest.mark.parametrize(
    ("body", "again", "keeps_key"),
    [
        ({}, "c", True),
        ({"from": "c"}, "c", False),
        ({"from": "b"}, "bc", False),
        ({"fresh": True}, "abc", False),
    ],
)
def test_a_rerun_goes_on_from_where_it_is_told_with_the_mended_config(runs, body, again, keeps_key):
    ran, keys = Calls(), []
    old = runs.start(three_steps(ran, keys), config={"broken": True}, input={"n": 1})
    edit = {"broken": False, "schedule": {"input": {"other": 2}}}
    runs.world.call("PATCH", "/actions/a", {"taskConfig": edit})
    new = runs.rerun(**body)
    assert (new["rerunOf"], new["slot"], new["input"]) == (old["id"], old["slot"], {"n": 1})
    assert (new["result"], "".join(ran)) == (["2027-01-04T09:00:00+00:00", {"n": 1}], "abc" + again)
    assert (keys[-1] == keys[2]) is keeps_key


def test_a_rerun_repeats_waits_that_timed_out_and_keeps_answers(any_world):
    runs = Runs(any_world)

    def handler(ctx):
        first = bool(ctx.approval("First?"))
        return [first, ctx.step("ask", lambda: bool(ctx.approval("Second?", timeout="1h")))]

    runs.start(handler)
    runs.answer("approve")
    assert runs.after("2h")["result"] == [True, False]
    assert runs.rerun()["waitingFor"]["question"] == "Second?"
    runs.answer("approve")
    assert runs.after("1s")["result"] == [True, True]


def test_what_cannot_be_rerun_is_refused_and_a_key_reruns_once(runs):
    world = runs.world
    runs.start(lambda ctx: [ctx.step("search", int), ctx.sleep("1h")])
    path = runs.path("rerun")
    assert world.refused("POST", path)["code"] == "run_not_ended"
    runs.after("1h")
    assert "did you mean 'search'" in world.refused("POST", path, {"from": "serch"})["message"]
    assert "not both" in world.refused("POST", path, {"from": "search", "fresh": True})["message"]
    assert len({world.call("POST", path, {"idempotencyKey": "k"})["id"] for _ in range(2)}) == 1


def test_a_slot_that_a_rerun_mended_needs_no_backfill(runs):
    world = runs.world
    runs.deploy(lambda ctx: 1 / len(world.runner.jobs[1:]))
    world.create("a", {"cron": "0 9 * * *"}, type="durable")
    world.tick()
    assert runs.rerun()["status"] == "succeeded"
    world.call(
        "POST", "/actions/a/backfill", {"from": "2027-01-04T09:00", "to": "2027-01-04T09:00"}
    )
    world.run_for("1m")
    assert len(world.runner.jobs) == 2


def test_the_idempotency_key_of_a_signal_or_a_rerun_may_be_a_header(runs):
    def twice(path):
        return [runs.world.call("POST", path, headers={"idempotency-key": "k"}) for _ in range(2)]

    runs.start(lambda ctx: [ctx.wait_for("go") for _ in range(2)])
    twice(runs.path("signals/go"))
    assert runs.after("1m")["status"] != "succeeded"
    runs.signal("go", 1)
    assert runs.after("1m")["status"] == "succeeded"
    first, again = twice(runs.path("rerun"))
    assert first["id"] == again["id"]
