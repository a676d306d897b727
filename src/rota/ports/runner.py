"""Invokes a handler somewhere that it can be killed, and traces what it does there."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Protocol

from rota.core.entities.run import Job, Outcome
from rota.core.plan.traces import Attributes, Span


class Supervisor(Protocol):
    """The worker's side of an invocation. Only `check` waits for the store."""

    @property
    def stop_by(self) -> datetime | None:
        """If set, the handler is to be asked to stop, and killed at this time."""

    @property
    def lease_until(self) -> datetime:
        """The handler is to be killed at this time, as another attempt may start soon after."""

    def check(self) -> None:
        """Bring both up to date. To be called every few seconds at the most."""

    def printed(self, text: str) -> None:
        """Take more of the handler's output, with its secrets struck out."""


Given = tuple[Job, Supervisor]


class Runner(Protocol):
    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        """Run a job to its end or deadline. Never raises."""


class Started(Protocol):
    """A job that a process has. Until `wait` is called, nothing kills it."""

    def listen(self, seconds: float) -> bool:
        """Wait that long at most for the process to report or die, and say whether it has."""

    @property
    def has_ended_cleanly(self) -> bool:
        """If so, its process is free for another job, and `wait` returns at once."""

    @property
    def place(self) -> int:
        """How many it was put behind. If it has yet to begin, `wait` gives it its own process."""

    def wait(self) -> Outcome:
        """As `Runner.run`."""


class WarmRunner(Protocol):
    def start(self, given: Sequence[Given]) -> dict[Supervisor, Started]:
        """Hand jobs to idle processes, without waiting. Those that find none are left out.

        Jobs that are likely to be over in a moment share one process, and take turns in it.
        """

    def ready(self, count: int) -> bool:
        """Start one more idle process if there are fewer than that, and say whether it did."""


class Spans(Protocol):
    def add(self, *spans: Span) -> None:
        """Never waits for a collector, and never raises."""

    def flush(self) -> None:
        """Before the process ends or is frozen. It waits only a moment for a collector."""


class Timing:
    """A span under way. This one records nothing, for a run that is not traced."""

    def start(self, name: str, attributes: Attributes, kind: str = "INTERNAL") -> "Timing":
        """Another, under whichever span is current."""
        return self

    def as_current(self) -> AbstractContextManager[object]:
        """For a block, whose end is the span's."""
        return nullcontext()

    def end(self, attributes: Attributes) -> None:
        """Only the first time counts. With an `error.type`, it has failed."""

    def discard(self) -> None:
        """Have it never end, and so never be sent."""
