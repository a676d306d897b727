"""Only attempts in a row with no progress count toward `max_attempts`."""

from dataclasses import replace

import pytest

from rota.core.entities.run import Outcome, Wait, WaitingFor
from rota.core.entities.step import Step
from rota.core.ids import ActionRef
from rota.core.plan.planner import Plan
from rota.ports.store import Expect
from rota.storage.ledger import Decision
from rota.storage.steps import RunItems
from tests.support.world import SUCCEEDED, TIMED_OUT, TRY_AGAIN

FURTHER = replace(TRY_AGAIN, progressed=True)


def run_through(world, outcomes, **schedule):
    world.create(schedule={"every": "30d", **schedule})
    world.runner.script = list(outcomes)
    world.run_for("1d")
    (run,) = world.runs()
    return run


def save_progress(world, claim):
    """Leave behind what a handler does that finishes a new step, and is then killed."""
    run, records, now = claim.committed.plan.start, world.app.operations.ledger.records, world.clock
    step = Step(name="s", order=1, started_at=now.now(), progress_of=run.attempts)
    items = RunItems(records, ActionRef("default", "a"), run.id)
    records.save(*items.writes(f"s{run.attempts}", step, Expect.ABSENT, run.until.replace(2030)))


def test_a_run_that_keeps_making_progress_finishes(world):
    run = run_through(world, [FURTHER] * 40 + [SUCCEEDED])
    assert (run["status"], run["attempts"], run["durationSeconds"]) == ("succeeded", 41, 40 * 5)
    assert [job.attempt for job in world.runner.jobs] == list(range(1, 42))


def test_progress_begins_the_count_and_the_back_off_again(world):
    run = run_through(world, [TRY_AGAIN, TRY_AGAIN, FURTHER, TRY_AGAIN, TRY_AGAIN, TRY_AGAIN])
    assert (run["status"], run["attempts"]) == ("failed", 6)
    times = [each["at"][14:19] for each in run["attemptErrors"]]
    assert times == ["00:00", "00:05", "00:25", "00:30", "00:35", "00:55"]
    assert [job.attempt for job in world.runner.jobs if job.last_attempt] == [3, 6]


def test_one_attempt_means_no_retry(world):
    run = run_through(world, [FURTHER], max_attempts=1)
    assert (run["status"], run["attempts"]) == ("failed", 1)


def test_progress_before_a_wait_counts_for_its_attempt(world):
    wait = Wait(shown=WaitingFor(kind="sleep", until=world.clock.now()))
    slept = Outcome("suspended", waits=(wait,), progressed=True)
    run = run_through(world, [TRY_AGAIN, slept, TRY_AGAIN, SUCCEEDED], max_attempts=2)
    assert (run["status"], run["attempts"]) == ("succeeded", 3)


@pytest.mark.parametrize("killed", [TIMED_OUT, TRY_AGAIN])
def test_the_progress_of_a_killed_handler_counts(world, killed):
    world.create(schedule={"every": "30d", "max_attempts": 2})
    for _ in range(4):
        (claim,) = world.claims()
        save_progress(world, claim)
        world.finish(claim, killed)
        world.advance("5s")
    world.tick()
    assert [(run["status"], run["attempts"]) for run in world.runs()] == [("succeeded", 5)]


@pytest.mark.parametrize("reaper", ["a wake-up", "a request"])
def test_the_progress_of_a_lost_attempt_counts_whoever_finds_it_lost(world, reaper):
    world.create(schedule={"every": "30d", "max_attempts": 2})
    for _ in range(4):
        (claim,) = world.claims()
        save_progress(world, claim)
        world.advance("10m")
        if reaper == "a request":
            world.call("POST", "/actions/a/resume")
    world.tick()
    assert [(run["status"], run["attempts"]) for run in world.runs()] == [("succeeded", 5)]


def test_finding_progress_makes_no_write_of_a_plan_that_changes_nothing(world):
    world.create(schedule={"every": "30d"})
    (claim,) = world.claims()
    save_progress(world, claim)
    world.advance("10m")
    ledger, ref = world.app.operations.ledger, ActionRef("default", "a")

    assert not ledger.change(ref, lambda action, now: Decision(Plan(action))).changed


def test_the_first_error_and_the_latest_are_kept(world):
    run = run_through(world, [FURTHER] * 30 + [SUCCEEDED])
    assert [each["attempt"] for each in run["attemptErrors"]] == [1, *range(22, 31)]
