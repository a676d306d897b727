import re

import pytest

from tests.support.world import FAILED, TIMED_OUT, TRY_AGAIN

HOURLY = "0 * * * *"


def why(world, at=None):
    """The text, without the date and with runs and grants named by their slot and kind alone."""
    query = {"at": f"2027-01-04T{at}"} if at else {}
    text = world.call("GET", "/actions/a/why", **query)["text"]
    return re.sub(r"2027-?01-?04T|-[0-9a-z]{16}|(?<=\d)Z", "", text)


def edit(world, **schedule):
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": schedule}})


def test_no_executor(world):
    world.create(cron=HOURLY)
    world.advance("10m")
    assert why(world) == (
        "The slot at 09:00:00 is 10m overdue: no worker has looked at it yet. "
        "There is no executor heartbeat: no executor has ever run here."
    )
    world.tick()
    world.advance("1h")
    assert why(world).endswith("There has been no executor heartbeat since 09:10:00.")


def test_an_outage_and_its_backfill(world):
    world.create(cron=HOURLY)
    world.tick()
    world.tick("200m")
    silence = "There was no executor heartbeat from 09:00:00 to 12:20:00."
    assert why(world) == (
        f"The slot at 12:00:00 started 20m late, as run 120000, and succeeded after 0.0s. {silence}"
        " The next run is due at 13:00:00."
    )
    assert why(world, "11:30").startswith(
        "The slot at 11:00:00 was skipped (missed): no worker looked at the action in time. "
        f"It is one of 2 slots skipped from 10:00:00 to 11:00:00. {silence} "
        "The catch-up policy is latest. A backfill can still run it."
    )
    world.call("POST", "/actions/a/backfill", {"from": "2027-01-04", "to": "2027-01-04T11:00"})
    world.tick()
    assert "is latest. Run 110000, a backfill of 11:00:00, succeeded." in why(world, "11:00")
    assert "no slot up to 08:00:00. Run 080000, a backfill of" in why(world, "08:00")


@pytest.mark.parametrize(
    ("policy", "at", "text"),
    [
        ("skip", None, "was skipped (overlap): it was blocked by run 090000"),
        ("skip", "09:00", "started on time, as run 090000, and is still running."),
        ("buffer", None, "is waiting, blocked by run 090000."),
        ("cancel", "09:00", "It has been asked to stop: cancelled to make way for run 090100."),
        ("terminate", "09:00", "was terminated after 1m10s. The cause: terminated to make way"),
    ],
)
def test_an_overlap(world, policy, at, text):
    world.create(overlap_policy=policy)
    world.claims()
    world.advance("70s")
    world.claims()
    assert text in why(world, at)


@pytest.mark.parametrize(("idle", "blamed"), [("0s", True), ("30s", False)])
def test_a_late_run_blames_another_only_if_that_held_it_up(world, idle, blamed):
    world.create(overlap_policy="buffer")
    (claim,) = world.claims()
    world.advance("70s")
    world.finish(claim)
    world.tick(idle)
    assert ("It was blocked by run 090000, which ended at 09:01:10." in why(world)) == blamed


def test_each_attempts_error(world):
    world.create(cron=HOURLY, pause_after_failures=1)
    world.runner.script += [TRY_AGAIN, TIMED_OUT, FAILED]
    world.tick()
    assert "and is to be tried again at 09:00:05." in why(world)
    world.run_for("1m")
    assert why(world) == (
        "The slot at 09:00:00 started on time, as run 090000, and failed after 25s, on attempt 3. "
        "Attempt 1 ended at 09:00:00: busy. Attempt 2 ended at 09:00:05: timed out after 5m. "
        "Attempt 3 ended at 09:00:25: it broke. "
        "The action is paused now, by pause_after_failures since 09:00:25: it failed."
    )


def test_a_pause(world):
    world.create(cron=HOURLY)
    world.run_for("5m")
    world.call("POST", "/actions/a/pause", {"reason": "upgrade"})
    world.run_for("1h")
    skipped = "The slot at 10:00:00 was skipped (paused): paused by dana: upgrade."
    assert why(world) == f"{skipped} The action is paused now, by dana since 09:05:00: upgrade."
    assert why(world, "14:00").startswith("The slot at 14:00:00 will be skipped (paused)")
    world.call("POST", "/actions/a/resume")
    assert why(world).startswith(
        f"{skipped} That pause was set at 09:05:00. The action was resumed by dana at 10:05:00."
    )


def test_a_disabled_action_and_a_manual_run(world):
    world.create(cron=HOURLY, enabled=False)
    assert why(world).startswith("Nothing was due at 09:00:00: the action is disabled.")
    world.advance("5m")
    edit(world, enabled=True)
    assert "the action was disabled, until enabled by dana at 09:05:00." in why(world)
    world.advance("5m")
    edit(world, enabled=False)
    world.advance("1h")
    world.call("POST", "/actions/a/trigger")
    world.tick()
    assert why(world).startswith(
        "Nothing was due at 10:00:00: the action was disabled by dana at 09:10:00. "
        "Run 101000, triggered at 10:10:00, succeeded."
    )


def test_an_edit_invents_no_slot(world):
    world.create(cron=HOURLY)
    world.run_for("45m")
    world.call("POST", "/actions/a/pause")
    world.run_for("2h")
    edit(world, cron="30 * * * *")
    assert why(world).startswith(
        "Nothing was due at 11:30:00: dana changed the schedule only at 11:45:00. "
        "The slot at 11:00:00 was skipped"
    )
    assert why(world, "10:40").startswith("The slot at 10:00:00 was skipped")
    assert "Since then, the action was edited by dana at 11:45:00 (schedule.cron)." in why(world)


def test_a_grant_a_quota_and_an_agent(world):
    world.call("POST", "/agents", {"id": "s"})
    world.call("PUT", "/users/default/limits", {"maxRunsPerDay": 1})
    grant = world.create(body={"agentId": "s"})["grantId"]
    world.run_for("1m")
    assert "was skipped (quota): over the limit of 1" in why(world)
    world.call("PATCH", "/agents/s", {"status": "paused"})
    assert why(world).endswith("The action cannot run now: agent s is paused.")
    world.call("POST", f"/grants/{grant}/revoke")
    world.run_for("1m")
    assert "skipped (grant_revoked): grant g was revoked by dana at 09:01:00." in why(world)
    assert why(world).endswith("Move it to a live grant that covers it.")


def test_jitter_is_not_lateness(world):
    world.create(cron=HOURLY, jitter="20m")
    assert "is still to come; its jitter makes it due at 09:" in why(world)
    world.run_for("30m")
    assert re.search("started on time.*Its jitter made it due at 09:", why(world))


def test_expired_history_and_a_deleted_action(world):
    world.create(cron=HOURLY)
    world.tick()
    world.advance("100d")
    assert "is older than the history that is kept" in why(world, "09:00")
    world.call("DELETE", "/actions/a")
    assert "dana deleted it at 2027-04-14" in world.refused("GET", "/actions/a/why")["message"]


def test_a_later_silence_is_not_blamed(world):
    world.create(cron=HOURLY)
    world.tick()
    world.advance("80m")
    world.app.heartbeat.beat(world.clock.now())
    world.advance("1s")
    for claim in world.claims():
        world.finish(claim)
    world.tick("3h")
    assert why(world, "10:00").count("no executor heartbeat") == 1
