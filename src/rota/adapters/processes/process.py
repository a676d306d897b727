"""The worker's hold on one handler's process, and all that it has reported and printed."""

import json
import os
import pickle
import select
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any

from rota.adapters.processes.child import ChildDescriptors
from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.output import Output
from rota.adapters.processes.tree import kill_tree
from rota.core.copying import replace
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Usage, Wait
from rota.core.limits import KB, MAX_MEMORY_BYTES, MAX_RESULT_BYTES
from rota.core.payloads import size_of
from rota.core.secrets import hide

# What a pipe holds.
_CHUNK = 64 * KB
# The most that text grows when it is escaped for JSON or a URL.
_ESCAPED = 6
_LONGEST_REPORT = (_ESCAPED + 1) * (MAX_RESULT_BYTES + 2 * MAX_MEMORY_BYTES)
# A rest after each read of output, so that a handler that floods it spends its own time only.
_REST_MILLISECONDS = 2
_SEND_SECONDS = 10


class HandlerProcess:
    """Runs one job at a time. What it said during the job outlasts its death."""

    _was_asked_to_stop: bool
    _pass_on: Callable[[str], None]

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        with ExitStack() as ours, ExitStack() as theirs:
            self._line, line = socket.socketpair()
            ours.enter_context(self._line).settimeout(_SEND_SECONDS)
            theirs.enter_context(line)
            self._output, output = _pipe(ours, theirs)
            lifeline, self._lifeline = _pipe(theirs, ours)
            self._pid = server.fork(ChildDescriptors(line.fileno(), output, lifeline))
            self._descriptors = ours.pop_all()
        os.set_blocking(self._output, False)
        self._anything = _poll(self._line.fileno(), self._lifeline, self._output)
        self._news = _poll(self._line.fileno(), self._lifeline)
        # Kept from job to job, as the handler's module may keep them.
        self._secrets: set[str] = set()
        self._forget_job()

    def is_quiet(self) -> bool:
        """An idle process says nothing, unless it has died."""
        return not self._anything.poll(0)

    def begin(self, job: Job, printed: Callable[[str], None]) -> None:
        self._forget_job()
        self._pass_on = printed
        self._send(job)

    def ask_to_stop(self) -> None:
        if not self._was_asked_to_stop:
            self._send(None)
        self._was_asked_to_stop = True

    @property
    def is_reusable(self) -> bool:
        return self._offered_more and not (self.is_lost or self._was_asked_to_stop)

    def listen(self, seconds: float) -> None:
        """Wait for a word from the process, and bring `outcome` and `is_lost` up to date."""
        ready = dict(self._anything.poll(max(0, seconds) * 1000))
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
        exit_code = self._server.end(self._pid)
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

    def _forget_job(self) -> None:
        self.outcome: Outcome | None = None
        self.is_lost = self._offered_more = self._was_asked_to_stop = False
        self._unread, self._printed = b"", Output()
        self._pass_on = lambda _: None
        self._usage = Usage()

    def _send(self, job: Job | None) -> None:
        try:
            self._line.sendall(pickle.dumps(job))
        except OSError:
            self.is_lost = True

    def _read_reports(self) -> None:
        line = _poll(self._line.fileno())
        try:
            # Bounded, so that endless reports cannot keep the worker from the deadline.
            for _ in range(_LONGEST_REPORT // _CHUNK):
                if self.outcome or not line.poll(0):
                    break
                received = self._line.recv(_CHUNK)
                *reports, self._unread = (self._unread + received).split(b"\n")
                if not received or len(self._unread) > _LONGEST_REPORT:
                    raise ConnectionResetError
                for report in reports:
                    self._take(json.loads(report))
        except (OSError, ValueError, LookupError, TypeError):
            self.is_lost = True
        if self.outcome:
            self._read_output()

    def _take(self, report: dict[str, Any]) -> None:
        if "secret" in report:
            self._secrets.add(report["secret"])
        elif "usage" in report:
            self._usage += Usage(*report["usage"])
        else:
            after = None if report["after"] is None else timedelta(seconds=report["after"])
            self._offered_more = report["reusable"]
            waits = tuple(map(Wait.model_validate, report["waits"]))
            plain = {name: report[name] for name in ("result", "error", "memory", "progressed")}
            self.outcome = Outcome(report["kind"], after=after, waits=waits, **plain)

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            if chunk := os.read(self._output, _CHUNK):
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
