"""A poll's `on_cancel` is called however its run is cut short."""

import pytest

from rota import TryAgain
from rota.core.ids import ActionRef
from rota.storage import ledger
from tests.support.durable import Calls, Runs
from tests.support.world import FAILED, TIMED_OUT, World

# The first finishes a step, so it does not count toward the three.
ATTEMPTS = 4


class Remote:
    """A handler that starts a job elsewhere, and follows it."""

    def __init__(self):
        self.started, self.stopped, self.afterwards = Calls(), Calls(), Calls()
        self.look = lambda: None

    def __call__(self, ctx):
        job = ctx.step("start", self.started, ctx.idempotency_key)
        ctx.poll("job", lambda: self.look(), "1m", on_cancel=lambda: self.stopped(job))
        self.afterwards()


@pytest.fixture
def remote():
    return Remote()


def start(world, handler, **schedule):
    Runs(world).deploy(handler)
    world.create(schedule={"every": "30d", **schedule}, type="durable")
    world.tick()


def statuses(world):
    return [run.status for run in world.app.operations.reader.rows(ActionRef("default", "a"))]


def left(world):
    return list(ledger.teardowns_of(world.app.operations.ledger.records, "default"))


def delete(world):
    world.call("DELETE", "/actions/a")


def revoke(world):
    world.call("POST", f"/grants/{world.action()['grantId']}/revoke")


def time_out(world):
    world.runner.script = [TIMED_OUT] * ATTEMPTS


def lose_workers(world):
    for _ in range(ATTEMPTS):
        world.advance("10m")
        assert world.claims()


def kill_on_cancel(world):
    world.call("POST", f"/actions/a/runs/{world.runs()[0]['id']}/cancel")
    world.runner.script = [FAILED]


def wait(world):
    world.advance("1h")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (delete, "cancelled"),
        (revoke, "failed"),
        (time_out, "timed_out"),
        (lose_workers, "failed"),
        (kill_on_cancel, "cancelled"),
        (wait, "timed_out"),
    ],
)
def test_the_job_is_stopped_once_and_nothing_is_left(any_world, remote, ending, status):
    start(any_world, remote, max_duration="1h")
    ending(any_world)
    any_world.run_for("15m")
    assert statuses(any_world) == [status]
    assert (remote.stopped, remote.afterwards) == (remote.started, [])
    assert (len(remote.started), left(any_world)) == (1, [])


def test_a_delete_is_over_at_once_and_the_id_is_free(world, remote):
    start(world, remote)
    delete(world)
    assert (world.items("/actions"), statuses(world)) == ([], ["cancelled"])
    world.create(schedule="manual")
    world.tick()
    assert (remote.stopped, world.action()["lastRunStatus"]) == (remote.started, None)


def test_a_delete_during_the_first_look(world, remote):
    remote.look = lambda: delete(world)
    start(world, remote)
    world.run_for("1m")
    assert len(remote.stopped) == 1


def test_a_delete_between_the_start_and_the_poll(world):
    stopped = Calls()

    def handler(ctx):
        ctx.step("start", lambda: delete(world))
        ctx.poll("job", lambda: None, on_cancel=stopped)

    start(world, handler)
    world.run_for("1m")
    assert len(stopped) == 1


def test_stopping_outlasts_a_crash_and_a_passing_fault(world, remote):
    def stop(job):
        remote.stopped = stopped
        raise TryAgain

    stopped, remote.stopped = remote.stopped, stop
    start(world, remote)
    delete(world)
    assert world.claims()
    world.run_for("15m")
    assert (stopped, left(world)) == (remote.started, [])


def test_a_handler_is_not_replayed_past_a_poll_that_has_ended(world, remote):
    remote.look, remote.afterwards = lambda: "done", lambda: delete(world)
    start(world, remote)
    world.run_for("1m")
    assert (remote.stopped, len(world.runner.jobs)) == ([], 1)


def test_a_handler_that_fails_by_itself_has_had_its_say(world, remote):
    remote.look = lambda: 1 / 0
    start(world, remote)
    world.run_for("1m")
    assert (statuses(world), remote.stopped) == (["failed"], [])


def test_the_replay_has_its_agent_though_that_was_deleted(world):
    stopped = Calls()
    Runs(world).deploy(
        lambda ctx: ctx.poll(ctx.agent.name, lambda: None, "1m", on_cancel=lambda: stopped(1))
    )
    world.call("POST", "/agents", {"id": "scout", "name": "Scout"})
    world.create(schedule="daily", type="durable", body={"agentId": "scout"})
    world.tick()
    world.call("DELETE", "/agents/scout")
    delete(world)
    world.tick()
    assert stopped == [1]


def test_a_user_is_deleted_only_once_their_jobs_are_stopped(world, remote):
    start(world, remote)
    assert world.request("DELETE", "/users/default")[0] == 202
    assert world.refused("DELETE", "/users/default")["code"] == "still_stopping"
    world.tick()
    assert world.call("DELETE", "/users/default")["deleted"]
    assert remote.stopped == remote.started
    assert not [each for each in world.items("/export") if "default" in each["partition"]]


def test_a_teardown_goes_through_an_export_unlisted(world, remote):
    start(world, remote)
    delete(world)
    other = World()
    other.call("POST", "/import", {"items": world.items("/export")})
    assert other.items("/actions") == []
    other.tick()
    assert (remote.stopped, left(other)) == (remote.started, [])
