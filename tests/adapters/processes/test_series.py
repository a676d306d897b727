"""Quick jobs queue in one process. Each still has its own outcome and log, and runs once."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rota.core.entities.action import NEVER
from rota.core.entities.run import Job
from tests.support.journal import until, wait_for_death


class Quiet:
    stop_by, lease_until = None, NEVER

    def __init__(self):
        self.log = ""

    def check(self):
        pass

    def printed(self, text):
        self.log += text


def job_of(rig, name, do, **config):
    now = rig.clock.now()
    return Job(
        **dict.fromkeys(["action_id", "run_id", "idempotency_key", "grant_id"], name),
        slot=now,
        started_at=now,
        deadline=NEVER,
        ends_by=NEVER,
        user="default",
        handler="act",
        config={"do": do, "journal": str(rig.journal.path), **config},
        input={},
        agent=None,
        trigger="schedule",
        attempt=1,
        last_attempt=False,
    )


def queue(rig, *deeds, seconds=0, **config):
    """Start jobs a0, a1 and so on, whose handler has lately taken that long."""
    runner = rig.app.processes
    given = [(job_of(rig, f"a{n}", do, **config), Quiet()) for n, do in enumerate(deeds)]
    runner.note(given[0][0], seconds)
    while runner.ready(len(deeds) if seconds else 1):
        pass
    return list(runner.start(given).values())


def beginnings(rig):
    return Counter(entry.action for entry in rig.journal.entries())


def test_quick_jobs_share_a_process_and_no_line_of_their_logs(rig):
    started = queue(rig, *["speak"] * 5)
    for each in started:
        until(lambda each=each: each.listen(1), "an outcome")
    assert all(each.has_ended_cleanly for each in started)
    assert [each.wait().log for each in started] == [f"a{n} says é" for n in range(5)]
    assert len({each.wait().result for each in started}) == 1


@pytest.mark.parametrize(("seconds", "places"), [(0.004, [0, 1, 2, 0]), (0.02, [0, 0, 0, 0])])
def test_no_job_queues_behind_more_than_a_hundredth_of_a_second(rig, seconds, places):
    assert [each.place for each in queue(rig, *["pid"] * 4, seconds=seconds)] == places


def test_nor_does_a_runs_last_attempt_queue_at_all(rig):
    jobs = [replace(job_of(rig, "a", "pid"), last_attempt=n == 2) for n in range(3)]
    (runner := rig.app.processes).note(jobs[0], 0)
    assert runner.ready(1)
    assert runner.ready(2)
    assert [each.place for each in runner.start([(j, Quiet()) for j in jobs]).values()] == [0, 1, 0]


def test_those_behind_a_job_that_proves_slow_go_to_other_processes(rig):
    first, slow, *behind = queue(rig, "speak", "wait_for_gate", "speak", "speak")
    rig.journal.first_of("a1")
    assert [each.wait().log for each in behind] == ["a2 says é", "a3 says é"]
    rig.journal.open_gate()
    assert (slow.wait().result, first.wait().log) == ("through", "a0 says é")
    assert first.wait().result != behind[0].wait().result
    # Its process is fit for more, and has forgotten the jobs that it lost.
    assert rig.app.processes.run(job_of(rig, "b", "speak"), Quiet()).result == first.wait().result
    assert beginnings(rig) == dict.fromkeys(["a0", "a1", "a2", "a3", "b"], 1)


@pytest.mark.parametrize(
    ("deed", "kind"),
    [("move", "succeeded"), ("exit_leaving_children", "try_again"), ("sys_exit", "failed")],
)
def test_a_job_that_spoils_or_ends_its_process_harms_none_around_it(rig, deed, kind):
    started = queue(rig, "speak", deed, "speak")
    # Only once it has had its chance to go on to the next.
    until(lambda: all(each.listen(1) for each in started[:2]), "two outcomes")
    before, spoiler, after = (each.wait() for each in started)
    assert (before.log, spoiler.kind, after.log) == ("a0 says é", kind, "a2 says é")
    assert "says" not in spoiler.log
    assert before.result != after.result
    assert set(beginnings(rig).values()) == {1}


def test_a_job_that_fills_the_pipe_is_read_whole(rig):
    started = queue(rig, "speak", "speak", times=20_000)
    assert [each.wait().log[-9:] for each in started] == ["a0 says é", "a1 says é"]
    assert [each._supervisor.log for each in started] == [f"a{n} says é" * 20_000 for n in (0, 1)]


def test_a_pipe_that_holds_more_than_one_read_passes_nothing_to_the_next_job(rig):
    started = queue(rig, "speak_into_a_large_pipe", "speak", times=10_000)
    until(lambda: started[0].listen(1), "an outcome")
    assert "a0" not in started[1].wait().log + started[1]._supervisor.log


def test_a_shutdown_kills_the_job_under_way_and_begins_no_other(rig):
    started = queue(rig, "stick", "speak", "speak")
    pids = rig.journal.first_of("a0").pids
    rig.app.processes.abandon()
    assert [each.wait().error for each in started] == ["the worker was shut down"] * 3
    wait_for_death(*pids)
    assert beginnings(rig) == {"a0": 1}


@pytest.mark.parametrize("begun", [1, 10])
def test_whenever_a_series_is_cut_short_each_job_runs_once(rig, begun):
    started = queue(rig, *["speak"] * 20)
    while len(rig.journal.entries()) < begun:
        pass
    with ThreadPoolExecutor(20) as pool:
        logs = list(pool.map(lambda each: each.wait().log, reversed(started)))
    assert logs[::-1] == [f"a{n} says é" for n in range(20)]
    assert beginnings(rig) == {f"a{n}": 1 for n in range(20)}


def test_jobs_that_ended_unheard_keep_their_outcomes_when_the_worker_gives_up(rig):
    started = queue(rig, "speak", "speak", "speak", "stick")
    rig.journal.first_of("a3")
    rig.app.processes.abandon()
    assert [each.wait().kind for each in started] == [*["succeeded"] * 3, "try_again"]
    assert [each.wait().log for each in started[:3]] == [f"a{n} says é" for n in range(3)]
