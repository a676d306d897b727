"""Inside a handler's process: take a job, run it, and report, until the worker hangs up.

Jobs come pickled. Reports go back as lines of JSON, since a handler may have left the process in
any state.
"""

import json
import logging
import os
import pickle
import resource
import select
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

from rota.core.job import Job
from rota.core.run import Outcome, Usage

_MEGABYTE = 1024 * 1024
# A process that has been this large is not kept for another run.
_LARGEST_KEPT = 300 * _MEGABYTE


class Line:
    """The handler's end of the line to its worker."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def stop_requested(self) -> bool:
        # During a job, a request to stop is all that the worker ever sends.
        return bool(select.select([self._connection], [], [], 0)[0])

    def report_secret(self, secret: str) -> None:
        self.send(secret=secret)

    def report_usage(self, usage: Usage) -> None:
        self.send(usage=astuple(usage))

    def send(self, **report: object) -> None:
        with self._lock:
            self._connection.sendall(json.dumps(report).encode() + b"\n")


Perform = Callable[[Job, Line], Outcome]


def serve_jobs(line: int, output: int, perform: Perform, memory_mb: int) -> None:
    os.set_inheritable(line, False)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    # Not every system enforces this one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * _MEGABYTE,) * 2)
    logging.basicConfig(format="%(levelname)s %(message)s", stream=sys.stderr, force=True)
    logging.getLogger("rota.run").setLevel(logging.INFO)
    connection = socket.socket(fileno=line)
    jobs, worker, fresh = connection.makefile("rb"), Line(connection), _surroundings()
    while True:
        outcome = perform(pickle.load(jobs), worker)
        with suppress(Exception):
            sys.stdout.flush()
        worker.send(
            kind=outcome.kind,
            result=outcome.result,
            error=outcome.error,
            after=outcome.after and outcome.after.total_seconds(),
            checkpoint=outcome.checkpoint,
            reusable=outcome.kind != "failed" and _surroundings() == fresh,
        )


def _surroundings() -> object:
    """What a handler might leave changed for the next one."""
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        is_large = peak * (1 if sys.platform == "darwin" else 1024) > _LARGEST_KEPT
        streams = sys.stdout, sys.stderr, sys.stdout.closed, sys.stderr.closed
        folder = os.stat(".").st_ino  # noqa: PTH116 (a Path costs more than the call)
        return threading.active_count(), is_large, streams, folder, dict(os.environb)
    return "has children"
