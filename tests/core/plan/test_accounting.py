"""Whatever happens to an action, its history names each slot exactly once."""

import random
from datetime import timedelta

import pytest

from rota.timing import parse_time
from tests.support.world import FAILED, START, SUCCEEDED, TRY_AGAIN, World

MINUTE = timedelta(minutes=1)
OVERLAP = ["skip", "allow", "buffer", "buffer_all", "cancel", "terminate"]


def live_through(world, chance, steps):
    def edit(**block):
        world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": block}})

    def finish_one():
        if started:
            claim = started.pop(chance.randrange(len(started)))
            world.finish(claim, chance.choice([SUCCEEDED, SUCCEEDED, FAILED, TRY_AGAIN]))

    started = []
    events = [
        lambda: world.advance(f"{chance.randint(1, 90)}s"),
        lambda: world.advance(f"{chance.randint(2, 12)}m"),
        lambda: started.extend(world.claims()),
        finish_one,
        lambda: world.call("POST", "/actions/a/pause"),
        lambda: world.call("POST", "/actions/a/resume"),
        lambda: edit(overlap_policy=chance.choice(OVERLAP)),
        lambda: edit(catch_up=chance.choice(["latest", "none", "all"])),
        lambda: edit(
            jitter=chance.choice(["0s", "45s"]), cron=chance.choice(["* * * * *", "*/1 * * * *"])
        ),
    ]
    world.create()
    for event in chance.choices(events, [8, 1, 8, 6, 1, 2, 1, 1, 1], k=steps):
        event()
    edit(enabled=False)


def assert_each_slot_once(world):
    start, named = parse_time(START), []
    for row in world.runs():
        first = parse_time(row["slot"])
        slots = [first + MINUTE * index for index in range(row["count"])]
        assert slots[-1] == parse_time(row["lastSlot"] or row["slot"])
        named += slots
    count = (world.clock.now() - start) // MINUTE + 1
    assert named == [start + MINUTE * index for index in range(count)]


@pytest.mark.parametrize("seed", range(25))
def test_counts_add_up_through_outages_pauses_and_edits(seed):
    world = World()
    live_through(world, random.Random(seed), steps=300)
    assert_each_slot_once(world)


def test_counts_add_up_on_each_store(any_world):
    live_through(any_world, random.Random(100), steps=60)
    assert_each_slot_once(any_world)


def test_an_interval_keeps_its_grid_however_late_it_runs(world):
    world.create(schedule="daily")
    world.tick(after="23h")
    world.tick(after="1h")
    assert [run["slot"] for run in world.runs()] == [START, "2027-01-05T09:00:00Z"]


@pytest.mark.parametrize(
    ("last_run_at", "next_run_at"),
    [("2027-01-04T02:00:00Z", "2027-01-05T02:00:00Z"), ("2027-01-02T02:00:00Z", START)],
)
def test_an_import_keeps_its_rhythm_if_that_is_still_ahead(world, last_run_at, next_run_at):
    action = world.create(schedule="daily", body={"lastRunAt": last_run_at})
    assert (action["lastRunAt"], action["nextRunAt"]) == (last_run_at, next_run_at)


def test_bounds_are_inclusive_and_a_bare_end_date_covers_its_day(world):
    bounds = {"start_at": "2027-01-05T18:00", "end_at": "2027-01-06", "timezone": "Asia/Tokyo"}
    world.create(schedule={"cron": "0 18 * * *", **bounds})
    world.run_for("5d")
    assert [run["slot"] for run in world.runs()] == ["2027-01-05T09:00:00Z", "2027-01-06T09:00:00Z"]
    assert (world.action()["state"], world.action()["nextRunAt"]) == ("ended", None)


def test_a_one_time_action_runs_once(world):
    world.create(schedule={"at": "2027-01-04T10:30", "timezone": "Europe/Berlin"})
    world.run_for("3d")
    assert (world.history(), world.action()["state"]) == (["09:30 succeeded"], "ended")


def test_an_edit_names_slots_only_from_then_on(world):
    world.create(schedule="0 9 * * *")
    world.run_for("150m")
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": "0 * * * *"}})
    world.run_for("30m")
    assert world.history() == ["09:00 succeeded", "12:00 succeeded"]


def test_an_edit_does_not_lose_a_slot_inside_its_jitter(world):
    world.create(schedule={"cron": "0 9 * * *", "jitter": "2h"})
    world.tick(after="1s")
    assert world.history() == []
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": {"cron": "0 8 * * *"}}})
    world.tick()
    assert world.history() == ["09:00 succeeded"]


def test_a_disabled_action_has_no_slots(world):
    world.create()
    world.tick()
    for enabled in (False, True):
        world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": {"enabled": enabled}}})
        world.run_for("150s")
    assert world.history() == [f"09:0{minute} succeeded" for minute in (0, 3, 4, 5)]


def test_delete_cancels_what_is_live_and_a_successor_shares_no_key(world):
    world.create(overlap_policy="buffer_all")
    (claim,) = world.claims()
    world.call("DELETE", "/actions/a")
    world.create()
    world.finish(claim)
    world.tick()
    assert sorted(world.history()) == ["09:00 cancelled", "09:00 succeeded"]
    assert len({job.idempotency_key for job in world.runner.jobs}) == 2


def test_what_has_expired_is_gone_though_the_store_still_has_it(any_world):
    world = World(any_world.store, history_days=2)
    world.create(schedule="daily")
    first = world.call("POST", "/actions/a/trigger", {"idempotencyKey": "k"})["id"]
    world.run_for("4d")
    assert [run["slot"][:10] for run in world.runs()] == ["2027-01-07", "2027-01-08"]
    assert world.call("POST", "/actions/a/trigger", {"idempotencyKey": "k"})["id"] != first


def test_a_create_whose_reply_was_lost_does_not_undo_a_delete(world, monkeypatch):
    world.create("earlier")
    commit = world.store.commit

    def lose_the_reply(writes):
        monkeypatch.undo()
        commit(writes)
        world.call("DELETE", "/actions/a")
        return False

    monkeypatch.setattr(world.store, "commit", lose_the_reply)
    world.create()
    assert world.refused("GET", "/actions/a")["code"] == "action_not_found"
