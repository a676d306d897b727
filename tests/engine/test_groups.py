"""Claims and outcomes that share a commit keep every promise of those that do not."""

import sqlite3
from contextlib import closing

from rota.core.ids import ActionRef
from rota.engine.ready import ReadAhead
from rota.ports.runtime import WakeUp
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


def test_what_was_read_ahead_hides_no_later_pause_or_revocation(world):
    later = {"at": "2027-01-04T09:00:01Z"}
    grants = [world.create(ref.id, later)["grantId"] for ref in REFS]
    ahead = ReadAhead(world.store)
    assert not ahead.read_more(world.clock.now())
    world.clock.sleep(0.5)
    assert [ahead.read_more(world.clock.now()) for _ in range(2)] == [True, False]
    assert list(ahead.actions) == REFS
    world.call("POST", f"/grants/{grants[0]}/revoke")
    world.call("POST", "/actions/c/pause", {})
    world.clock.sleep(0.5)
    worker = world.app.worker
    assert worker.claim_together(REFS, ahead.actions) == []
    claims = worker.claim_together(REFS[:2], ahead.actions)
    assert [each.has_work for each in claims] == [False, True]
    assert not ahead.read_more(world.clock.now())
    assert ahead.actions == {}
