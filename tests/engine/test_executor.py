"""The tick, and the wake-ups that commits send."""

from datetime import timedelta

import pytest

from rota.core.errors import Unavailable
from rota.core.ids import ActionRef
from rota.engine.executor import TICK_BUDGET
from rota.ports.runtime import WakeUp
from tests.support.stores import open_store
from tests.support.world import World


class ListQueue:
    def __init__(self):
        self.sent, self.before_send = [], lambda wake_ups: None

    def send(self, wake_ups, now):
        self.before_send(wake_ups)
        self.sent += wake_ups

    def take(self):
        sent, self.sent = self.sent, []
        return sorted(each.action.id for each in sent)


def queued(store=None):
    world = World(store)
    world.queue = world.app.queue = ListQueue()
    return world


@pytest.fixture(params=["sqlite", "dynamodb"])
def world(request):
    return queued(open_store(request.param, request))


def ticked(world, after="0s"):
    world.advance(after)
    world.app.executor.tick()
    return world.queue.take()


class Workers:
    def __init__(self, most=500, failure=None):
        self.most, self.failure, self.warmed = most, failure, []

    def warm(self, count):
        if self.failure:
            raise self.failure
        self.warmed.append(count)


def warmed(runs_in_each_minute, workers):
    world = queued()
    world.app.workers = workers
    for minute, runs in enumerate(runs_in_each_minute):
        for number in range(runs):
            world.create(f"a{minute}-{number}", {"at": f"2027-01-04T09:1{minute}"})
    world.advance("7m")
    for runs in runs_in_each_minute:
        assert len(ticked(world, "1m")) >= runs
    return workers.warmed


def test_a_tick_warms_only_the_workers_that_earlier_runs_will_not_leave():
    assert warmed([0, 1, 36, 36, 4, 0], Workers()) == [1, 37, 30]


def test_warming_leaves_a_small_account_room_for_the_api():
    assert warmed([9, 9], Workers(most=5)) == [2]


def test_a_tick_that_cannot_warm_still_sends(caplog):
    warmed([2, 1], Workers(failure=Unavailable("Lambda failed")))
    assert "no workers were warmed" in caplog.text


def test_a_tick_sends_what_is_within_its_horizon_once(world):
    for name, at in [("in", "09:12:30"), ("out", "09:12:31")]:
        world.create(name, {"at": f"2027-01-04T{at}"})
    assert world.queue.take() == []
    assert [ticked(world, "10m"), ticked(world), ticked(world, "1m")] == [["in"], [], ["out"]]


def test_a_commit_sends_what_the_next_tick_could_be_too_late_for(world):
    for name, at in [("near", "09:03:00"), ("far", "09:03:01")]:
        world.create(name, {"at": f"2027-01-04T{at}"})
    assert world.queue.take() == ["near"]


def test_the_sweep_reminds_less_and_less_often():
    world = queued()
    ticked(world)
    world.create(schedule="daily")
    world.queue.take()
    assert [minute for minute in range(1, 32) if ticked(world, "1m")] == [1, 2, 4, 8, 10, 20, 30]


def many(world, count):
    for index in range(count):
        world.create(f"a{index:03}", {"at": "2027-01-04T10:00"})
    world.advance("59m")
    return [f"a{index:03}" for index in range(count)]


def test_the_cursor_never_passes_what_was_not_sent():
    world = queued()
    names = many(world, 100)

    def fail_on_one(wake_ups):
        if any(each.action.id == "a055" for each in wake_ups):
            raise Unavailable("SQS failed")

    world.queue.before_send = fail_on_one
    with pytest.raises(Unavailable):
        world.app.executor.tick()
    assert world.call("GET", "/health")["status"] == "silent"
    world.queue.take()
    world.queue.before_send = lambda wake_ups: None
    assert ticked(world) == names[40:]


def test_a_tick_out_of_time_leaves_the_rest_to_the_next():
    world = queued()
    names = many(world, 100)
    late = world.clock.now() + TICK_BUDGET
    world.queue.before_send = lambda wake_ups: setattr(world.clock, "time", late)
    assert (ticked(world), ticked(world)) == (names[:40], names[40:])


@pytest.mark.parametrize(("early", "runs", "resent"), [(5, 1, []), (6, 0, ["a"])])
def test_an_early_wake_up_is_waited_out_or_sent_again(early, runs, resent):
    world = queued()
    world.create(schedule={"at": "2027-01-04T09:01"})
    (wake_up,) = world.queue.sent
    world.queue.take()
    world.clock.time = wake_up.at - timedelta(seconds=early)
    world.app.worker.wake(wake_up)
    assert [run["delaySeconds"] for run in world.runs()] == [0] * runs
    assert world.queue.take() == resent


def test_a_stale_wake_up_is_dropped_and_one_with_no_time_is_not():
    world = queued()
    world.create(schedule="daily")
    ref = ActionRef("default", "a")
    world.app.worker.wake(WakeUp(ref, world.clock.now() - timedelta(seconds=1)))
    assert world.runs() == []
    for _ in range(2):
        world.app.worker.wake(WakeUp(ref))
    assert world.history() == ["09:00 succeeded"]
