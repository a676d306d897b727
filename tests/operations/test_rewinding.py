"""One tick with the clock ahead, and the way back."""

from collections import Counter

import pytest

from rota.operations.recovery import rewind_all
from tests.support.cli import action, create, own_folder, rota
from tests.support.world import TRY_AGAIN, World

__all__ = ["own_folder"]


def tick_ahead(world, by):
    right = world.clock.time
    world.tick(by)
    world.clock.time = right


def rewind(world, **options):
    return [each.id for each in rewind_all(world.app.operations, "dana", **options)]


def status(world):
    return world.call("GET", "/health")["status"]


def slots_run(world):
    return Counter(f"{job.slot:%m-%d %H:%M}" for job in world.runner.jobs)


@pytest.mark.parametrize("ticked_before", [True, False])
def test_health_objects_until_the_rewind_however_many_ticks_follow(any_world, ticked_before):
    any_world.create("a", "0 * * * *")
    if ticked_before:
        any_world.tick()
    tick_ahead(any_world, "365d")
    assert any_world.call("GET", "/health")["aheadUntil"] == "2028-01-04T09:00:00Z"
    for _ in range(2):
        any_world.tick("1m")
        assert status(any_world) == "ahead"
    assert rewind(any_world, dry_run=True) == ["a"]
    assert status(any_world) == "ahead"
    assert rewind(any_world) == ["a"]
    assert (status(any_world), any_world.action()["nextRunAt"]) == ("ok", "2027-01-04T10:00:00Z")
    assert rewind(any_world) == []


def test_a_clock_that_is_a_little_ahead_is_no_fault():
    world = World()
    tick_ahead(world, "2m")
    assert status(world) == "ok"


@pytest.mark.parametrize("rule", [{"cron": "0 * * * *"}, {"every": "1h"}])
@pytest.mark.parametrize("policy", [{}, {"catch_up": "all", "catch_up_window": "3h"}])
@pytest.mark.parametrize("jumps", [["2h"], ["20h"], ["8h", "20h"]])
def test_after_a_rewind_every_slot_runs_exactly_once(rule, policy, jumps):
    world = World()
    world.create("a", rule | policy)
    world.run_for("10m")
    for jump in jumps:
        tick_ahead(world, jump)
    rewind(world)
    assert rewind(world) == []
    assert world.action()["counters"]["skipped"] == 0
    assert {run["status"] for run in world.runs()} == {"succeeded"}
    world.run_for("24h")
    assert list(slots_run(world).values()) == [1] * 25


def test_slots_that_passed_before_the_rewind_stay_missed_for_a_backfill():
    world = World()
    world.create("a", "0 * * * *")
    world.tick()
    tick_ahead(world, "365d")
    world.tick("150m")
    rewind(world)
    world.run_for("1h")
    assert world.history()[:-1] == ["09:00 succeeded", "10:00 missed x2", "12:00 succeeded"]


def test_an_action_for_one_time_does_not_run_again():
    world = World()
    world.create("a", {"at": "2027-01-05T09:00"})
    tick_ahead(world, "365d")
    rewind(world)
    world.run_for("2d")
    assert (world.history(), len(world.runner.jobs)) == (["09:00 succeeded"], 1)


def test_a_pause_that_the_clock_ended_comes_back():
    world = World()
    world.create("a", "30 * * * *")
    world.call("POST", "/actions/a/pause", {"until": "2027-01-04T12:00"})
    tick_ahead(world, "365d")
    rewind(world)
    world.run_for("4h")
    assert world.history()[:-1] == ["09:30 paused x3", "12:30 succeeded"]


def test_a_retry_that_waits_for_next_year_no_longer_blocks_the_schedule():
    world = World()
    world.create("a", "30 * * * *")
    world.runner.script.append(TRY_AGAIN)
    tick_ahead(world, "365d")
    rewind(world)
    world.run_for("1h")
    assert world.history() == ["09:30 succeeded", "08:30 cancelled"]


def test_an_action_created_under_the_wrong_clock_starts_now_and_others_are_left_alone():
    world = World()
    right = world.clock.time
    world.create("far", {"at": "2030-01-01T09:00"})
    world.advance("365d")
    world.create("a", "daily", body={"userId": "ann"})
    world.tick()
    world.clock.time = right
    assert rewind(world) == ["a"]
    assert world.call("GET", "/actions/a", userId="ann")["nextRunAt"] == "2027-01-04T09:00:00Z"


def test_the_commands_of_the_runbook():
    create(action("a"))
    rota("tick", "--now", "2999-01-01")
    rota("tick")
    assert "rota rewind" in rota("health", status=1).out
    assert "Would rewind 1 action" in rota("rewind", "--dry-run").out
    [rewound] = rota("rewind", "--json").json["items"]
    assert rewound["nextRunAt"] < "2900"
    assert rota("health").out.startswith("ok")
