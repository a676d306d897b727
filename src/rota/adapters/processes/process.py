"""The worker's end of one handler's process: send it jobs, hear what it says, and end it."""

import json
import math
import os
import pickle
import select
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from rota.adapters.processes.child import (
    OUTCOME,
    PIPE_BYTES,
    ChildDescriptors,
    OutputFilter,
    read_ready,
)
from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.tree import kill_tree
from rota.core.entities.run import Job, Outcome, Usage
from rota.core.limits import MAX_MEMORY_BYTES, MAX_RESULT_BYTES, MOST_ESCAPED
from rota.core.payloads import size_of
from rota.core.plan.traces import Span
from rota.core.secrets import hide
from rota.core.values import replace
from rota.ports.runner import Spans

_LONGEST_REPORT = (MOST_ESCAPED + 1) * (MAX_RESULT_BYTES + 2 * MAX_MEMORY_BYTES)
# A rest after each read of output, so that a handler that floods it spends its own time only.
_REST_MILLISECONDS = 2
_SEND_SECONDS = 10
# What a new process spends on copying the memory that it shares, which no later job will.
_FIRST_JOBS_EXTRA_SECONDS = 0.003


class HandlerProcess:
    """Runs one job at a time. What it said during the job outlasts its death."""

    def __init__(self, server: ForkServer, spans: Spans | None, modules: frozenset[str]) -> None:
        self.server = server
        self.modules = modules
        self._setting_up = _FIRST_JOBS_EXTRA_SECONDS
        self._spans = spans
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, connection = socket.socketpair()
            ours.enter_context(self._socket).settimeout(_SEND_SECONDS)
            theirs.enter_context(connection)
            self._output, output = _pipe(ours, theirs)
            lifeline, self._lifeline = _pipe(theirs, ours)
            self._tickets, self._ticketing = _pipe(ours, ours)
            for each in (self._output, self._tickets):
                os.set_blocking(each, False)
            ends = connection.fileno(), output, lifeline, self._tickets, self._output
            self._pid = server.fork(ChildDescriptors(*ends), modules)
            self._descriptors = ours.pop_all()
        self._anything = _poll(self._socket.fileno(), self._lifeline, self._output)
        self._news = _poll(self._socket.fileno(), self._lifeline)
        # Kept from job to job, as the handler's module may keep them.
        self._secrets: set[str] = set()
        self._reports: deque[bytes] = deque()
        self._unread, self._was_asked_to_stop = b"", False
        self.next_job(lambda _: None)

    def is_quiet(self) -> bool:
        """An idle process says nothing, unless it has died."""
        return not self._anything.poll(0)

    def begin(self, jobs: Sequence[Job]) -> None:
        self._reports.clear()
        self._unread = b""
        if len(jobs) > 1:
            os.write(self._ticketing, bytes(len(jobs) - 1))
        # Each by itself, so that no two share a value that a handler could change.
        self._send([pickle.dumps(job) for job in jobs])

    def next_job(self, printed: Callable[[str], None]) -> None:
        self.outcome: Outcome | None = None
        self.is_lost = self.goes_on = self._offered_more = False
        self.seconds = math.inf
        self._printed, self._pass_on, self._usage = OutputFilter(), printed, Usage()

    def take_tickets(self) -> int:
        return len(read_ready(self._tickets))

    def ask_to_stop(self) -> None:
        if not self._was_asked_to_stop:
            self._send(None)
        self._was_asked_to_stop = True

    @property
    def is_reusable(self) -> bool:
        return self._offered_more and not (self.is_lost or self._was_asked_to_stop)

    def listen(self, seconds: float, *, is_last: bool) -> None:
        """Wait for a word from the process, and bring `outcome` and `is_lost` up to date.

        Unless the job is its last, what it prints may be the next one's, and is left where it is.
        """
        if self._reports:
            self._read_reports()
            return
        ready = dict((self._anything if is_last else self._news).poll(max(0, seconds) * 1000))
        if has_printed := self._output in ready:
            self._read_output()
            ready = dict(self._news.poll(_REST_MILLISECONDS))
        if ready:
            self._read_reports()
            self.is_lost |= self._lifeline in ready
        # After the reports, since a secret is reported before it can be printed.
        if has_printed:
            self._pass_on(self._printed.take(self._secrets))

    def end(self) -> int | None:
        """Kill the process and all that it started; return its exit code, if that is known."""
        # Its fork server may be gone. But if it has died too, its pid may be another's by now.
        if self._lifeline not in dict(self._news.poll(0)):
            kill_tree(self._pid)
        exit_code = self.server.end(self._pid)
        self._read_reports()
        self._read_output()
        self._descriptors.close()
        return exit_code

    def completed(self, outcome: Outcome) -> Outcome:
        """An outcome with the job's usage and log, and with no secret."""
        result, error = hide(outcome.result, self._secrets), hide(outcome.error, self._secrets)
        if self._secrets and size_of(result) > MAX_RESULT_BYTES:
            error = "the handler's result cannot be stored: it is too large with its secrets hidden"
            outcome, result = Outcome("failed"), None
        self._pass_on(self._printed.take(self._secrets, is_last=True))
        log = self._printed.tail
        return replace(outcome, result=result, error=error, usage=self._usage, log=log)

    def _send(self, jobs: list[bytes] | None) -> None:
        try:
            self._socket.sendall(pickle.dumps(jobs))
        except OSError:
            # So the next `listen` finds it lost.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _read_reports(self) -> None:
        try:
            # Bounded, so that endless reports cannot keep the worker from the deadline.
            for _ in range(_LONGEST_REPORT // PIPE_BYTES):
                while self._reports and not self.outcome:
                    self._take(json.loads(self._reports.popleft()))
                if self.outcome:
                    break
                # Unlike `recv`, this does not wait for the socket's timeout.
                received = os.read(self._socket.fileno(), PIPE_BYTES)
                *reports, self._unread = (self._unread + received).split(b"\n")
                if not received or len(self._unread) > _LONGEST_REPORT:
                    raise ConnectionResetError
                self._reports += reports
        except BlockingIOError:
            pass
        except (OSError, ValueError, LookupError, TypeError):
            self.is_lost = True
        if self.outcome:
            self._read_output()

    def _take(self, report: dict[str, Any]) -> None:
        if "secret" in report:
            self._secrets.add(report["secret"])
        elif "usage" in report:
            self._usage += Usage(*report["usage"])
        elif self._spans and "span" in report:
            self._spans.add(Span(*hide(json.loads(report["span"]), self._secrets)))
        else:
            self.outcome = OUTCOME.validate_python(report["outcome"])
            self._offered_more = report["reusable"]
            if self._offered_more:
                self.seconds = max(report["seconds"] - self._setting_up, report["seconds"] / 4)
            self._setting_up = 0
            if report["printed"] is not None:
                self.goes_on = True
                self._printed.add(report["printed"].encode("latin-1"))

    def _read_output(self) -> None:
        if self.goes_on:
            return
        with suppress(BlockingIOError):
            if chunk := os.read(self._output, PIPE_BYTES):
                self._printed.add(chunk)
            else:
                self._anything = self._news


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _poll(*descriptors: int) -> "select.poll":
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return poll
