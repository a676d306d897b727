"""Running a job: find it a process, or a turn in one, watch it, and kill it if need be."""

import math
import resource
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta

from rota.adapters.processes.forkserver import ForkServer, ending
from rota.adapters.processes.process import HandlerProcess
from rota.core.entities.run import Job, Outcome
from rota.core.values import replace
from rota.ports.runner import Given, Spans, Started, Supervisor
from rota.ports.runtime import Clock
from rota.timing import format_duration

_MOST_IDLE = 16
# A server gives back the memory of a burst's extra processes once they have been idle this long.
_IDLE_SECONDS = 1

# A slow start is not the handler's doing. This much of it comes out of the lease's grace.
_START_ALLOWANCE = timedelta(seconds=10)
# Five for each of the most runs at once, and to spare. Many systems start a process with 256.
_OPEN_FILES = 8192
# A process that goes straight from job to job takes half the time. So quick jobs queue in one, for
# as long as this.
_QUEUE_SECONDS = 0.01
_REMEMBERED = 9
_CHECKING_SECONDS = 0.02
_LEASE_LOST = Outcome("try_again", error="killed, as its lease could not be renewed in the store")
_SHUT_DOWN = Outcome("try_again", error="the worker was shut down")


class ProcessRunner:
    """Gives each job an idle process, or a new one, and keeps those that are fit for another."""

    def __init__(
        self,
        server: ForkServer,
        clock: Clock,
        check_seconds: float,
        spans: Spans | None,
        large_modules: Callable[[Job], Iterable[str]],
    ) -> None:
        self.clock = clock
        self.check_seconds = check_seconds
        self.is_abandoned = False
        self._server = server
        self._spans = spans
        self._large_modules = large_modules
        self._shared = frozenset[str]()
        # By handler, how long its latest jobs have kept their processes.
        self._seconds: dict[str, tuple[float, ...]] = {}
        # Longest idle first, each with the time on the monotonic clock since when.
        self._idle: list[tuple[HandlerProcess, float]] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        _allow_open_files()

    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        if self.is_abandoned:
            return _SHUT_DOWN
        asked_at, needed = self.clock.now(), set(self._large_modules(job))
        with self._lock:
            self._shared |= needed
        try:
            # One that was forked without these would import a copy of its own.
            while (process := self._pop()) and not (
                process.is_quiet() and needed <= process.modules
            ):
                process.end()
            process = process or HandlerProcess(self._server, self._spans, self._shared)
        except OSError as error:
            return Outcome("try_again", error=f"no process could be started for the run: {error}")
        deadline = job.deadline + min(self.clock.now() - asked_at, _START_ALLOWANCE)
        series = _Series(self, process, [(replace(job, deadline=deadline), supervisor)])
        return series.invocations[0].wait()

    def start(self, given: Sequence[Given]) -> dict[Supervisor, Started]:
        started: dict[Supervisor, Started] = {}
        for group in self._in_series(given):
            with self._lock:
                # One that has died is left to `run`, since ending it may wait.
                if self.is_abandoned or not (self._idle and self._idle[-1][0].is_quiet()):
                    break
                process, _ = self._idle.pop()
            invocations = _Series(self, process, group).invocations
            started |= zip((supervisor for _, supervisor in group), invocations, strict=True)
        return started

    def note(self, job: Job, seconds: float) -> None:
        self._seconds[job.handler] = (seconds, *self._seconds.get(job.handler, ()))[:_REMEMBERED]

    def warm(self, count: int) -> None:
        """Have processes ready, so that the first runs start on time too."""
        for _ in range(count):
            self._fork_idle()
        threading.Thread(target=self._trim, args=[count], daemon=True).start()

    def ready(self, count: int) -> bool:
        return len(self._idle) < count and self._fork_idle()

    def switch_to(self, server: ForkServer) -> None:
        """Give all further jobs to another's processes. Those under way end where they are."""
        with self._lock:
            old, idle, self._server, self._idle = self._server, self._idle, server, []
        old.retire()
        self._fork_idle()
        for process, _ in idle:
            process.end()

    @property
    def can_keep_more(self) -> bool:
        return len(self._idle) < _MOST_IDLE

    def keep(self, process: HandlerProcess) -> None:
        with self._lock:
            if self.can_keep_more and process.server is self._server:
                self._idle.append((process, time.monotonic()))
                return
        process.end()

    def abandon(self) -> None:
        """Kill the attempts under way, and any that follow. Their runs will be tried again."""
        self.is_abandoned = True

    def close(self) -> None:
        self._closed.set()
        self._server.close()
        while process := self._pop():
            process.end()

    def _in_series(self, given: Sequence[Given]) -> list[list[Given]]:
        groups: list[list[Given]] = []
        ahead = math.inf
        for each in given:
            # If the worker dies, a job that is queued has used up an attempt for nothing.
            if ahead > _QUEUE_SECONDS or each[0].last_attempt:
                groups.append([])
                ahead = 0
            groups[-1].append(each)
            latest = sorted(self._seconds.get(each[0].handler, [math.inf]))
            ahead += latest[len(latest) // 2]
        return groups

    def _fork_idle(self) -> bool:
        try:
            self.keep(HandlerProcess(self._server, self._spans, self._shared))
        except OSError:
            # The runs will say why.
            return False
        return True

    def _pop(self) -> HandlerProcess | None:
        with self._lock:
            return self._idle.pop()[0] if self._idle else None

    def _trim(self, kept: int) -> None:
        while not self._closed.wait(_IDLE_SECONDS):
            with self._lock:
                long_ago = time.monotonic() - _IDLE_SECONDS
                spare = [each for each, since in self._idle[:-kept] if since < long_ago]
                del self._idle[: len(spare)]
            for process in spare:
                process.end()


class _Series:
    """Jobs that one process takes in turn, with no word from the worker between them.

    Each but the first needs a ticket from a pipe. Whoever reads a ticket has it, so the worker can
    take back the jobs that have not begun, and none is run twice.
    """

    def __init__(self, runner: ProcessRunner, process: HandlerProcess, given: Sequence[Given]):
        self.invocations = [_Invocation(runner, self, *each) for each in enumerate(given)]
        # So many have begun, or still may.
        self.length = len(given)
        self._ticketed = process if len(given) > 1 else None
        self._lock = threading.Lock()
        process.begin([job for job, _ in given])
        self.invocations[0].take_over(process)

    def cut_short(self) -> None:
        with self._lock:
            if process := self._ticketed:
                self.length -= process.take_tickets()
                self._ticketed = None


class _Invocation:
    """A job, from when a process is given it until that has done with it."""

    def __init__(self, runner: ProcessRunner, series: _Series, place: int, given: Given) -> None:
        self._runner = runner
        self._series, self.place = series, place
        self._job, self._supervisor = given
        self._allowed = self._job.deadline - runner.clock.now()
        # Once its turn has come.
        self._process: HandlerProcess | None = None
        self._outcome: Outcome | None = None
        self._lock = threading.Lock()
        self.has_ended_cleanly = False

    def take_over(self, process: HandlerProcess) -> None:
        process.next_job(self._supervisor.printed)
        self._process = process

    def listen(self, seconds: float) -> bool:
        if self._outcome:
            return True
        if (process := self._process) is None:
            return self.place >= self._series.length
        self._listen(process, seconds)
        if process.goes_on or (process.is_reusable and self._runner.can_keep_more):
            self.has_ended_cleanly = True
            self.wait()
        return bool(self._outcome or process.outcome or process.is_lost)

    def wait(self) -> Outcome:
        with self._lock:
            if self._outcome is None:
                self._outcome = self._conclude()
                # Or the two would keep each other, and all their results, until a collection.
                del self._series
            return self._outcome

    def _listen(self, process: HandlerProcess, seconds: float) -> None:
        if not (process.outcome or process.is_lost):
            process.listen(seconds, is_last=self.place == self._series.length - 1)

    def _conclude(self) -> Outcome:
        series = self._series
        if not (self._process and self._process.goes_on):
            series.cut_short()
        if self.place >= series.length:
            return self._runner.run(self._job, self._supervisor)
        if self._process is None:
            series.invocations[self.place - 1].wait()
        if (process := self._process) is None:
            return _death(None)
        try:
            verdict = self._watch(process)
        except BaseException:
            process.end()
            raise
        self._runner.note(self._job, process.seconds)
        if not (process.outcome and (process.goes_on or process.is_reusable)):
            exit_code = process.end()
            return process.completed(process.outcome or verdict or _death(exit_code))
        outcome = process.completed(process.outcome)
        if process.goes_on:
            series.invocations[self.place + 1].take_over(process)
        else:
            self._runner.keep(process)
        return outcome

    def _watch(self, process: HandlerProcess) -> Outcome | None:
        """Wait until the process reports or dies; or say why it is to be killed."""
        runner, supervisor, deadline = self._runner, self._supervisor, self._job.deadline
        check_at, checking = time.monotonic() + runner.check_seconds, None
        # It may have ended long ago, and a kill would lose the outcomes of the jobs behind it.
        self._listen(process, 0)
        while not (process.outcome or process.is_lost):
            if runner.is_abandoned:
                return _SHUT_DOWN
            is_checking = checking is not None and checking.is_alive()
            if stop_by := supervisor.stop_by:
                process.ask_to_stop()
            kill_at = min(deadline, supervisor.lease_until, stop_by or deadline)
            seconds_left = (kill_at - runner.clock.now()).total_seconds()
            if seconds_left <= 0:
                if kill_at == stop_by:
                    return Outcome("failed", error="killed on request")
                return _late(self._allowed) if kill_at == deadline else _LEASE_LOST
            if is_checking or time.monotonic() < check_at:
                seconds = _CHECKING_SECONDS if is_checking else check_at - time.monotonic()
                self._listen(process, min(seconds_left, seconds))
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
    return Outcome("try_again", error=f"the handler's process {ending(exit_code)}")


def _allow_open_files() -> None:
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
