"""Faults of the protocol, each in the fewest steps that show it."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from rota import TryAgain
from rota.contract.actions import PauseAction, ResumeAction
from rota.contract.runs import CancelRun
from rota.core.entities.step import SavedFailure
from rota.core.ids import Caller
from rota.durable.results import UNTYPED
from rota.ports.runtime import WakeUp
from rota.sdk.context import runtime_of
from rota.storage.steps import StoredSteps
from tests.simulation.store import MemoryStore
from tests.support.durable import Calls, Runs
from tests.support.operations import ask
from tests.support.world import World

DANA = Caller(name="dana")


class RacedStore(MemoryStore):
    """Runs `before` ahead of the next commit, or `after` behind it and then loses its reply."""

    before = after = None
    # The next commit meets another transaction, so is refused though its conditions hold.
    conflicts = False

    def commit(self, writes):
        if self.conflicts:
            self.conflicts = False
            return False
        before, after, self.before, self.after = self.before, self.after, None, None
        if before:
            before()
        landed = super().commit(writes)
        if after:
            after()
        return landed and not after


@pytest.fixture
def world():
    return World(RacedStore())


def edit(world, **schedule):
    world.call("PATCH", "/actions/a", {"taskConfig": {"schedule": schedule}})


def test_the_loser_of_a_race_sends_no_wake_up(world):
    queue = []
    world.app.queue = SimpleNamespace(send=lambda wake_ups, now: queue.extend(wake_ups))
    world.create(overlap_policy="allow")
    wake_up = queue.pop()
    # The next slot now comes before the lease's end, which gets no wake-up.
    world.advance("10s")
    world.store.before = lambda: world.app.worker.claim(wake_up)

    assert not world.app.worker.claim(wake_up).has_work
    assert len(queue) == 1


def test_a_pause_whose_reply_was_lost_does_not_undo_a_resume(world):
    world.create()
    operations = world.app.operations
    world.store.after = lambda: ask(operations, DANA, ResumeAction("a"))
    ask(operations, DANA, PauseAction("a"))

    assert world.action()["state"] == "scheduled"


def test_a_delete_whose_reply_was_lost_spares_the_successor(world):
    world.create()
    world.store.after = lambda: world.create(body={"title": "successor"})
    world.app.operations.actions.delete(DANA, "a")

    assert world.action()["title"] == "successor"


def test_a_claim_whose_reply_was_lost_is_carried_out_even_under_a_rival_commit(world):
    world.create()
    world.store.after = lambda: ask(world.app.operations, DANA, PauseAction("a"))
    world.app.worker.wake(WakeUp(DANA.ref("a")))

    assert world.history() == ["09:00 succeeded"]


def test_a_trigger_gets_its_turn_behind_runs_that_are_always_terminated(world):
    world.create(overlap_policy="terminate")
    world.claims()
    world.advance("10s")
    run_id = world.app.actions.trigger(DANA, "a")
    world.advance("50s")
    [claim] = world.claims()
    assert claim.committed.plan.start.id == run_id

    world.finish(claim)
    world.tick()
    assert world.history() == ["09:00 terminated", "09:00 succeeded", "09:01 succeeded"]


def test_catching_up_runs_no_slot_that_a_later_start_passed_over(world):
    world.create(catch_up="all")
    world.advance("2m")
    edit(world, start_at="2027-01-04T09:05:00Z")
    world.tick(after="4m")

    assert [row[:5] for row in world.history()] == ["09:00", "09:01", "09:02", "09:05", "09:06"]


def test_slots_waiting_to_be_caught_up_on_can_be_cancelled(world):
    world.create(catch_up="all")
    world.advance("9m")
    [claim] = world.claims()
    ask(world.app.operations, DANA, CancelRun("a", world.runs()[-1]["id"]))
    world.finish(claim)
    world.tick()

    assert world.history() == ["09:00 succeeded", "09:01 cancelled x9"]


@pytest.mark.parametrize(
    ("start_at", "first_run"),
    [
        ("2027-02-01T00:00:00Z", "2027-01-04T09:00:00Z"),
        ("2027-01-01T00:30:00Z", "2027-01-04T09:30:00Z"),
    ],
)
def test_dropping_a_start_ends_the_wait_for_it_but_moves_no_grid(world, start_at, first_run):
    world.create(schedule={"every": "1h", "start_at": start_at})
    edit(world, start_at=None)

    assert world.action()["nextRunAt"] == first_run


def test_a_silence_is_recorded_though_the_reply_is_lost(world):
    began, heartbeat = world.clock.now(), world.app.heartbeat
    heartbeat.beat(began)
    world.store.after = lambda: None
    heartbeat.beat(began + timedelta(hours=1))

    assert list(heartbeat.silences(began)) == [(began, began + timedelta(hours=1))]


@pytest.mark.parametrize("fault", ["its saving loses a reply", "its dropping meets a conflict"])
def test_a_failure_that_ends_an_attempt_runs_again_though(world, fault):
    calls = Calls()

    def pay():
        if calls("pay") and len(calls) == 1:
            world.store.after = (lambda: None) if "reply" in fault else None
            raise TryAgain("busy")

    def handler(ctx):
        ctx.step("first", int)
        try:
            ctx.step("pay", pay)
        except TryAgain:
            world.store.conflicts = "conflict" in fault
            raise

    (runs := Runs(world)).start(handler)
    run = runs.after("1h")

    assert (run["status"], run["attempts"], calls) == ("succeeded", 2, ["pay", "pay"])


def test_a_step_that_yields_to_a_stale_attempts_failure_is_no_progress(world):
    def handler(ctx):
        call = runtime_of(ctx).steps.call("step", "pay")
        if runtime_of(ctx).steps.has_past(call):
            raise TryAgain("busy")
        step = runtime_of(ctx).steps.begin(call)
        rival = StoredSteps(
            world.app.operations.ledger.records, runtime_of(ctx).job, timedelta(days=1)
        )
        rival.save(call.path, replace(step, failures=(SavedFailure(text="{}"),)))
        with runtime_of(ctx).steps.inside(call, step):
            runtime_of(ctx).steps.finish(call, step, "paid", UNTYPED)

    (runs := Runs(world)).start(handler, max_attempts=2)
    run = runs.after("1h")

    assert (run["status"], run["attempts"]) == ("failed", 2)
