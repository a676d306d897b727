from datetime import datetime, timedelta

import pytest

from rota import TryAgain
from rota.testing import SLOT, start
from tests.support.durable import Runs, runs
from tests.support.world import World

__all__ = ["runs"]


def follow_up(ctx):
    if not ctx.input:
        ctx.run_again("in 3 days", input={"ticket": 7})
    return ctx.input


def statuses(runs):
    return [run["status"] for run in sorted(runs.world.runs(), key=lambda run: run["id"])]


def test_the_later_run_shows_at_once_and_comes_at_its_time_with_its_input(runs):
    later = runs.start(follow_up)
    assert runs.world.action()["nextRunAt"] == later["slot"]
    assert runs.world.items("/agenda", until="2d") == []
    assert [each["runAt"] for each in runs.world.items("/agenda", until="4d")] == [later["slot"]]
    runs.after("71h")
    assert statuses(runs) == ["succeeded", "pending"]
    assert runs.after("2h")["result"] == {"ticket": 7}


def test_a_run_that_always_asks_is_no_chain_and_cannot_spin(runs):
    runs.start(lambda ctx: ctx.run_again("now") and None)
    runs.after("10m")
    slots = sorted(datetime.fromisoformat(run["slot"]) for run in runs.world.runs())
    assert set(statuses(runs)[:-1]) == {"succeeded"}
    assert len(slots) > 7
    assert slots[1] - slots[0] >= timedelta(minutes=1)


def test_a_retry_asks_for_no_second_run_and_a_second_call_is_refused(runs):
    def body(ctx):
        ctx.run_again(ctx.now() + timedelta(days=1))
        if ctx.attempt == 1:
            raise TryAgain
        ctx.run_again("2d")

    runs.start(body)
    runs.after("1h")
    assert statuses(runs) == ["failed", "pending"]
    assert "once in a run" in min(runs.world.runs(), key=lambda run: run["id"])["error"]


def test_a_pause_skips_the_later_run(runs):
    runs.start(follow_up)
    runs.world.call("POST", "/actions/a/pause", {})
    later = runs.after("4d")
    assert (later["status"], later["reason"]) == ("skipped", "paused")


def test_the_later_run_can_be_cancelled(runs):
    runs.start(follow_up)
    runs.world.call("POST", runs.path("cancel"))
    assert runs.after("4d")["status"] == "cancelled"


@pytest.mark.parametrize(
    ("when", "given", "field"),
    [
        ("soonish", None, "when"),
        ("400d", None, "when"),
        (datetime(2027, 2, 1), None, "when"),  # noqa: DTZ001
        ("1h", [1], "input"),
    ],
)
def test_a_bad_argument_is_named(when, given, field):
    assert start(lambda ctx: ctx.run_again(when, given)).error.startswith(field)


def test_the_stand_in_notes_the_run():
    run = start(follow_up, crash_after=True)
    assert run.host.later == [(SLOT + timedelta(days=3), {"ticket": 7})]


def test_the_later_run_survives_an_export(runs):
    runs.start(follow_up)
    items = runs.world.items("/export")
    runs.world = World()
    runs.world.call("POST", "/import", {"items": items})
    assert runs.after("4d")["result"] == {"ticket": 7}


def test_the_later_run_counts_against_the_days_quota():
    runs = Runs(World(max_runs_per_day=2))
    runs.start(lambda ctx: ctx.run_again("1m") and None)
    runs.after("10m")
    assert statuses(runs) == ["succeeded", "succeeded", "skipped"]
