"""Inside a handler's process: take a job, run it, report, and leave nothing for the next run.

Jobs come pickled. Reports go back as lines of JSON, since a handler may have left the process in
any state.
"""

import codecs
import gc
import json
import logging
import os
import pickle
import posix
import resource
import select
import signal
import socket
import stat
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import astuple
from typing import NamedTuple, Self

from pydantic import TypeAdapter

from rota.adapters.processes.tree import die_with, has_descendants, keep_hold, lead_group
from rota.core.entities.run import Job, Outcome, Usage
from rota.core.limits import KB, MAX_LOG_BYTES, MOST_ESCAPED
from rota.core.secrets import hide
from rota.core.values import STORED

OUTCOME = TypeAdapter(Outcome)
# What a pipe holds.
PIPE_BYTES = 64 * KB
_LONGEST_LINE = 64 * KB

_MEGABYTE = 1024 * 1024
_MOST_GROWTH = 300 * _MEGABYTE
# Clients keep connections for the next run, as Rota's own do for AWS, and loggers keep files.
_MOST_KEPT_OPEN = 8
# Where descriptors cannot be listed, these are tried. A new one takes the lowest free number.
_LOW_DESCRIPTORS = range(256)
_SIGNALS = (signal.SIGALRM, signal.SIGCHLD, signal.SIGPIPE)
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class ChildDescriptors(NamedTuple):
    """A child's ends of its connections to the worker, as file descriptors."""

    socket: int
    output: int
    lifeline: int
    # The worker has these reading ends too.
    tickets: int
    printed: int


class WorkerConnection:
    """The handler's end of the socket to its worker."""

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

    def report_span(self, span: str) -> None:
        self.send(span=span)

    def send(self, **report: object) -> None:
        with self._lock:
            self._connection.sendall(json.dumps(report).encode() + b"\n")


Perform = Callable[[Job, WorkerConnection], Outcome]


class Allowance(NamedTuple):
    """What a handler's process may hold."""

    memory_mb: int
    # Rota keeps these open from run to run.
    store_files: tuple[str, ...] = ()

    def plus(self, size: int) -> "Allowance":
        return self._replace(memory_mb=self.memory_mb + max(0, size) // _MEGABYTE)


def serve_jobs(descriptors: ChildDescriptors, perform: Perform, allowance: Allowance) -> None:
    _move_in(descriptors)
    # The worker may have died before the lifeline was tied, with a job already sent.
    if _is_readable(descriptors.lifeline):
        return
    connection = socket.socket(fileno=descriptors.socket)
    connection.setblocking(True)
    jobs, worker = connection.makefile("rb"), WorkerConnection(connection)
    pid, baseline = os.getpid(), Baseline(allowance)
    # A request to stop is a None in place of jobs, and this process's last word from the worker.
    while jobs.peek(1) and (series := pickle.load(jobs)):
        for job in series:
            began, outcome = _Stopwatch.now(), perform(pickle.loads(job), worker)
            if os.getpid() != pid:
                # The handler forked, and the copy returned too. Only the original speaks for a run.
                return
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            is_reusable = outcome.kind != "failed" and baseline.renew()
            said = as_report(outcome)
            # Last, as the next job counts as begun from here on.
            goes_on = is_reusable and bool(read_ready(descriptors.tickets, 1))
            worker.send(
                outcome=said,
                seconds=began.seconds_since(),
                reusable=is_reusable,
                # Left in the pipe, it could not be told from what the next job prints.
                printed=_emptied(descriptors.printed).decode("latin-1") if goes_on else None,
            )
            if not goes_on:
                break


def as_report(outcome: Outcome) -> object:
    return OUTCOME.dump_python(outcome, mode="json", exclude_defaults=True, context=STORED)


class _Stopwatch(NamedTuple):
    wall: float
    processor: float
    waits: int

    @classmethod
    def now(cls) -> Self:
        try:
            waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        except OSError:
            # A sandbox may not tell, and then every job counts as having waited.
            waits = time.monotonic_ns()
        return cls(time.monotonic(), time.process_time(), waits)

    def seconds_since(self) -> float:
        """A job that waited for nothing was held up only by other processes, if at all."""
        now = self.now()
        return now.wall - self.wall if now.waits > self.waits else now.processor - self.processor


def read_ready(descriptor: int, most: int = PIPE_BYTES) -> bytes:
    """What a pipe that does not block holds now."""
    try:
        return os.read(descriptor, most)
    except BlockingIOError:
        return b""


def _emptied(pipe: int) -> bytes:
    """On a system with large pages, a pipe holds more than one read takes."""
    return b"".join(iter(lambda: read_ready(pipe), b""))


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


class Baseline:
    """A process as it was before its first run. Making one puts it under its limit of memory."""

    def __init__(self, allowance: Allowance) -> None:
        self._store_files = allowance.store_files
        self._most_memory = allowance.memory_mb * _MEGABYTE
        self._most_growth = min(_MOST_GROWTH, self._most_memory // 4)
        self._memory = memory()
        self._descriptors = _descriptors().keys()
        self._limit_memory(growth=0)

    def renew(self) -> bool:
        """Make the process ready for another run, or say that it is not fit for one."""
        growth = max(0, memory() - self._memory)
        if (
            growth > self._most_growth
            or _surroundings() != self._surroundings
            or self._has_leaked_descriptors()
            or has_descendants()
        ):
            return False
        if growth != self._growth:
            self._limit_memory(growth)
        return True

    def _limit_memory(self, growth: int) -> None:
        """What earlier runs have kept does not count against the next."""
        limits = (self._most_memory + growth, self._most_memory + self._most_growth)
        # Not every system enforces this one.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, limits)
        self._growth = growth
        self._surroundings = _surroundings()

    def _has_leaked_descriptors(self) -> bool:
        # Even one may hold a lock or a port that another action needs.
        opened = [
            (number, status)
            for number, status in _descriptors(but=self._descriptors).items()
            if not self._is_store_file(status)
        ]
        return len(opened) > _MOST_KEPT_OPEN or not all(
            _is_connection(*each) or _is_unlocked_file(*each) for each in opened
        )

    def _is_store_file(self, status: os.stat_result) -> bool:
        for path in self._store_files:
            with suppress(OSError):
                if os.path.samestat(status, os.stat(path)):  # noqa: PTH116 (once a run)
                    return True
        return False


def _surroundings() -> object:
    """What a handler might leave changed for the next one; None if it cannot even be read."""
    os.umask(umask := os.umask(0o077))
    try:
        return (
            [os.stat(each).st_ino for each in (".", 0, 1, 2)],  # noqa: PTH116 (takes descriptors)
            [(each, each.closed) for each in (sys.stdin, sys.stdout, sys.stderr)],
            [signal.getsignal(each) for each in _SIGNALS],
            (signal.getitimer(signal.ITIMER_REAL), signal.pthread_sigmask(signal.SIG_BLOCK, ())),
            (logging.root.handlers[:], logging.root.level, logging.root.manager.disable),
            (threading.active_count(), socket.getdefaulttimeout(), umask),
            (sys.getrecursionlimit(), gc.isenabled(), _limits()),
            # What `os.environ` stands on, which is twenty times as quick to copy.
            dict(posix.environ),
        )
    except (OSError, AttributeError, ValueError):
        return None


def _limits() -> list[tuple[int, int]]:
    with suppress(ValueError, OSError):
        return [resource.getrlimit(each) for each in _LIMITS]
    return []


def _descriptors(but: Collection[int] = ()) -> dict[int, os.stat_result]:
    try:
        numbers = [int(name) for name in os.listdir("/proc/self/fd")]  # noqa: PTH208 (names only)
    except OSError:
        numbers = list(_LOW_DESCRIPTORS)
    found = {}
    for number in set(numbers).difference(but):
        with suppress(OSError):
            found[number] = os.fstat(number)
    return found


def _is_unlocked_file(descriptor: int, status: os.stat_result) -> bool:
    """A deleted one would keep its room on the disk. Only Linux tells of locks."""
    if stat.S_ISREG(status.st_mode) and status.st_nlink:
        with suppress(OSError):
            return b"\nlock:" not in _read(f"/proc/self/fdinfo/{descriptor}")
    return False


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)


def _is_connection(descriptor: int, status: os.stat_result) -> bool:
    if not stat.S_ISSOCK(status.st_mode):
        return False
    borrowed = socket.socket(fileno=descriptor)
    try:
        is_stream = borrowed.type == socket.SOCK_STREAM
        return is_stream and not borrowed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    except OSError:
        return False
    finally:
        borrowed.detach()


def memory() -> int:
    """What counts against the limit, even if never touched; without /proc, the peak in use."""
    with suppress(OSError):
        return int(_read("/proc/self/statm").split()[5]) * resource.getpagesize()
    with suppress(OSError):
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return 0


class OutputFilter:
    """What a process prints, as text with its secrets struck out."""

    def __init__(self) -> None:
        self.tail = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def add(self, printed: bytes) -> None:
        self._held += self._decoder.decode(printed)

    def take(self, secrets: Collection[str], *, is_last: bool = False) -> str:
        """All that is new, but for an end that could be the start of a secret."""
        text: str = hide(self._held + self._decoder.decode(b"", is_last), secrets)
        end = len(text)
        if secrets and not is_last:
            lines = 1 + max(secret.strip().count("\n") for secret in secrets)
            whole_lines, *rest = text.rsplit("\n", lines)
            end = len(whole_lines) + 1 if len(rest) == lines else 0
            longest = max(len(each.encode(errors="surrogatepass")) for each in secrets)
            end = max(end, len(text) - _LONGEST_LINE - MOST_ESCAPED * longest)
        text, self._held = text[:end], text[end:]
        tail = (self.tail + text)[-MAX_LOG_BYTES:]
        self.tail = tail.encode()[-MAX_LOG_BYTES:].decode(errors="ignore")
        return text
