"""The worker's side of an attempt: hand a job to a process, watch it, and kill it if need be."""

import math
import resource
import signal
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta

from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.idle import IdleProcesses
from rota.adapters.processes.process import HandlerProcess
from rota.core.copying import replace
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome
from rota.ports.clock import Clock
from rota.ports.runner import Started, Supervisor
from rota.timing import format_duration

# A slow start is not the handler's doing. This much of it comes out of the lease's grace.
_START_ALLOWANCE = timedelta(seconds=10)
# Three for each of the most runs at once, and to spare. Many systems start a process with 256.
_OPEN_FILES = 4096
_CHECKING_SECONDS = 0.02
_LEASE_LOST = Outcome("try_again", error="killed, as its lease could not be renewed in the store")
_SHUT_DOWN = Outcome("try_again", error="the worker was shut down")


class ProcessRunner:
    def __init__(self, server: ForkServer, clock: Clock, check_seconds: float) -> None:
        self.clock = clock
        self.check_seconds = check_seconds
        self.idle = IdleProcesses(server)
        self.is_abandoned = False
        _allow_open_files()

    def warm(self, children: int) -> None:
        """Have processes ready, so that the first runs start on time too."""
        self.idle.keep_warm(children)

    def ready(self, count: int) -> bool:
        return len(self.idle) < count and self.idle.add()

    def abandon(self) -> None:
        """Kill the attempts under way, and any that follow. Their runs will be tried again."""
        self.is_abandoned = True

    def close(self) -> None:
        self.idle.close()

    def start(self, job: Job, supervisor: Supervisor) -> Started | None:
        process = None if self.is_abandoned else self.idle.take()
        return _Stretch(self, process, job, supervisor, self.clock.now()) if process else None

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        if self.is_abandoned:
            return _SHUT_DOWN
        asked_at = self.clock.now()
        try:
            process = self.idle.take_or_fork()
        except OSError as error:
            return Outcome("try_again", error=f"no process could be started for the run: {error}")
        return _Stretch(self, process, job, supervisor, asked_at).wait()


class _Stretch:
    """A job, from when a process is given it until that is idle again or dead."""

    def __init__(
        self,
        runner: ProcessRunner,
        process: HandlerProcess,
        job: Job,
        supervisor: Supervisor,
        asked_at: datetime,
    ) -> None:
        self._runner = runner
        self._process = process
        self._supervisor = supervisor
        self._allowed = job.deadline - asked_at
        self._deadline = job.deadline + min(runner.clock.now() - asked_at, _START_ALLOWANCE)
        self._outcome: Outcome | None = None
        process.begin(replace(job, deadline=self._deadline), supervisor.printed)

    def listen(self, seconds: float) -> bool:
        process = self._process
        if not (process.outcome or process.is_lost):
            process.listen(seconds)
        return bool(process.outcome or process.is_lost)

    @property
    def has_ended_cleanly(self) -> bool:
        return self._process.is_reusable and not self._runner.idle.is_full

    def wait(self) -> Outcome:
        self._outcome = self._outcome or self._conclude()
        return self._outcome

    def _conclude(self) -> Outcome:
        process = self._process
        try:
            verdict = self._watch()
        except BaseException:
            process.end()
            raise
        if process.outcome and process.is_reusable:
            outcome = process.completed(process.outcome)
            self._runner.idle.put(process)
            return outcome
        exit_code = process.end()
        return process.completed(process.outcome or verdict or _death(exit_code))

    def _watch(self) -> Outcome | None:
        """Wait until the process reports or dies; or say why it is to be killed."""
        runner, process, supervisor = self._runner, self._process, self._supervisor
        check_at, checking = time.monotonic() + runner.check_seconds, None
        while not (process.outcome or process.is_lost):
            if runner.is_abandoned:
                return _SHUT_DOWN
            is_checking = checking is not None and checking.is_alive()
            if stop_by := supervisor.stop_by:
                process.ask_to_stop()
            kill_at = min(self._deadline, supervisor.lease_until, stop_by or self._deadline)
            seconds_left = (kill_at - runner.clock.now()).total_seconds()
            if seconds_left <= 0:
                if kill_at == stop_by:
                    return Outcome("failed", error="killed on request")
                return _late(self._allowed) if kill_at == self._deadline else _LEASE_LOST
            if is_checking or time.monotonic() < check_at:
                seconds = _CHECKING_SECONDS if is_checking else check_at - time.monotonic()
                process.listen(min(seconds_left, seconds))
                continue
            # On a thread, so that a store that does not answer holds up no kill.
            checking = threading.Thread(target=supervisor.check, daemon=True)
            checking.start()
            check_at = time.monotonic() + runner.check_seconds
        return None


def _late(allowed: timedelta) -> Outcome:
    # The claim took a moment of the timeout.
    timeout = timedelta(seconds=max(1, math.ceil(allowed.total_seconds())))
    return Outcome("timed_out", error=f"timed out after {format_duration(timeout)}")


def _death(exit_code: int | None) -> Outcome:
    if exit_code is None:
        ending = "ended without an outcome"
    elif exit_code >= 0:
        ending = f"exited with code {exit_code}"
    elif exit_code == -signal.SIGKILL:
        ending = "was killed, as for want of memory, or closed its connection to the worker"
    else:
        ending = f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return Outcome("try_again", error=f"the handler's process {ending}")


def _allow_open_files() -> None:
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
