"""Inside a handler's process: take a job, run it, and report, until the worker hangs up.

Jobs come pickled. Reports go back as lines of JSON, since a handler may have left the process in
any state.
"""

import json
import logging
import os
import pickle
import select
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from typing import NamedTuple

from rota.adapters.processes.leaks import Allowance, Baseline
from rota.adapters.processes.tree import die_with, keep_hold, lead_group
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Usage
from rota.core.values import STORED


class ChildDescriptors(NamedTuple):
    """A child's ends of its connections to the worker, as file descriptors."""

    line: int
    output: int
    lifeline: int


class WorkerConnection:
    """The handler's end of the line to its worker."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def stop_requested(self) -> bool:
        # During a job, a request to stop is all that the worker ever sends.
        return _is_readable(self._connection.fileno())

    def report_secret(self, secret: str) -> None:
        self.send(secret=secret)

    def report_usage(self, usage: Usage) -> None:
        self.send(usage=astuple(usage))

    def send(self, **report: object) -> None:
        with self._lock:
            self._connection.sendall(json.dumps(report).encode() + b"\n")


Perform = Callable[[Job, WorkerConnection], Outcome]


def serve_jobs(descriptors: ChildDescriptors, perform: Perform, allowance: Allowance) -> None:
    _move_in(descriptors)
    # The worker may have died before the lifeline was tied, with a job already sent.
    if _is_readable(descriptors.lifeline):
        return
    connection = socket.socket(fileno=descriptors.line)
    connection.setblocking(True)
    jobs, worker = connection.makefile("rb"), WorkerConnection(connection)
    pid, baseline = os.getpid(), Baseline(allowance)
    # A request to stop is a None in place of a job, and this process's last word from the worker.
    while jobs.peek(1) and (job := pickle.load(jobs)):
        outcome = perform(job, worker)
        if os.getpid() != pid:
            # The handler forked, and the copy returned too. Only the original speaks for the run.
            return
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        worker.send(
            kind=outcome.kind,
            result=outcome.result,
            error=outcome.error,
            after=None if outcome.after is None else outcome.after.total_seconds(),
            waits=[wait.model_dump(mode="json", context=STORED) for wait in outcome.waits],
            memory=outcome.memory,
            progressed=outcome.progressed,
            reusable=outcome.kind != "failed" and baseline.renew(),
        )


class _Indenting(logging.Formatter):
    """So that no line of a message can pass for an entry of its own."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(super().format(record).splitlines())


def _move_in(descriptors: ChildDescriptors) -> None:
    lead_group()
    keep_hold()
    die_with(descriptors.lifeline)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    # A fork that kept the lifeline would hide this process's death from the worker.
    os.register_at_fork(after_in_child=os.fdopen(descriptors.lifeline, "rb", buffering=0).close)
    os.dup2(descriptors.output, 1)
    os.dup2(descriptors.output, 2)
    os.close(descriptors.output)
    logging.basicConfig(stream=sys.stderr, force=True)
    logging.root.handlers[0].setFormatter(_Indenting("%(levelname)s %(message)s"))
    logging.getLogger("rota.run").setLevel(logging.INFO)


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])
