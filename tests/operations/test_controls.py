"""Pause, trigger and backfill."""

from tests.support.world import FAILED, SUCCEEDED


def post(world, verb, **body):
    return world.call("POST", f"/actions/a/{verb}", body)


def test_slots_in_a_pause_are_skipped_and_the_active_run_finishes(any_world):
    world = any_world
    world.create()
    (claim,) = world.claims()
    paused = post(world, "pause", reason="migration")
    assert (paused["state"], paused["nextRunAt"]) == ("paused", None)
    world.finish(claim)
    world.run_for("90s")
    world.advance("2m")
    post(world, "resume", reason="done")
    assert world.items("/actions/a/changes")[0]["detail"] == "done"
    world.run_for("30s")
    assert world.history() == ["09:00 succeeded", "09:01 paused x3", "09:04 succeeded"]
    assert world.runs()[1]["detail"] == "paused by dana: migration"


def test_a_pause_also_stops_a_slot_that_was_due_but_had_not_started(world):
    world.create(schedule="daily")
    post(world, "pause")
    world.tick(after="1s")
    assert world.history() == ["09:00 paused"]


def test_a_window_is_in_the_schedules_zone_and_ends_by_itself(world):
    world.create(timezone="Europe/Berlin")
    window = post(world, "pause", **{"from": "2027-01-04T10:01", "until": "2027-01-04T10:03"})
    assert window["state"] == "scheduled"
    world.run_for("1m")
    assert world.action()["nextRunAt"] == "2027-01-04T09:03:00Z"
    world.run_for("2m")
    assert world.history() == ["09:00 succeeded", "09:01 paused x2", "09:03 succeeded"]
    assert world.action()["pauses"] == []


def test_an_outage_across_a_window_tells_paused_from_missed(world):
    world.create()
    post(world, "pause", **{"from": "2027-01-04T09:10Z", "until": "2027-01-04T09:20Z"})
    world.tick(after="30m")
    assert world.history() == [
        "09:00 missed x10",
        "09:10 paused x10",
        "09:20 missed x10",
        "09:30 succeeded",
    ]


def test_resuming_a_group_leaves_other_pauses_and_planned_windows(world):
    world.create()
    post(world, "pause", reason="mine")
    post(world, "pause", group="project:p")
    post(world, "pause", reason="planned", **{"from": "2027-02-01"})
    assert post(world, "resume", group="project:p")["state"] == "paused"
    assert [pause["reason"] for pause in post(world, "resume")["pauses"]] == ["planned"]


def test_a_trigger_runs_while_paused_with_its_input_over_the_schedules(world):
    world.create(schedule={"cron": "0 0 * * *", "input": {"a": 1, "b": 2}})
    post(world, "pause")
    run_id = post(world, "trigger", input={"b": 3})["id"]
    world.tick()
    (run,) = world.runs()
    assert (run["id"], run["trigger"]) == (run_id, "manual")
    assert run["result"]["input"] == {"a": 1, "b": 3}


def test_a_key_starts_one_run(any_world):
    world = any_world
    world.create(schedule="0 0 * * *")
    first = post(world, "trigger", idempotencyKey="k")["id"]
    world.tick(after="1h")
    again = world.call("POST", "/actions/a/trigger", headers={"idempotency-key": "k"})
    world.tick()
    assert (again["id"], len(world.runner.jobs)) == (first, 1)
    other = {"idempotencyKey": "k", "input": {"a": 1}}
    assert world.refused("POST", "/actions/a/trigger", other)["code"] == "idempotency_key_reused"


def test_a_trigger_waits_for_the_active_run_and_a_live_slot_for_the_trigger(world):
    world.create()
    (scheduled,) = world.claims()
    world.advance("10s")
    post(world, "trigger")
    assert world.claims() == []
    world.finish(scheduled)
    (manual,) = world.claims()
    world.advance("1m")
    world.finish(manual)
    world.tick()
    assert world.history() == ["09:00 succeeded", "09:00 succeeded", "09:01 succeeded"]


def test_waiting_triggers_are_limited(world):
    world.create(schedule="0 0 * * *")
    for _ in range(25):
        post(world, "trigger")
    assert world.refused("POST", "/actions/a/trigger")["code"] == "too_many_triggers"


def test_only_a_handler_that_can_preview_is_asked_to(world):
    world.create()
    assert world.refused("POST", "/actions/a/trigger", {"dryRun": True})["field"] == "dryRun"


RANGE = {"from": "2027-01-04T08:00Z", "to": "2027-01-04T12:00Z"}


def hourly_with_gaps(world):
    world.create(schedule="0 * * * *")
    world.runner.script = [SUCCEEDED, FAILED]
    world.run_for("1h")
    world.tick(after="150m")
    assert world.history() == ["09:00 succeeded", "10:00 failed", "11:00 missed", "12:00 succeeded"]
    world.runner.jobs.clear()


def hours_run(world):
    return [job.slot.hour for job in world.runner.jobs]


def test_a_backfill_runs_what_has_not_succeeded_and_repeating_it_nothing(any_world):
    world = any_world
    hourly_with_gaps(world)
    preview = post(world, "backfill", dryRun=True, **RANGE)
    assert ([slot[11:13] for slot in preview["slots"]], preview["slotsInRange"]) == (
        ["08", "10", "11"],
        5,
    )
    world.tick()
    assert hours_run(world) == []
    for _ in range(2):
        post(world, "backfill", **RANGE)
        world.tick()
        assert hours_run(world) == [8, 10, 11]


def test_force_runs_every_slot_under_a_new_key(world):
    hourly_with_gaps(world)
    post(world, "backfill", force=True, **RANGE)
    world.tick()
    assert hours_run(world) == [8, 9, 10, 11, 12]
    keys = [run["result"]["key"] for run in world.runs() if run["slot"][11:13] == "12"]
    assert len(set(keys)) == 2


def test_a_backfill_goes_one_at_a_time_and_lets_a_live_slot_in(world):
    world.create(schedule={"cron": "30 * * * *", "timeout": "1h"})
    post(world, "backfill", **{"from": "2027-01-04T07:00Z", "to": "2027-01-04T09:00Z"})
    (first,) = world.claims()
    world.advance("40m")
    world.finish(first)
    assert world.call("GET", "/actions/a/backfill").items() >= {"total": 2, "succeeded": 1}.items()
    world.tick()
    assert hours_run(world) == [7, 9, 8]
    assert world.call("GET", "/actions/a/backfill")["status"] == "done"


def test_a_backfill_can_be_cancelled_and_not_doubled(world):
    hourly_with_gaps(world)
    started = post(world, "backfill", **RANGE)
    (claim,) = world.claims()
    assert post(world, "backfill", **RANGE)["id"] == started["id"]
    other = world.refused("POST", "/actions/a/backfill", {**RANGE, "force": True})
    assert other["code"] == "backfill_running"
    assert world.call("DELETE", "/actions/a/backfill")["status"] == "cancelled"
    world.finish(claim)
    world.tick()
    assert (hours_run(world), world.history()[0]) == ([8], "08:00 cancelled")


def test_a_backfill_is_refused_past_the_history_or_its_size(world):
    world.create()
    old = {"from": "2026-01-01", "to": "2026-01-01"}
    assert world.refused("POST", "/actions/a/backfill", old)["code"] == "force_required"
    assert post(world, "backfill", force=True, dryRun=True, **old)["total"] == 1440
    huge = {"from": "2026-01-01", "to": "2027-01-01", "force": True}
    assert world.refused("POST", "/actions/a/backfill", huge)["code"] == "range_too_large"
