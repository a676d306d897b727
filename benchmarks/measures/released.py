"""A short run, against the last release.

The release is installed from its commit, and counts its own runs. Each figure is the largest of
that action's cases in `run`, and requests are DynamoDB's and SQS's together.
"""

import json
import os
import subprocess

from benchmarks.aws.runs import ACTIONS, scheduled_runs
from benchmarks.report import Row, verdict
from benchmarks.sides.side import ROOT

_HOME = ROOT / ".venv-released"
_COUNT = """
import json
from benchmarks.aws.runs import scheduled_runs
uses = scheduled_runs()
print(json.dumps([[u.action, u.table.requests + u.messages, u.table.write_units] for u in uses]))
"""


def _most(counts: list[tuple[str, int, int]], action: str) -> tuple[int, int]:
    own = [each for each in counts if each[0] == action]
    return max(each[1] for each in own), max(each[2] for each in own)


def measure(peer: bool) -> list[Row]:
    if not (_HOME / ".ready").exists():
        return [{"Result": "not measured, as the release is not installed"}]
    command, tree = [str(_HOME / "bin" / "python"), "-c", _COUNT], _HOME / "tree"
    printed = subprocess.check_output(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)})
    then = json.loads(printed.splitlines()[-1])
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
    return rows
