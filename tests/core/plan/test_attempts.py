from datetime import timedelta

import pytest

from rota import TryAgain, handler
from rota.core.entities.run import Outcome, Wait, WaitingFor
from tests.support.world import FAILED, START, SUCCEEDED, TIMED_OUT, TRY_AGAIN


def daily(world, **block):
    return world.create(schedule={"every": "1d", **block})


def test_a_result_is_written_back(any_world):
    daily(any_world, input={"topic": "storage", "ratio": 0.1, "none": None, "empty": []})
    any_world.tick(after="3s")
    action, (run,) = any_world.action(), any_world.runs()
    assert action["lastRunResult"] == run["result"]
    assert run["result"]["input"] == {"topic": "storage", "ratio": 0.1, "none": None, "empty": []}
    assert (action["lastRunAt"], run["delaySeconds"]) == ("2027-01-04T09:00:03Z", 3)


def test_an_exception_fails_the_run_at_once_and_the_schedule_goes_on(world):
    world.create("bad", config={"raise": "no luck"})
    world.create("good")
    world.run_for("1m")
    assert world.history("bad") == ["09:00 failed", "09:01 failed"]
    assert world.action("bad")["lastRunResult"] == {"errors": ["RuntimeError: no luck"]}
    assert world.history("good") == ["09:00 succeeded", "09:01 succeeded"]


@pytest.mark.parametrize(("outcome", "status"), [(TRY_AGAIN, "failed"), (TIMED_OUT, "timed_out")])
def test_attempts_back_off_and_each_error_is_kept(world, outcome, status):
    daily(world)
    world.runner.script = [outcome] * 3
    world.run_for("1h")
    (run,) = world.runs()
    assert (run["status"], run["attempts"]) == (status, 3)
    assert [each["at"][14:19] for each in run["attemptErrors"]] == ["00:00", "00:05", "00:25"]
    assert len({job.idempotency_key for job in world.runner.jobs}) == 1
    assert [job.last_attempt for job in world.runner.jobs] == [False, False, True]


def test_a_run_awaiting_a_retry_is_active_and_its_error_shows(world):
    world.create(retry_delay="90s")
    world.runner.script = [TRY_AGAIN]
    world.run_for("1m")
    assert world.history() == ["09:00 pending", "09:01 overlap"]
    assert world.runs()[0]["retryAt"] == "2027-01-04T09:01:30Z"
    assert world.action()["lastRunResult"] == {"errors": ["busy"]}


@handler("throttled")
def throttled(ctx):
    if ctx.attempt == 1:
        raise TryAgain("slow down", after=120)
    return {"previous": ctx.previous_result}


def test_try_again_can_ask_for_a_longer_wait(world):
    world.create(schedule="daily", type="throttled")
    world.run_for("1h")
    (run,) = world.runs()
    assert (run["status"], run["finishedAt"]) == ("succeeded", "2027-01-04T09:02:00Z")


def test_previous_result_is_the_last_success_in_full(world):
    world.create(schedule="hourly", type="throttled")
    large = {"text": "x" * 20_000, "n": 1}
    world.runner.script = [Outcome("succeeded", result=large), FAILED]
    world.tick()
    assert world.action()["lastRunResult"] == {"truncated": True, "n": 1}
    world.run_for("150m")
    assert world.runs()[-1]["result"] == {"previous": large}


def test_a_lost_worker_is_replaced_and_cannot_come_back(any_world):
    world = any_world
    daily(world, timeout="1m")
    (lost,) = world.claims()
    world.advance("89s")
    assert world.claims() == []
    world.advance("6s")
    (second,) = world.claims()
    before = world.action(), world.runs()

    world.finish(lost, Outcome("succeeded", result={"from": "the lost worker"}))
    assert (world.action(), world.runs()) == before

    world.finish(second, SUCCEEDED)
    (run,) = world.runs()
    assert (run["status"], run["attempts"], run["result"]) == ("succeeded", 2, {})
    assert "worker was lost" in run["attemptErrors"][0]["error"]


def test_one_attempt_means_at_most_once(world):
    daily(world, max_attempts=1)
    world.claims()
    world.run_for("1h")
    assert (world.history(), world.runner.jobs) == (["09:00 failed"], [])


def test_resuming_uses_no_attempt(world):
    daily(world, max_attempts=2)
    until = [world.clock.now() + timedelta(minutes=30 * n) for n in (1, 2, 3)]
    naps = [
        Outcome("suspended", waits=(Wait(shown=WaitingFor(kind="sleep", until=at)),))
        for at in until
    ]
    world.runner.script = [naps[0], naps[1], TIMED_OUT, naps[2]]
    world.run_for("10m")
    assert world.history() == ["09:00 pending"]
    world.run_for("3h")
    assert [job.attempt for job in world.runner.jobs] == [1, 1, 1, 2, 2]
    assert world.history() == ["09:00 succeeded"]


@pytest.mark.parametrize("state", ["running", "awaiting a retry", "waiting"])
def test_a_run_can_be_cancelled(world, state):
    daily(world)
    (claim,) = world.claims()
    if state == "awaiting a retry":
        world.finish(claim, TRY_AGAIN)
    run = world.call("POST", "/actions/a/trigger") if state == "waiting" else world.runs()[0]
    world.call("POST", f"/actions/a/runs/{run['id']}/cancel")
    world.run_for("15s")
    run = world.call("GET", f"/actions/a/runs/{run['id']}")
    assert (run["status"], run["error"], run["slot"]) == ("cancelled", "cancelled by dana", START)


def test_pause_after_failures_counts_those_in_a_row(world):
    world.create(pause_after_failures=2)
    world.runner.script = [FAILED, SUCCEEDED, FAILED, FAILED]
    world.run_for("5m")
    assert world.history()[2:] == ["09:02 failed", "09:03 failed", "09:04 paused x2"]
    assert world.action()["pauses"][0]["reason"] == "2 failures in a row"

    world.call("POST", "/actions/a/resume")
    world.runner.script = [FAILED]
    world.run_for("2m")
    assert world.history()[-2:] == ["09:06 failed", "09:07 succeeded"]
