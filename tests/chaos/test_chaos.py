"""A short storm on each store, a clean shutdown, and proof that the audit can fail."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import pytest

from rota.adapters.clocks import SystemClock
from rota.core.ids import ActionRef
from rota.storage import keys
from tests.chaos import crowd, fleets
from tests.chaos.audit import audit, audit_errand
from tests.chaos.errand import STEPS
from tests.chaos.storm import Chaos, Storm
from tests.support.journal import PATIENCE, Entry, wait_for_death
from tests.support.rig import HANDLERS
from tests.support.serve import serve

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


def weather(fleet, storm, folder):
    figures, problems = Chaos(fleet, storm, folder).run()
    assert problems == []
    assert figures["runs that succeeded"] == storm.actions
    assert figures["recorded retries"] >= figures["handlers killed in mid-run"]


@on_linux
@pytest.mark.slow
def test_four_serves_on_one_file_survive_being_killed(tmp_path):
    with fleets.serves(tmp_path) as fleet:
        weather(
            fleet, Storm(40, slots_each=1, spread_seconds=2, kills=3, errands=10, crowd=8), tmp_path
        )


@on_linux
@pytest.mark.slow
def test_four_workers_on_dynamodb_survive_being_killed(tmp_path, aws):
    with fleets.lambdas(aws) as fleet:
        weather(
            fleet, Storm(4, slots_each=1, spread_seconds=1, kills=1, errands=1, crowd=1), tmp_path
        )


KILLED_BEFORE_FOLDING = """
import os, signal
from rota.adapters.processes.runner import ProcessRunner
from rota.cli import main
from rota.engine.dispatcher import Dispatcher
# So that jobs queue in a process, however busy the machine is.
ProcessRunner.note = lambda self, job, seconds: self._seconds.update({job.handler: (0,)})
Dispatcher._fold = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_a_kill_in_a_burst_repeats_no_run_whose_outcome_was_saved(rig):
    names = [f"a{number}" for number in range(60)]
    for name in names:
        rig.add(name, "pid", schedule="1d")
    tick = ["tick", "--db", rig.app.settings.database, "--now", rig.clock.now().isoformat()]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_BEFORE_FOLDING, *tick],
        env=os.environ | {"ROTA_HANDLERS": HANDLERS, "ROTA_CONCURRENCY": "4"},
        capture_output=True,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    partitions = {name: keys.action_partition(ActionRef("default", name)) for name in names}
    saved = [name for name in names if any(rig.app.records.items(partitions[name], keys.OUTCOME))]
    for _ in range(2):
        rig.advance("2m")
        rig.drain()
    assert {rig.runs(name)[0]["attempts"] for name in saved} == {1}
    assert {tuple(rig.history(name)) for name in names} == {("09:00 succeeded",)}


def test_the_crowds_handler_notices_a_pool_that_is_over_its_size(tmp_path):
    def enter(depth):
        with patch.object(crowd.time, "sleep", lambda _: depth > 1 and enter(depth - 1)):
            crowd.crowd(None, {"folder": tmp_path, "seconds": 0})

    enter(crowd.SIZE)
    assert not (tmp_path / "overfull").exists()
    enter(crowd.SIZE + 1)
    assert (tmp_path / "overfull").exists()


def test_sigterm_lets_active_runs_finish_and_starts_no_more(rig):
    rig.clock.time = SystemClock().now()
    rig.add("a", "wait_for_gate", schedule="daily")
    with serve(rig.app.settings.database, env={"ROTA_HANDLERS": HANDLERS}) as served:
        entry = rig.journal.first_of("a")
        served.process.terminate()
        served.wait_for("Stopping")
        rig.add("b", "pid", schedule="daily")
        rig.journal.open_gate()
        assert served.process.wait(PATIENCE) == 0
    assert [(run["result"], run["attempts"]) for run in rig.runs("a")] == [("through", 1)]
    assert rig.runs("b") == []
    wait_for_death(entry.server, *entry.pids)


FIRST = Entry("began", "a", "r", 1, "key", 0, [])
SECOND = replace(FIRST, attempt=2)
RUN = {"actionId": "a", "id": "r", "slot": "9:00", "status": "succeeded", "error": None}
RUN |= {"attempts": 2, "attemptErrors": [{"attempt": 1}], "result": {"attempt": 2}}
SOUND = {"slots": [("a", "9:00")], "runs": [RUN], "began": [FIRST, SECOND], "ended": [SECOND]}


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ({"runs": []}, "lost"),
        ({"runs": [RUN, RUN]}, "a slot twice"),
        ({"runs": [RUN | {"status": "running", "reason": None}]}, "running"),
        ({"runs": [RUN | {"attemptErrors": []}]}, "without a recorded retry"),
        ({"runs": [RUN | {"result": {"attempt": 1}}]}, "without its last attempt's work"),
        ({"ended": [FIRST]}, "without its last attempt's work"),
        ({"began": [SECOND, SECOND]}, "without a recorded retry"),
        ({"began": [replace(FIRST, key="other"), SECOND]}, "idempotency key"),
        ({"began": [SECOND, replace(FIRST, run="other")]}, "no record"),
    ],
)
def test_the_audit_catches(fault, problem):
    assert audit(**SOUND) == []
    assert problem in audit(**SOUND | fault)[0]


BEGAN = [replace(FIRST, event="step began", step=name, value=f"{name} key") for name in STEPS]
SAVED = [replace(each, event="step saved", value="result") for each in BEGAN]
FAILED = {"status": "failed", "error": "rerun me", "result": None, "finishedAt": "9:01"}
RERUN = FAILED | {"status": "succeeded", "error": None, "result": {"signals": [1, 2]}}
ERRAND = {"told": RERUN["result"], "runs": [FAILED, RERUN], "entries": BEGAN * 2 + SAVED * 2}


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ({"runs": [{"finishedAt": None, "waitingFor": "a signal"}]}, "never ended"),
        ({"runs": [FAILED]}, "did not fail once"),
        ({"runs": [FAILED, RERUN, RERUN]}, "did not fail once"),
        ({"runs": [FAILED, RERUN | {"result": {"signals": [1, 1]}}]}, "lost a signal"),
        ({"entries": BEGAN + SAVED + BEGAN}, "ran again"),
        ({"entries": [*BEGAN, *SAVED, replace(SAVED[0], value="other")]}, "another result"),
        ({"entries": [*BEGAN, replace(BEGAN[0], value="other")]}, "changed its key"),
        ({"entries": BEGAN[1:]}, "lacks a step"),
    ],
)
def test_the_audit_of_an_errand_catches(fault, problem):
    assert audit_errand(**ERRAND) is None
    assert problem in audit_errand(**ERRAND | fault)
