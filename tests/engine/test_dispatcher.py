"""One action's slowness or fault holds up no other."""

import pytest

from rota.core.errors import Unavailable
from rota.engine.attempt import results
from tests.support.journal import until
from tests.support.world import World


def test_a_quick_run_passes_many_slow_ones(rig):
    for number in range(30):
        rig.add(f"slow-{number}", "wait_for_gate")
    rig.add("the-quick-one", "pid")
    with rig.serving():
        rig.wait_for("the-quick-one", "succeeded")
        rig.journal.wait_for(30)


def test_a_full_dispatcher_keeps_its_limit_and_its_heartbeat(make_rig):
    rig = make_rig(concurrency=2)
    for name in "abc":
        rig.add(name, "wait_for_gate", overlapPolicy="allow")
    with rig.serving():
        rig.journal.wait_for(2)
        for _ in range(2):
            rig.advance("1m")
            until(lambda: rig.app.heartbeat.read().ticked_at == rig.clock.now(), "the next beat")
        assert [len(rig.live_runs(name)) for name in "abc"] == [1, 1, 0]
        rig.journal.open_gate()
        rig.wait_for("c", "succeeded")


def break_for_a(worker, step, error):
    real = getattr(worker, step)

    def broken(subject, *rest):
        action = subject.action if step == "claim" else subject.committed.loaded.action
        if action.id == "a":
            raise error
        return real(subject, *rest)

    setattr(worker, step, broken)


@pytest.mark.parametrize("step", ["claim", "carry_out"])
def test_a_bug_over_one_action_is_reported_and_the_drain_goes_on(step):
    world, reports = World(concurrency=1), []
    for name in "abc":
        world.create(name)
    break_for_a(world.app.worker, step, KeyError("oops"))
    world.app.dispatcher.drain(reports.append)
    ran = {each["actionId"]: each.get("error") for each in results(reports)}
    assert ran == {"a": "KeyError: 'oops'", "b": None, "c": None}


@pytest.mark.parametrize("step", ["claim", "carry_out"])
def test_a_failure_of_the_store_ends_a_drain(step):
    world = World()
    world.create("a")
    break_for_a(world.app.worker, step, Unavailable("no disk"))
    with pytest.raises(Unavailable, match="no disk"):
        world.app.dispatcher.drain(lambda _: None)


@pytest.mark.parametrize("error", [KeyError("oops"), Unavailable("no disk")])
def test_serving_outlasts_faults_in_a_claim_a_report_and_a_chore(rig, error, monkeypatch):
    def fail(*_):
        raise BrokenPipeError

    monkeypatch.setattr("rota.engine.dispatcher._REST_SECONDS", 0)
    for name in "ab":
        rig.add(name, "pid")
    break_for_a(rig.app.worker, "claim", error)
    rig.app.worker.claim_together = fail
    with rig.serving(report=fail):
        rig.wait_for("b", "succeeded")


def test_a_drain_ends_though_each_run_outlasts_the_interval():
    world = World()
    world.create("a", overlapPolicy="buffer_all")
    run = world.runner.run

    def slow(job, supervisor):
        supervisor.renew(job.deadline)
        world.advance("61s")
        return run(job, supervisor)

    world.runner.run = slow
    world.app.dispatcher.drain(lambda _: None)
    assert world.history()[:2] == ["09:00 succeeded", "09:01 succeeded"]
    assert len(world.runner.jobs) == 2
