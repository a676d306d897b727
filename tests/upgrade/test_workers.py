"""A worker of the release runs beside a new one, and nothing is lost or doubled."""

from random import Random

import pytest

from rota.core.ids import ActionRef
from rota.ports.queue import WakeUp
from tests.support.durable import Runs
from tests.support.world import FAILED, TRY_AGAIN
from tests.upgrade.release import Refused

BACKFILL = {"from": "2027-01-04T08:00:00Z", "to": "2027-01-04T08:03:00Z"}


def claim(new):
    made = new.app.worker.claim(WakeUp(ActionRef("default", "a")))
    return made if made.has_work else None


def jobs(old, new):
    """Each attempt that either side has carried out: its run, its number and its key."""
    ours = [[job.run_id, job.attempt, job.idempotency_key] for job in new.runner.jobs]
    return sorted(old.jobs() + ours)


def test_taking_turns_at_random_they_run_each_slot_once(both):
    old, new = both
    new.create(overlap_policy="allow", catch_up="all", max_attempts=10, retry_delay="1s")
    new.call("PUT", "/users/default/limits", {"maxRunsPerDay": 5})
    random, held = Random(1), []
    sides = [(old.claim, old.finish, "TRY_AGAIN"), (lambda: claim(new), new.finish, TRY_AGAIN)]
    for _ in range(21):
        take, finish, try_again = random.choice(sides)
        if made := take():
            held.append((finish, made, random.choice([None, None, try_again])))
        new.advance("20s")
        # The latest attempt may go on through the next turn, which is within its lease.
        keep = random.randint(0, 1) if made else 0
        while len(held) > keep:
            finish, *arguments = held.pop(0)
            finish(*arguments)
    for finish, *arguments in held:
        finish(*arguments)
    new.run_for("50s")

    assert new.history()[:5] == [f"09:0{minute} succeeded" for minute in range(5)]
    assert sum(run["count"] for run in new.runs() if run["reason"] == "quota") == 3
    attempts = [(run["id"], n + 1) for run in new.runs() for n in range(run["attempts"])]
    assert [(run_id, attempt) for run_id, attempt, _ in jobs(old, new)] == attempts
    assert len({key for _, _, key in jobs(old, new)}) == 5
    assert 0 < len(old.jobs()) < len(attempts)
    assert old.history() == new.history()


def test_each_retries_the_others_lost_attempt_and_the_late_outcome_is_dropped(both):
    old, new = both
    new.create("a", {"cron": "daily at 9:00", "timeout": "1m", "retry_delay": "1s"})
    first = old.claim()
    assert claim(new) is None
    new.advance("2m")
    second = claim(new)
    assert old.claim() is None
    new.advance("2m")
    third = old.claim()
    old.finish(first, "FAILED")
    new.finish(second, FAILED)
    old.finish(third)

    [run] = new.runs()
    assert (run["status"], run["result"]["attempt"]) == ("succeeded", 3)


def test_the_release_leaves_a_renewed_lease_alone(both):
    old, new = both
    new.create("a", {"cron": "daily at 9:00", "timeout": "10m"})
    [made] = new.claims()
    new.advance("9m")
    assert old.claim() is None
    new.finish(made)

    assert [(run["status"], run["attempts"]) for run in old.runs()] == [("succeeded", 1)]


def test_the_format_does_not_rise_while_the_release_holds_an_attempt(both):
    old, new = both
    new.create()
    held = old.claim()
    edit = {"taskConfig": {"schedule": {"max_duration": "1h"}}}
    assert new.refused("PATCH", "/actions/a", edit)["code"] == "upgrade_under_way"
    new.call("PATCH", "/actions/a", {"title": "An edit that format 1 can hold"})
    old.finish(held)
    new.call("PATCH", "/actions/a", edit)
    new.advance("1m")
    with pytest.raises(Refused, match="upgrade Rota"):
        old.claim()
    new.tick()

    assert new.history() == ["09:00 succeeded", "09:01 succeeded"]


@pytest.mark.parametrize("fate", ["finishes", "dies"])
def test_a_run_goes_to_sleep_only_when_the_releases_attempt_is_over(both, fate, monkeypatch):
    old, new = both
    Runs(new).deploy(lambda ctx: ctx.sleep("1h") if ctx.slot.minute else None)
    new.create(type="durable", overlap_policy="allow", timeout="2m", end_at="2027-01-04T09:01:30Z")
    held, sleep = old.claim(), new.clock.sleep
    if fate == "finishes":
        monkeypatch.setattr(new.clock, "sleep", lambda s: old.finish(held, "SUCCEEDED") or sleep(s))
    new.tick(after="1m")
    assert new.runs()[1]["waitingFor"]["kind"] == "sleep"
    new.run_for("2h")

    attempts = [(run["status"], run["attempts"]) for run in new.runs()]
    assert attempts == [("succeeded", 1 + (fate == "dies")), ("succeeded", 1)]


def test_the_release_leaves_a_waiting_run_alone_and_goes_on_after_it(both):
    old, new = both
    runs = Runs(new)
    runs.deploy(lambda ctx: bool(ctx.approval("Go?")))
    new.create("a", "hourly", type="durable")
    new.tick()
    with pytest.raises(Refused, match="upgrade Rota"):
        old.claim()
    runs.answer("approve")
    new.tick()
    new.advance("1h")
    old.finish(old.claim(), "SUCCEEDED")

    assert [run["result"] for run in old.runs()] == [True, {}]


def test_a_backfill_passes_between_them_and_reruns_nothing(both):
    old, new = both
    Runs(new).deploy(lambda ctx: ctx.step("work", ctx.sleep, "1s"))
    new.create("a", "* 8 * * *", type="durable")
    new.call("POST", "/actions/a/backfill", BACKFILL | {"to": "2027-01-04T08:01:00Z"})
    new.run_for("10s")
    old.call("POST", "/actions/a/backfill", BACKFILL)
    old.finish(old.claim(), "SUCCEEDED")
    new.run_for("10s")
    assert old.call("POST", "/actions/a/backfill", BACKFILL | {"dryRun": True})["slots"] == []

    assert new.history() == [f"08:0{minute} succeeded" for minute in range(4)]
