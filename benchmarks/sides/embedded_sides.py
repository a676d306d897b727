"""The peers that are libraries, each in a program of its own."""

import sys
from contextlib import ExitStack

from benchmarks.sides.side import Side


class Embedded(Side):
    def start(self, stack: ExitStack) -> None:
        database = str(self.folder / "peer.db")
        self.launch(stack, [sys.executable, "-m", "benchmarks.sides.embedded", self.name, database])

    def create(self, schedule: str, slot: int) -> None:
        (process,) = self.processes
        print(schedule, slot, file=process.stdin, flush=True)
        if not (process.stdout and process.stdout.readline()):
            raise RuntimeError(f"{self.name} ended as it created {schedule}")


class APScheduler(Embedded):
    name = "APScheduler"


class Dbos(Embedded):
    name = "DBOS"
    # For its first minute, DBOS rereads every schedule each second.
    settles_in = 65
