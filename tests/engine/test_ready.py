"""The order in which a dispatcher with too few workers starts what is due."""

from collections import Counter

import pytest

from rota.core.ids import Caller
from rota.engine.ready import ReadyActions
from tests.support.world import World


def create(world, user, *names, **more):
    for name in names:
        body = {"id": name, "taskConfig": {"scheduledType": "echo", "schedule": "1d"}, **more}
        world.call("POST", "/actions", body, caller=Caller(user=user))
        world.advance("1s")


def drained(world):
    world.app.dispatcher.drain(lambda _: None)
    return [job.action_id for job in world.runner.jobs]


def test_a_light_user_takes_the_next_free_worker_behind_a_backlog():
    world = World(concurrency=1)
    create(world, "heavy", *(f"h{number}" for number in range(6)))
    create(world, "light", "l0", "l1")
    assert drained(world) == ["h0", "l0", "h1", "l1", "h2", "h3", "h4", "h5"]


def test_so_does_one_that_comes_while_the_workers_are_busy():
    world = World(concurrency=1)
    create(world, "heavy", *(f"h{number}" for number in range(6)))
    run = world.runner.run

    def arrive(job, supervisor):
        if job.action_id == "h2":
            create(world, "light", "late")
        return run(job, supervisor)

    world.runner.run = arrive
    assert drained(world) == ["h0", "h1", "h2", "late", "h3", "h4", "h5"]


def test_a_users_runs_go_by_priority_and_then_by_slot_and_pass_no_other_user():
    world = World(concurrency=1)
    create(world, "other", "o0", "o1", priority="low")
    create(world, "ann", "low", priority="low")
    create(world, "ann", "z", "y")
    create(world, "ann", "high", priority="high")
    create(world, "ann", "critical", priority="critical")
    assert drained(world) == ["o0", "critical", "o1", "high", "z", "y", "low"]


@pytest.mark.parametrize(("under_way", "shares"), [({}, (6, 2)), ({"big": 4}, (5, 3))])
def test_workers_are_shared_by_weight(world, under_way, shares):
    for user in ("big", "small"):
        create(world, user, *(f"a{number}" for number in range(8)))
    ready = ReadyActions(world.store, {"big": 3, "small": 1}.get, {})
    ready.refresh(world.clock.now(), lambda _: False)
    taken = Counter(ref.user for ref in ready.take(8, Counter(under_way)))
    assert (taken["big"], taken["small"]) == shares
