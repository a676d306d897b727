"""The last release, in a process of its own that does as it is told, one call at a time."""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
HOME = HERE.parents[1] / ".venv-released"
TREE = HOME / "tree"


class Refused(Exception):
    """What the release raised, by its class's name and its message."""


class Release:
    """Each method is the function of that name in `in_release.py`."""

    def __init__(self, process):
        self._process = process
        # Its world follows this one's clock.
        self.world = None

    def __getattr__(self, name):
        return partial(self._call, name)

    def _call(self, name, *arguments, **options):
        now = self.world and self.world.clock.now().isoformat()
        print(json.dumps([now, name, arguments, options]), file=self._process.stdin, flush=True)
        error, reply = json.loads(self._process.stdout.readline())
        if error:
            raise Refused(error)
        return reply


@contextmanager
def released():
    with subprocess.Popen(
        [HOME / "bin" / "python", HERE / "in_release.py"],
        env=os.environ | {"PYTHONPATH": str(TREE)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield Release(process)
