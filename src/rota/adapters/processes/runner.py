"""The worker's side of an attempt: hand a job to a process, watch it, and kill it if need be."""

import math
import resource
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.process import HandlerProcess
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome
from rota.ports.clock import Clock
from rota.ports.runner import Supervisor
from rota.timing import format_duration

_MOST_IDLE = 10
# A slow start is not the handler's doing. This much of it comes out of the lease's grace.
_START_ALLOWANCE = timedelta(seconds=10)
# Three for each of the most runs at once, and to spare. Many systems start a process with 256.
_OPEN_FILES = 4096
_CHECKING_SECONDS = 0.02
_LEASE_LOST = Outcome("try_again", error="killed, as its lease could not be renewed in the store")
_SHUT_DOWN = Outcome("try_again", error="the worker was shut down")


class ProcessRunner:
    def __init__(self, server: ForkServer, clock: Clock, check_seconds: float) -> None:
        self._server = server
        self._clock = clock
        self._check_seconds = check_seconds
        self._idle: list[HandlerProcess] = []
        self._lock = threading.Lock()
        self._abandoned = False
        _allow_open_files()

    def warm(self, children: int) -> None:
        """Have processes ready, so that the first runs start on time too."""
        # If none can be started, the runs will say why.
        with suppress(OSError):
            for _ in range(min(children, _MOST_IDLE)):
                self._release(HandlerProcess(self._server))

    def abandon(self) -> None:
        """Kill the attempts under way, and any that follow. Their runs will be tried again."""
        self._abandoned = True

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        self._server.close()
        for process in idle:
            process.end()

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        if self._abandoned:
            return _SHUT_DOWN
        asked_at = self._clock.now()
        try:
            process = self._acquire()
        except OSError as error:
            return Outcome("try_again", error=f"no process could be started for the run: {error}")
        waited = min(self._clock.now() - asked_at, _START_ALLOWANCE)
        allowed, job = job.deadline - asked_at, replace(job, deadline=job.deadline + waited)
        try:
            verdict = self._watch(process, job, allowed, supervisor)
        except BaseException:
            process.end()
            raise
        if process.outcome and process.is_reusable:
            outcome = process.completed(process.outcome)
            self._release(process)
            return outcome
        exit_code = process.end()
        return process.completed(process.outcome or verdict or _death(exit_code))

    def _watch(
        self, process: HandlerProcess, job: Job, allowed: timedelta, supervisor: Supervisor
    ) -> Outcome | None:
        """Wait until the process reports or dies; or say why it is to be killed."""
        check_at, checking = time.monotonic() + self._check_seconds, None
        process.begin(job, supervisor.printed)
        while not (process.outcome or process.is_lost):
            if self._abandoned:
                return _SHUT_DOWN
            is_checking = checking is not None and checking.is_alive()
            if stop_by := supervisor.stop_by:
                process.ask_to_stop()
            kill_at = min(job.deadline, supervisor.lease_until, stop_by or job.deadline)
            seconds_left = (kill_at - self._clock.now()).total_seconds()
            if seconds_left <= 0:
                if kill_at == stop_by:
                    return Outcome("failed", error="killed on request")
                return _late(allowed) if kill_at == job.deadline else _LEASE_LOST
            if is_checking or time.monotonic() < check_at:
                seconds = _CHECKING_SECONDS if is_checking else check_at - time.monotonic()
                process.listen(min(seconds_left, seconds))
                continue
            # On a thread, so that a store that does not answer holds up no kill.
            checking = threading.Thread(target=supervisor.check, daemon=True)
            checking.start()
            check_at = time.monotonic() + self._check_seconds
        return None

    def _acquire(self) -> HandlerProcess:
        while True:
            with self._lock:
                process = self._idle.pop() if self._idle else None
            if process is None:
                return HandlerProcess(self._server)
            if process.is_quiet():
                return process
            process.end()

    def _release(self, process: HandlerProcess) -> None:
        with self._lock:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(process)
                return
        process.end()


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
