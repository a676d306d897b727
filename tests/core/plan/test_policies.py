"""Each overlap policy against each catch-up policy, on both stores."""

import pytest

from tests.support.world import SUCCEEDED

RAN = "succeeded"

# The 09:00 run lasts two and a half minutes, so it meets the slots at 09:01 and 09:02.
OVERLAP = {
    "skip": [f"09:00 {RAN}", "09:01 overlap x2"],
    "allow": [f"09:00 {RAN}", f"09:01 {RAN}", f"09:02 {RAN}"],
    "buffer": [f"09:00 {RAN}", f"09:01 {RAN}", "09:02 overlap"],
    "buffer_all": [f"09:00 {RAN}", f"09:01 {RAN}", f"09:02 {RAN}"],
    "cancel": ["09:00 cancelled", "09:01 cancelled", f"09:02 {RAN}"],
    "terminate": ["09:00 terminated", "09:01 terminated", f"09:02 {RAN}"],
}


def ran(*minutes):
    return [f"09:{minute:02} {RAN}" for minute in minutes]


def after_outage(overlap, catch_up):
    """Nothing runs from 09:02:30 to 09:09:30. The catch-up window is six minutes."""
    if catch_up == "all":
        return ["09:03 missed", *ran(4, 5, 6, 7, 8, 9)]
    if catch_up == "none" and overlap in ("allow", "buffer_all"):
        return ["09:03 missed x2", *ran(5, 6, 7, 8, 9)]
    return ["09:03 missed x6", *ran(9)]


@pytest.mark.parametrize("catch_up", ["latest", "none", "all"])
@pytest.mark.parametrize("overlap", OVERLAP)
def test_a_long_run_and_then_an_outage(any_world, overlap, catch_up):
    world = any_world
    world.create(overlap_policy=overlap, catch_up=catch_up, catch_up_window="6m")
    started = world.claims()
    for step in ("1m", "15s", "45s", "15s", "15s"):
        world.advance(step)
        started += world.claims()
    for claim in started:
        world.finish(claim, SUCCEEDED)
    world.tick()
    assert world.history() == OVERLAP[overlap]

    world.tick(after="7m")
    assert world.history() == OVERLAP[overlap] + after_outage(overlap, catch_up)


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", ["09:01 missed x2", *ran(3)]),
        ("buffer", ["09:01 missed x2", *ran(3)]),
        ("allow", ran(1, 2, 3)),
        ("buffer_all", ran(1, 2, 3)),
    ],
)
def test_a_short_outage_loses_no_slot_where_slots_can_queue(world, overlap, expected):
    world.create(overlap_policy=overlap)
    world.tick()
    world.tick(after="3m")
    assert world.history()[1:] == expected


@pytest.mark.parametrize(("late", "status"), [("5m", RAN), ("5m1s", "missed")])
def test_catch_up_none_draws_the_line_at_five_minutes(world, late, status):
    world.create(schedule={"every": "1d", "catch_up": "none"})
    world.tick(after=late)
    assert world.history() == [f"09:00 {status}"]


def test_allow_runs_ten_at_once(world):
    world.create(overlap_policy="allow", timeout="1h")
    started = world.claims()
    for _ in range(11):
        world.advance("1m")
        started += world.claims()
    assert len(started) == 10
    assert world.history()[-2:] == ["09:09 running", "09:10 overlap x2"]


def test_buffer_all_keeps_a_hundred_in_order(world):
    world.create(overlap_policy="buffer_all", timeout="3h")
    (claim,) = world.claims()
    world.advance("105m")
    world.finish(claim)
    world.tick()
    assert [job.slot.strftime("%H:%M") for job in world.runner.jobs[-2:]] == ["10:39", "10:40"]
    assert world.history()[-1] == "10:41 overlap x5"


def test_cancel_waits_for_the_old_run_and_no_longer_than_fifteen_seconds(world):
    world.create(overlap_policy="cancel")
    world.claims()
    world.advance("1m")
    assert world.claims() == []
    world.advance("14s")
    assert world.claims() == []
    world.advance("1s")
    assert len(world.claims()) == 1
    assert world.history() == ["09:00 cancelled", "09:01 running"]


def test_a_slot_that_cannot_run_displaces_nothing(world):
    grant = world.create(overlap_policy="terminate")["grantId"]
    world.claims()
    world.call("POST", f"/grants/{grant}/revoke")
    world.tick(after="1m")
    assert world.history() == ["09:00 running", "09:01 grant_revoked"]


def test_a_blocked_slot_names_the_run_in_its_way_and_costs_no_wake_up(world):
    world.create()
    world.claims()
    world.advance("2m")
    assert list(world.store.due(0, None, world.clock.now())) == []
    running, skipped = world.runs()
    assert (skipped["blockedBy"], skipped["count"]) == (running["id"], 2)


def test_a_year_of_outage_is_one_row(world):
    world.create(timezone="America/New_York")
    world.tick(after="365d")
    assert world.history() == ["09:00 missed x525600", f"09:00 {RAN}"]


def test_jitter_moves_the_start_and_not_the_slot(world):
    starts = world.create(schedule={"cron": "0 * * * *", "jitter": "30m"})["nextRunAt"]
    assert "2027-01-04T09:00:00Z" < starts < "2027-01-04T09:30:00Z"
    world.run_for("31m")
    (run,) = world.runs()
    assert (run["slot"], run["startedAt"]) == ("2027-01-04T09:00:00Z", starts)
    assert run["delaySeconds"] == 0
