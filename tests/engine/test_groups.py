"""Claims and outcomes that share a commit keep every promise of those that do not."""

import sqlite3
from contextlib import closing

import pytest

from rota.core.ids import ActionRef
from rota.engine.ready import ReadAhead
from rota.ports.runtime import WakeUp
from rota.ports.store import Put
from rota.storage import keys
from rota.storage.actions import action_item
from tests.support.journal import until, wait_for_death

REFS = [ActionRef("default", name) for name in "abc"]


def test_a_group_is_one_commit_and_reads_each_grant_afresh(world, monkeypatch):
    grants = [world.create(ref.id)["grantId"] for ref in REFS]
    world.call("POST", f"/grants/{grants[1]}/revoke")
    commits, commit = [], world.store.commit
    monkeypatch.setattr(world.store, "commit", lambda writes: commits.append(1) or commit(writes))
    claims = world.app.worker.claim_together(REFS, {})
    assert ([each.has_work for each in claims], len(commits)) == ([True, False, True], 1)
    assert world.history("b") == ["09:00 grant_revoked"]


def test_a_rival_for_one_of_a_group_leaves_all_of_it_unclaimed(world, monkeypatch):
    for ref in REFS:
        world.create(ref.id)
    commit = world.store.commit

    def after_a_rival(writes):
        monkeypatch.undo()
        world.app.worker.wake(WakeUp(REFS[2]))
        return commit(writes)

    monkeypatch.setattr(world.store, "commit", after_a_rival)
    assert world.app.worker.claim_together(REFS, {}) == []
    world.tick()
    assert [job.action_id for job in world.runner.jobs] == ["c", "a", "b"]
    assert {run["attempts"] for ref in REFS for run in world.runs(ref.id)} == {1}


def test_a_burst_of_every_kind_of_run_leaves_one_row_each(rig):
    kinds = {"pid": "succeeded", "exit_leaving_children": "failed"}
    names = {f"a{n}": "pid" if n % 20 else "exit_leaving_children" for n in range(60)}
    for name, do in names.items():
        rig.add(name, do, maxAttempts=1)
    rig.app.processes.warm(4)
    rig.drain()
    assert {name: rig.history(name) for name in names} == {
        name: [f"09:00 {kinds[do]}"] for name, do in names.items()
    }


def test_a_dispatcher_that_waits_for_the_database_holds_up_no_timeout(rig, monkeypatch):
    rig.add("a", "stop_itself", schedule={"every": "1d", "timeout": "1m"})
    dispatcher, record = rig.app.dispatcher, rig.app.dispatcher._record
    killed = []

    def stuck(loop, ended):
        """Just after the run has been handed over, as a write to a locked file would be."""
        if not killed:
            with closing(sqlite3.connect(rig.app.settings.database)) as rival:
                rival.execute("BEGIN IMMEDIATE")
                entry = rig.journal.first_of("a")
                rig.advance("1m")
                wait_for_death(*entry.pids)
            killed.append(entry)
        record(loop, ended)

    monkeypatch.setattr(dispatcher, "_record", stuck)
    with rig.serving():
        until(lambda: killed, "the handler to be killed")


def planned(world):
    """Three actions that were planned half a second before their slot."""
    later = {"every": "1m", "startAt": "2027-01-04T09:00:01Z"}
    grants = [world.create(ref.id, later)["grantId"] for ref in REFS]
    ahead = ReadAhead(world.store, world.app.worker.plan_ahead)
    assert not ahead.read_more(world.clock.now())
    world.clock.sleep(0.5)
    assert [ahead.read_more(world.clock.now()) for _ in range(2)] == [True, False]
    assert [ref for ref, each in ahead.actions.items() if each.start] == REFS
    return ahead, grants


def test_what_was_planned_ahead_hides_no_later_revocation(world):
    ahead, grants = planned(world)
    world.call("POST", f"/grants/{grants[0]}/revoke")
    world.clock.sleep(0.5)
    claims = world.app.worker.claim_together(REFS, ahead.actions)
    assert [each.has_work for each in claims] == [False, True, True]
    assert not ahead.read_more(world.clock.now())
    assert ahead.actions == {}


@pytest.mark.parametrize(
    "request_",
    [
        ("POST", "/actions/c/pause", {}),
        ("DELETE", "/actions/c"),
        ("PATCH", "/actions/c", {"taskConfig": {"schedule": {"enabled": False}}}),
    ],
)
def test_nor_a_later_change_to_an_action(world, request_):
    ahead, _ = planned(world)
    world.call(*request_)
    world.clock.sleep(0.5)
    assert world.app.worker.claim_together(REFS, ahead.actions) == []
    world.tick()
    assert [job.action_id for job in world.runner.jobs] == ["a", "b"]


@pytest.mark.parametrize("seconds", [0.5, 1.25, 60.4, 60.5, 400])
def test_a_planned_claim_is_the_one_that_would_have_been_made(world, seconds):
    ahead, _ = planned(world)
    world.app.records.new_token = lambda: ahead.actions[REFS[0]].start.plan.start.token
    world.clock.sleep(seconds)
    worker, stored = world.app.worker, [each.loaded for each in ahead.actions.values()]
    [fresh] = worker.claim_together(REFS[:1], {})
    world.app.records.save(Put(action_item(stored[0].action, stored[0].revision)))
    assert worker.claim_together(REFS[:1], ahead.actions) == [fresh]


def saved(world):
    """Attempts that ended at 09:00:01, of which only the outcomes are saved."""
    ahead, _ = planned(world)
    world.clock.sleep(0.5)
    worker = world.app.worker
    claims = worker.claim_together(REFS, ahead.actions)
    attempts = [worker.attempt(each, each.committed.plan.start, None) for each in claims]
    assert worker.save_together(attempts) == attempts
    return attempts


def outcomes_in(world):
    partitions = map(keys.action_partition, REFS)
    return [item for each in partitions for item in world.app.records.items(each, keys.OUTCOME)]


def test_an_outcome_is_folded_as_of_when_it_was_saved(world):
    attempts = saved(world)
    world.clock.sleep(2)
    world.app.worker.finish_together(attempts)
    assert [(run["status"], run["durationSeconds"]) for run in world.runs("a")] == [
        ("succeeded", 0)
    ]
    assert outcomes_in(world) == []


@pytest.mark.parametrize("finder", [None, "/actions/a/pause"])
def test_a_saved_outcome_outlasts_its_worker(world, finder):
    attempts = saved(world)
    world.clock.sleep(56)
    if finder:
        world.call("POST", finder, {})
    world.tick()
    # The worker had only stalled.
    attempts[0].finish()
    assert [(run["status"], run["attempts"]) for run in world.runs("a")] == [("succeeded", 1)]
    assert len(world.runner.jobs) == len(REFS)


def test_so_it_does_if_the_lease_runs_out_as_a_claim_is_being_planned(world, monkeypatch):
    saved(world)
    get = world.store.get

    def stalling(wanted):
        if wanted[0].sort.startswith(keys.GRANT):
            monkeypatch.undo()
            world.clock.sleep(56)
        return get(wanted)

    monkeypatch.setattr(world.store, "get", stalling)
    world.app.worker.wake(WakeUp(REFS[0]))
    assert world.history("a") == ["09:00 succeeded"]


def test_a_deleted_action_is_left_no_outcome(world):
    attempts = saved(world)
    for ref, attempt in zip(REFS, attempts, strict=True):
        world.call("DELETE", f"/actions/{ref.id}")
        attempt.finish()
    assert outcomes_in(world) == []
