"""What a benchmark can ask of any scheduler."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

import psutil

from benchmarks.sides import stamps

ROOT = Path(__file__).parent.parent.parent
HOUR = 3600

_WARM_UP_RUNS = 10
# With no new start for this long, those still missing are lost.
_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.5


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Beside the code, since the system's temporary folder may be in memory."""
    (parent := ROOT / ".rota").mkdir(exist_ok=True)
    with TemporaryDirectory(prefix="bench-", dir=parent) as folder:
        yield Path(folder)


class Side(ABC):
    name: ClassVar[str]
    # Seconds from its start until it is at its best.
    settles_in: ClassVar[int] = 0

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[Popen[str]] = []
        self._stamps = folder / "stamps"
        self._stamps.touch()
        self.env = {
            # These could point a side at a service elsewhere.
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("ROTA_", "DBOS"))
        } | {stamps.VARIABLE: str(self._stamps)}

    @classmethod
    @contextmanager
    def running(cls) -> Iterator[Self]:
        """A server on a new database, which has run a few handlers already."""
        with scratch_folder() as folder, ExitStack() as stack:
            side = cls(folder)
            side.start(stack)
            slots = {f"warm-{index}": int(time.time()) + 3 for index in range(_WARM_UP_RUNS)}
            for schedule, slot in slots.items():
                side.create(schedule, slot)
            if side.wait_for(slots).lost:
                raise RuntimeError(f"{cls.name} did not run its warm-up schedules")
            yield side

    @abstractmethod
    def start(self, stack: ExitStack) -> None:
        """Launch its processes and connect to them, leaving their ending on `stack`."""

    @abstractmethod
    def create(self, schedule: str, slot: int) -> None:
        """Schedule the no-op handler for `slot`, in epoch seconds, and each hour after it."""

    def launch(self, stack: ExitStack, command: Sequence[str]) -> str:
        """Start a process, and return the first line that it prints, which says it is ready."""
        log = self.folder / f"{len(self.processes)}.log"
        with log.open("w") as errors:
            process = Popen(
                command, cwd=ROOT, env=self.env, stdin=PIPE, stdout=PIPE, stderr=errors, text=True
            )
        stack.enter_context(process)
        stack.callback(process.terminate)
        self.processes.append(process)
        if not (line := process.stdout and process.stdout.readline()):
            raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read_text()}")
        return line

    def wait_for(self, slots: Mapping[str, int]) -> stamps.Starts:
        """Wait until all have started and the log is still, so that a double would show."""
        time.sleep(max(0, max(slots.values()) - time.time()))
        length, grew_at = 0, time.monotonic()
        while True:
            time.sleep(_POLL_SECONDS)
            # The log is read only while still, to take no time from the side being measured.
            if length < (length := self._stamps.stat().st_size):
                grew_at = time.monotonic()
                continue
            starts = stamps.starts(self._stamps.read_text().splitlines(), slots)
            if not starts.lost or time.monotonic() - grew_at > _PATIENCE_SECONDS:
                return starts

    def memory(self) -> int:
        """The PSS of its processes and all of their descendants; off Linux, their USS."""
        roots = [psutil.Process(each.pid) for each in self.processes]
        family = [each for root in roots for each in (root, *root.children(recursive=True))]
        total = 0
        for each in family:
            # A server ends its spare processes soon after a burst.
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                usage = each.memory_full_info()
                total += getattr(usage, "pss", usage.uss)
        return total


class Server(Side):
    """A side with an API."""

    @abstractmethod
    def get(self, schedule: str) -> None: ...

    @abstractmethod
    def pause(self, schedule: str) -> None: ...
