"""The owner hears of each change of health once."""

import json

import pytest

from tests.support.web import loopback
from tests.support.world import FAILED, SUCCEEDED


@pytest.fixture
def hooks():
    """A server whose paths answer 200, after the statuses queued for them in `refusals`."""
    refusals = {}

    def respond(request):
        queued = refusals.get(request.path)
        return queued.pop(0) if queued else 200, {}, b"ok"

    with loopback(respond) as server:
        server.refusals = refusals
        yield server


def notified(world, hooks, *paths, **block):
    channels = [{"webhook": hooks.url + path} for path in paths or ["/one"]]
    return world.create(body={"notify": channels}, **block)


def heard(hooks, path="/one"):
    bodies = [json.loads(each.body) for each in hooks.requests if each.path == path]
    return [body["data"]["health"] for body in bodies]


def test_failing_and_recovering_are_each_told_once(any_world, hooks):
    notified(any_world, hooks)
    any_world.runner.script = [SUCCEEDED, FAILED, FAILED, FAILED]
    any_world.run_for("5m")
    assert heard(hooks) == ["failing", "ok"]
    assert "it broke" in hooks.requests[0].body.decode()


def test_missed_slots_and_a_lost_grant_are_told(world, hooks):
    grant = notified(world, hooks)["grantId"]
    world.tick(after="1h")
    world.call("POST", f"/grants/{grant}/revoke")
    world.run_for("10m")
    assert heard(hooks) == ["missing_slots", "ok", "no_grant"]


def test_a_pause_and_an_overlap_are_no_news(world, hooks):
    notified(world, hooks)
    (claim,) = world.claims()
    world.advance("2m")
    world.finish(claim)
    world.call("POST", "/actions/a/pause")
    world.run_for("5m")
    assert heard(hooks) == []


def test_only_the_channel_that_failed_is_tried_again(world, hooks):
    notified(world, hooks, "/one", "/two", schedule="daily")
    hooks.refusals["/two"] = [503]
    world.runner.script = [FAILED]
    world.run_for("1h")
    assert (heard(hooks), heard(hooks, "/two")) == (["failing"], ["failing"] * 2)


def test_a_dead_channel_is_given_up_and_holds_up_no_run(world, hooks):
    notified(world, hooks)
    hooks.refusals["/one"] = [503] * 5
    world.runner.script = [FAILED]
    world.run_for("1h")
    assert heard(hooks) == ["failing"] * 5 + ["ok"]
    assert {run["delaySeconds"] for run in world.runs()} == {0}
