"""Running due actions with no queue: `rota tick`, `rota serve` and `sam local invoke`.

The due index stands in for the queue. One thread makes the claims, and a pool carries them out.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from heapq import merge

from rota.core.errors import RotaError, Unreadable
from rota.ports.clock import Clock
from rota.ports.queue import ActionRef, WakeUp
from rota.ports.store import Store
from rota.services import keys
from rota.services.heartbeat import Heartbeat
from rota.services.reports import Report
from rota.services.worker import Claim, Worker

# How soon another process's commit is seen.
_POLL_SECONDS = 0.1
# Quick handlers finish fastest a few at a time. Only runs that outlast this make room for more.
_QUICK_SECONDS = 0.1
_QUICK_AT_ONCE = 6
_MINUTE = timedelta(minutes=1)

log = logging.getLogger("rota")


class Bell:
    """The queue of a process that has a dispatcher: a wake-up only makes it look at the index."""

    def __init__(self) -> None:
        self.rung = threading.Event()

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        self.rung.set()


class Dispatcher:
    def __init__(
        self,
        worker: Worker,
        store: Store,
        heartbeat: Heartbeat,
        clock: Clock,
        bell: Bell,
        concurrency: int,
    ) -> None:
        self._worker = worker
        self._store = store
        self._heartbeat = heartbeat
        self._clock = clock
        self._rung = bell.rung
        self._concurrency = concurrency
        self._stopping = False

    def stop(self) -> None:
        """Start nothing more; `drain` or `serve` returns once the active runs have ended."""
        self._stopping = True

    def drain(self, report: Callable[[Report], None], finish_by: datetime | None = None) -> None:
        """Run all that is due, and all that falls due meanwhile, and wait for it.

        If the store fails, the active runs are still waited for before that is raised.
        """
        began = self._clock.now()
        self._heartbeat.beat(began)
        # A run started in the last moments would only use up an attempt.
        start_by = finish_by and began + (finish_by - began) / 2
        with self._shift(report, finish_by) as shift:
            while not (self._stopping or shift.errors):
                self._rung.clear()
                was_busy = shift.is_busy
                if not self._look(shift, start_by=start_by, last_slot=began):
                    if not was_busy:
                        break
                    self._rung.wait(_POLL_SECONDS)
        if shift.errors:
            raise shift.errors[0]

    def serve(self, report: Callable[[Report], None], each_minute: Callable[[], None]) -> None:
        """Run what falls due until `stop`. Failures of the store are logged and outlasted."""
        beaten_at = None
        with self._shift(report, None) as shift:
            while not self._stopping:
                self._rung.clear()
                shift.errors.clear()
                now = self._clock.now()
                try:
                    if beaten_at is None or abs(now - beaten_at) >= _MINUTE:
                        beaten_at = now
                        shift.passed_over.clear()
                        self._heartbeat.beat(now)
                        each_minute()
                    if not self._look(shift):
                        self._rung.wait(self._seconds_to_next(now))
                except RotaError as error:
                    log.error(error.message)
                    time.sleep(1)

    @contextmanager
    def _shift(
        self, report: Callable[[Report], None], finish_by: datetime | None
    ) -> Iterator["_Shift"]:
        def carry_out(claim: Claim) -> None:
            report(self._worker.carry_out(claim, finish_by))

        with ThreadPoolExecutor(self._concurrency, "rota-run") as pool:
            yield _Shift(pool, self._concurrency, carry_out, report, self._rung.set)

    def _look(
        self, shift: "_Shift", start_by: datetime | None = None, last_slot: datetime | None = None
    ) -> bool:
        """Go through the due index once, and say whether that changed anything."""
        now, changed = self._clock.now(), False
        for due in merge(*(self._store.due(each, None, now) for each in range(self._store.shards))):
            ref = keys.action_ref(due.partition)
            if ref in shift.passed_over:
                continue
            shift.wait_for_room(lambda: self._stopping)
            if self._stopping or (start_by and self._clock.now() > start_by):
                break
            claim = self._claim(shift, ref)
            if claim is None or not claim.committed.changed:
                continue
            changed, start = True, claim.committed.plan.start
            # An action whose runs outlast its interval would otherwise never let a drain end.
            if last_slot and start and start.trigger == "schedule" and start.slot > last_slot:
                shift.passed_over.add(ref)
            if claim.committed.plan.rows:
                shift.report(Report(ref, claim.committed.plan.rows))
            if claim.has_work:
                shift.start(claim)
        return changed

    def _claim(self, shift: "_Shift", ref: ActionRef) -> Claim | None:
        try:
            return self._worker.claim(WakeUp(ref))
        except Unreadable as error:
            log.error("an unreadable item was passed over", extra={"error": error.message})
            shift.passed_over.add(ref)
            shift.report(Report(ref, error=error.message))
            return None

    def _seconds_to_next(self, looked_at: datetime) -> float:
        soon = self._clock.now() + timedelta(seconds=_POLL_SECONDS)
        after = keys.due_after(looked_at)
        shards = (self._store.due(n, after, soon, page_size=1) for n in range(self._store.shards))
        due = next(merge(*shards), None)
        return ((due.wake_at if due else soon) - self._clock.now()).total_seconds()


class _Shift:
    """The runs that a dispatcher has under way."""

    def __init__(
        self,
        pool: ThreadPoolExecutor,
        most: int,
        carry_out: Callable[[Claim], None],
        report: Callable[[Report], None],
        on_end: Callable[[], None],
    ) -> None:
        self.report = report
        self.passed_over: set[ActionRef] = set()
        self.errors: list[Exception] = []
        self._pool = pool
        self._most = most
        self._carry_out = carry_out
        self._on_end = on_end
        self._ended = threading.Condition()
        self._started: dict[int, float] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._started)

    def wait_for_room(self, give_up: Callable[[], bool]) -> None:
        with self._ended:
            while not (self._has_room() or give_up()):
                self._ended.wait(_QUICK_SECONDS / 4)

    def start(self, claim: Claim) -> None:
        with self._ended:
            self._started[id(claim)] = time.monotonic()
        self._pool.submit(self._run, claim)

    def _has_room(self) -> bool:
        recently = time.monotonic() - _QUICK_SECONDS
        quick = sum(started > recently for started in self._started.values())
        return len(self._started) < self._most and quick < _QUICK_AT_ONCE

    def _run(self, claim: Claim) -> None:
        try:
            self._carry_out(claim)
        except Exception as error:
            # The attempt's lease will run out, and the run will be tried again.
            log.error(
                "an outcome was not recorded: %s", error, exc_info=not isinstance(error, RotaError)
            )
            self.errors.append(error)
        finally:
            with self._ended:
                del self._started[id(claim)]
                self._ended.notify()
            self._on_end()
