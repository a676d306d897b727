"""The handlers' own record of what they did, and ways to watch their processes."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 30
# Handlers inherit this from their fork server. Their parent is another once that has been killed.
_SERVER = os.getpid()


@dataclass(frozen=True)
class Entry:
    event: str
    action: str
    run: str
    attempt: int
    key: str
    server: int
    # The handler's process, then those that it started.
    pids: list[int]
    # For a step: its name, and its key as it begins or its result once it is saved.
    step: str | None = None
    value: str | None = None


class Journal:
    def __init__(self, path):
        self.path = Path(path)

    def write(self, ctx, event, others, *step):
        run = [ctx.action_id, ctx.run_id, ctx.attempt, ctx.idempotency_key]
        line = json.dumps([event, *run, _SERVER, [os.getpid(), *others], *step])
        with self.path.open("ab", buffering=0) as file:
            file.write(line.encode() + b"\n")

    def entries(self, *events):
        """Those of these kinds, in the order of their writing. By default, the beginnings."""
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        entries = (Entry(*json.loads(line)) for line in lines)
        return [entry for entry in entries if entry.event in (events or ["began"])]

    def wait_for(self, count):
        """The first `count` beginnings, once there are that many."""
        until(lambda: len(self.entries()) >= count, f"{count} handlers to begin")
        return self.entries()[:count]

    def first_of(self, action_id):
        return until(
            lambda: next((each for each in self.entries() if each.action == action_id), None),
            f"{action_id} to begin",
        )

    def open_gate(self):
        Path(f"{self.path}.open").touch()


def until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def is_alive(pid):
    """A zombie is dead: in a container, nothing may ever reap it."""
    try:
        os.kill(pid, 0)
        return (
            not Path("/proc/self").exists() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        )
    except OSError:
        return False


def wait_for_death(*pids):
    until(lambda: not any(map(is_alive, pids)), f"processes {pids} to die")
