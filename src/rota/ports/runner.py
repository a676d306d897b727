"""Runs one attempt somewhere that it can be killed."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, Protocol

from rota.core.entities.job import Job
from rota.core.entities.run import Outcome


class Stop(NamedTuple):
    """An order to ask the handler to stop, and to kill it at `kill_at`."""

    kill_at: datetime


class Runner(Protocol):
    def run(self, job: Job, check: Callable[[], Stop | None]) -> Outcome:
        """Run a job to its end or deadline, calling `check` now and then. Never raises."""
