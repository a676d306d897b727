"""A short run, against the last release.

The release is installed from its commit, and counts its own runs. Each figure is the largest of
that action's cases in `run`, and requests are DynamoDB's and SQS's together. CPU is for a
whole run of a handler that calls no model, in one process: medians of seven rounds of 200.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.aws.runs import ACTIONS, scheduled_runs
from benchmarks.report import Row, compared, verdict
from benchmarks.sides.side import ROOT
from benchmarks.timing import in_turns

_HOME = ROOT / ".venv-released"
_COUNT = """
import json
from benchmarks.aws.runs import scheduled_runs
uses = scheduled_runs()
print(json.dumps([[u.action, u.table.requests + u.messages, u.table.write_units] for u in uses]))
"""
_TIME = """
import gc, time, rota
from benchmarks.stack import CALLER, MINUTE, Stack, Submission, WakeUp
from rota.adapters.sqlite import SqliteStore
from rota.core.entities.agent import Agent
from rota.storage import keys
rota.handler("plain")(lambda ctx: None)
stack = Stack(SqliteStore(":memory:")).with_handlers()
operations, task = stack.app.operations, {"scheduledType": "plain", "schedule": "* * * * *"}
agent, records = Agent.read({"id": "s", "budget": {"usdPerDay": 1}}), operations.ledger.records
records.save(records.put(keys.agent(CALLER.user, "s"), agent))
operations.actions.submit(CALLER, Submission.read({"id": "a", "agentId": "s", "taskConfig": task}))
for runs in (20, 200):
    gc.freeze()  # as the fork server does
    began = time.process_time()
    for _ in range(runs):
        stack.wake(WakeUp(CALLER.ref("a"), stack.clock.time.replace(second=0) + MINUTE))
took = time.process_time() - began
assert [run.status for run in operations.reader.rows(CALLER.ref("a"))] == ["succeeded"] * 220
print(took / runs)
"""
_RELEASE = _HOME / "bin" / "python", _HOME / "tree"


def _printed(program: str, python: Path, tree: Path) -> Any:
    env = os.environ | {"PYTHONPATH": str(tree)}
    printed = subprocess.check_output([python, "-c", program], cwd=tree, env=env)
    return json.loads(printed.splitlines()[-1])


def _most(counts: list[tuple[str, int, int]], action: str) -> tuple[int, int]:
    own = [each for each in counts if each[0] == action]
    return max(each[1] for each in own), max(each[2] for each in own)


def measure(peer: bool) -> list[Row]:
    if not (_HOME / ".ready").exists():
        return [{"Result": "not measured, as the release is not installed"}]
    then = _printed(_COUNT, *_RELEASE)
    uses = scheduled_runs()
    now = [(use.action, use.table.requests + use.messages, use.table.write_units) for use in uses]
    rows = []
    for action in ACTIONS.values():
        new, old = _most(now, action), _most(then, action)
        rows.append(
            {
                "Action": action,
                "Requests": f"{new[0]} against {old[0]}",
                "Write units": f"{new[1]} against {old[1]}",
            }
            | verdict("no more", new[0] <= old[0] and new[1] <= old[1])
        )
    sides = (Path(sys.executable), ROOT), _RELEASE
    own, released = in_turns(7, *(partial(_printed, _TIME, *each) for each in sides))
    cpu = compared("With an agent and a budget", own, released, 1)
    return [*rows, {"Action": cpu.pop("Measure"), "CPU": cpu.pop("Rota")} | cpu]
