"""The worker's side of an attempt: hand a job to a child, watch it, and kill it if need be."""

import json
import os
import pickle
import select
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from rota.adapters.processes.forkserver import ForkServer
from rota.core.job import Job
from rota.core.limits import MAX_LOG_BYTES, MAX_RESULT_BYTES
from rota.core.run import Outcome, Usage
from rota.core.secrets import hide
from rota.ports.clock import Clock
from rota.ports.runner import Stop
from rota.timing import format_duration

_MOST_IDLE = 10
_CHUNK = 64 * 1024
# A result's JSON can grow sixfold when it is escaped for the line.
_LONGEST_REPORT = 7 * MAX_RESULT_BYTES
# A slow start is not the handler's doing. This much of it comes out of the lease's grace.
_START_ALLOWANCE = timedelta(seconds=10)


class ProcessRunner:
    def __init__(self, server: ForkServer, clock: Clock, check_seconds: float) -> None:
        self._server = server
        self._clock = clock
        self._check_seconds = check_seconds
        self._idle: list[_Child] = []
        self._lock = threading.Lock()
        self._abandoned = False

    def warm(self, children: int) -> None:
        """Have children ready, so that the first runs start on time too."""
        for child in [_Child(self._server) for _ in range(children)]:
            self._release(child)

    def abandon(self) -> None:
        """Kill the attempts under way, and any that follow. Their runs will be tried again."""
        self._abandoned = True

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        self._server.close()
        for child in idle:
            child.close()

    def run(self, job: Job, check: Callable[[], Stop | None]) -> Outcome:
        asked_at = self._clock.now()
        try:
            child = self._acquire()
        except OSError as error:
            return Outcome("try_again", error=f"no process could be started for the run: {error}")
        waited = min(self._clock.now() - asked_at, _START_ALLOWANCE)
        attempt = _Attempt(child)
        try:
            outcome = self._watch(attempt, replace(job, deadline=job.deadline + waited), check)
        except (OSError, ValueError, LookupError, TypeError):
            outcome = None
        if attempt.reusable:
            attempt.read_output()
            self._release(child)
        else:
            exit_code = self._server.end(child.pid)
            attempt.read_output()
            child.close()
            outcome = outcome or Outcome("try_again", error=_death(exit_code))
        assert outcome is not None
        return attempt.completed(outcome)

    def _watch(
        self, attempt: "_Attempt", job: Job, check: Callable[[], Stop | None]
    ) -> Outcome | None:
        began, kill_at = self._clock.now(), None
        attempt.child.line.sendall(pickle.dumps(job))
        check_at = time.monotonic() + self._check_seconds
        while not self._abandoned:
            seconds_left = (
                min(job.deadline, kill_at or job.deadline) - self._clock.now()
            ).total_seconds()
            if seconds_left <= 0:
                return _killed(job, began, kill_at)
            if outcome := attempt.wait(min(seconds_left, check_at - time.monotonic())):
                attempt.reusable &= kill_at is None
                return outcome
            if time.monotonic() >= check_at:
                if stop := check():
                    if kill_at is None:
                        attempt.child.line.sendall(b"stop")
                    kill_at = min(stop.kill_at, kill_at or stop.kill_at)
                check_at = time.monotonic() + self._check_seconds
        return Outcome("try_again", error="the worker was shut down")

    def _acquire(self) -> "_Child":
        while True:
            with self._lock:
                child = self._idle.pop() if self._idle else None
            if child is None:
                return _Child(self._server)
            if child.is_quiet():
                return child
            self._retire(child)

    def _release(self, child: "_Child") -> None:
        with self._lock:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append(child)
                return
        self._retire(child)

    def _retire(self, child: "_Child") -> None:
        self._server.end(child.pid)
        child.close()


def _killed(job: Job, began: datetime, kill_at: datetime | None) -> Outcome:
    if kill_at is not None and kill_at < job.deadline:
        return Outcome("failed", error="killed on request")
    allowed = timedelta(seconds=round((job.deadline - began).total_seconds()))
    return Outcome("timed_out", error=f"timed out after {format_duration(allowed)}")


def _death(exit_code: int | None) -> str:
    if exit_code is None:
        return "the handler's process ended without an outcome"
    if exit_code > 0:
        return f"the handler's process exited with code {exit_code}"
    return (
        f"the handler's process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    )


class _Child:
    def __init__(self, server: ForkServer) -> None:
        self.line, theirs = socket.socketpair()
        self.line.settimeout(10)
        self.output, their_output = os.pipe()
        os.set_blocking(self.output, False)
        self.events = select.poll()
        self.events.register(self.line, select.POLLIN)
        self.events.register(self.output, select.POLLIN)
        try:
            self.pid = server.fork(theirs.fileno(), their_output)
        except OSError:
            self.close()
            raise
        finally:
            theirs.close()
            os.close(their_output)

    def is_quiet(self) -> bool:
        """An idle child says nothing, unless it has died."""
        return not self.events.poll(0)

    def close(self) -> None:
        self.line.close()
        os.close(self.output)


class _Attempt:
    """What a child has reported and printed so far. All of it outlasts the child's death."""

    def __init__(self, child: _Child) -> None:
        self.child = child
        self.reusable = False
        self._unread = b""
        self._output = b""
        self._has_output = True
        self._secrets: set[str] = set()
        self._usage = Usage()

    def wait(self, seconds: float) -> Outcome | None:
        ready = dict(self.child.events.poll(max(0, seconds) * 1000))
        if self.child.output in ready:
            self.read_output()
        if self.child.line.fileno() not in ready:
            return None
        received = self.child.line.recv(_CHUNK)
        *reports, self._unread = (self._unread + received).split(b"\n")
        if not received or len(self._unread) > _LONGEST_REPORT:
            raise ConnectionError("the handler's process hung up")
        return next(filter(None, (self._take(json.loads(report)) for report in reports)), None)

    def read_output(self) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(self.child.output, _CHUNK)
            # More than is kept, so that a secret is never cut in two before it is hidden.
            self._output = (self._output + chunk)[-4 * MAX_LOG_BYTES :]
            if not chunk and self._has_output:
                self._has_output = False
                self.child.events.unregister(self.child.output)

    def completed(self, outcome: Outcome) -> Outcome:
        printed = hide(self._output.decode(errors="replace"), self._secrets)
        return replace(
            outcome,
            result=hide(outcome.result, self._secrets),
            error=hide(outcome.error, self._secrets),
            usage=self._usage,
            log=printed.encode()[-MAX_LOG_BYTES:].decode(errors="ignore"),
        )

    def _take(self, report: dict[str, Any]) -> Outcome | None:
        if "secret" in report:
            self._secrets.add(report["secret"])
        elif "usage" in report:
            self._usage += Usage(*report["usage"])
        else:
            after = report["after"] and timedelta(seconds=report["after"])
            self.reusable = report["reusable"] and self._has_output
            return Outcome(
                report["kind"],
                report["result"],
                report["error"],
                after or None,
                report["checkpoint"],
            )
        return None
