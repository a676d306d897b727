"""Running due actions with no queue: `rota tick`, `rota serve` and `sam local invoke`.

The due index stands in for the queue. One thread makes the claims, and others carry them out.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from heapq import merge

from rota.core.errors import RotaError, Unavailable, Unreadable
from rota.core.ids import ActionRef
from rota.engine.attempt import Claim
from rota.engine.local_queue import LocalQueue
from rota.engine.results import WorkResult
from rota.engine.threads import RunThreads
from rota.engine.worker import Worker
from rota.ports.clock import Clock
from rota.ports.queue import WakeUp
from rota.ports.store import Due, Store
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.heartbeat import Heartbeat

# How soon another process's commit is seen.
_POLL_SECONDS = 0.1
# A backlog is worked through in looks this long, so that it holds up nothing else.
_LOOK_SECONDS = 0.5
# How long an action is passed over after a fault of its own, and after one of the store's.
_BROKEN_SECONDS = 60
_UNAVAILABLE_SECONDS = 2
_REST_SECONDS = 1
_MINUTE = timedelta(minutes=1)
# A drain that has nothing else to do sees these handlers' polls through for this long, so that one
# tick delivers a digest that waited for its discovery, and follows a quick workflow to its end.
SEEN_THROUGH = ("digest", "report", "webhook")
_SEEN_THROUGH_FOR = timedelta(seconds=10)

log = logging.getLogger("rota")


@dataclass
class _LoopState:
    """The terms and the state of one call of `drain` or `serve`."""

    threads: RunThreads
    report: Callable[[WorkResult], None]
    last_slot: datetime | None = None
    start_by: datetime | None = None
    finish_by: datetime | None = None
    # Until when, on the monotonic clock.
    passed_over: dict[ActionRef, float] = field(default_factory=dict)
    store_failure: Unavailable | None = None
    next_looks: list[datetime] = field(default_factory=list)

    def tell(self, report: WorkResult) -> None:
        try:
            self.report(report)
        except Exception:
            log.exception("a run could not be shown")


class Dispatcher:
    def __init__(
        self,
        worker: Worker,
        store: Store,
        heartbeat: Heartbeat,
        clock: Clock,
        local_queue: LocalQueue,
        concurrency: int,
    ) -> None:
        self._worker = worker
        self._store = store
        self._heartbeat = heartbeat
        self._clock = clock
        self._woken = local_queue.woken
        self._concurrency = concurrency
        self._stopping = False

    def stop(self) -> None:
        """Start nothing more; `drain` or `serve` returns once the active runs have ended."""
        # Called from signal handlers, so it takes no lock.
        self._stopping = True

    def drain(
        self, report: Callable[[WorkResult], None], finish_by: datetime | None = None
    ) -> None:
        """Run all that is due, and all that falls due meanwhile, and wait for it.

        If the store fails, the active runs are still waited for before that is raised.
        """
        began = self._clock.now()
        self._heartbeat.beat(began)
        # A run started in the last moments would only use up an attempt.
        start_by = finish_by and began + (finish_by - began) / 2
        with closing(RunThreads(self._concurrency, self._woken.set)) as threads:
            loop, idle_at = _LoopState(threads, report, began, start_by, finish_by), None
            while not (self._stopping or loop.store_failure):
                self._woken.clear()
                was_busy, now = bool(threads.actions()), self._clock.now()
                if not self._look(loop):
                    if not was_busy:
                        idle_at = idle_at or now
                        if not any(
                            now < at <= idle_at + _SEEN_THROUGH_FOR for at in loop.next_looks
                        ):
                            break
                    self._woken.wait(_POLL_SECONDS)
        if loop.store_failure:
            raise loop.store_failure

    def serve(self, report: Callable[[WorkResult], None], each_minute: Callable[[], None]) -> None:
        """Run what falls due until `stop`. Every failure is logged and outlasted."""
        beaten_at = None
        with closing(RunThreads(self._concurrency, self._woken.set)) as threads:
            loop = _LoopState(threads, report)
            while not self._stopping:
                self._woken.clear()
                now = self._clock.now()
                try:
                    if beaten_at is None or abs(now - beaten_at) >= _MINUTE:
                        beaten_at = now
                        self._heartbeat.beat(now)
                        each_minute()
                    if not self._look(loop):
                        self._woken.wait(self._seconds_to_next(now))
                except Exception as error:
                    log.error("%s", error, exc_info=not isinstance(error, RotaError))
                    time.sleep(_REST_SECONDS)

    def _look(self, loop: _LoopState) -> bool:
        """Act on what is due, oldest first, and say whether to look again at once."""
        changed, until = False, None
        for due in self._due(None, self._clock.now()):
            ref = keys.action_ref(due.partition)
            if self._must_not_start(loop):
                break
            if loop.passed_over.get(ref, 0) > time.monotonic():
                continue
            until = until or time.monotonic() + _LOOK_SECONDS
            if not loop.threads.wait_for_room(until):
                for each in self._displacing(loop):
                    self._wake(loop, each)
                return True
            changed |= self._wake(loop, ref)
        return changed

    def _displacing(self, loop: _LoopState) -> Iterator[ActionRef]:
        """The actions whose next slot is due to end a run of ours. They wait for no room."""
        running = {keys.action(ref): ref for ref in loop.threads.actions()}
        for key, item in self._store.get(list(running)).items():
            if item.wake_at and item.wake_at <= self._clock.now():
                with suppress(Unreadable):
                    if action_of(item).schedule.overlap_policy in ("cancel", "terminate"):
                        yield running[key]

    def _must_not_start(self, loop: _LoopState) -> bool:
        return self._stopping or bool(loop.start_by and self._clock.now() > loop.start_by)

    def _wake(self, loop: _LoopState, ref: ActionRef) -> bool:
        """Claim what an action has due and set it going; say whether that changed anything."""
        if self._must_not_start(loop) or loop.passed_over.get(ref, 0) > time.monotonic():
            return False
        try:
            claim = self._worker.claim(WakeUp(ref))
        except Unavailable:
            # In case it is only this action's write that fails, the others go first next time.
            loop.passed_over[ref] = time.monotonic() + _UNAVAILABLE_SECONDS
            raise
        except Exception as error:
            loop.passed_over[ref] = time.monotonic() + _BROKEN_SECONDS
            what = "an unreadable item" if isinstance(error, Unreadable) else "an action"
            loop.tell(_fault(ref, f"{what} was passed over", error))
            return False
        if claim is None or not claim.committed.changed:
            return False
        rows, run = claim.committed.plan.rows, claim.committed.plan.start
        # An action whose runs outlast its interval would otherwise never let a drain end.
        if loop.last_slot and run and run.trigger == "schedule" and run.slot > loop.last_slot:
            loop.passed_over[ref] = math.inf
        if rows:
            loop.tell(WorkResult(ref, rows))
        if claim.has_work:
            loop.threads.start(ref, partial(self._carry_out, loop, ref, claim))
        return True

    def _carry_out(self, loop: _LoopState, ref: ActionRef, claim: Claim) -> None:
        try:
            report = self._worker.carry_out(claim, loop.finish_by)
        except Exception as error:
            # The attempt's lease will run out, and the run will be tried again.
            report = _fault(ref, "an outcome was not recorded", error)
            if isinstance(error, Unavailable):
                loop.store_failure = error
        if loop.last_slot and claim.committed.plan.action.definition.handler in SEEN_THROUGH:
            waits = filter(None, (run.waiting_for for run in report.runs))
            loop.next_looks += filter(None, (wait.next_look_at for wait in waits))
        loop.tell(report)

    def _seconds_to_next(self, looked_at: datetime) -> float:
        soon = self._clock.now() + timedelta(seconds=_POLL_SECONDS)
        due = next(self._due(keys.due_after(looked_at), soon), None)
        seconds = ((due.wake_at if due else soon) - self._clock.now()).total_seconds()
        # The clock may have been set back meanwhile.
        return min(seconds, _POLL_SECONDS)

    def _due(self, after: Due | None, until: datetime) -> Iterator[Due]:
        shards = range(self._store.shards)
        return iter(merge(*(self._store.due(shard, after, until) for shard in shards)))


def _fault(ref: ActionRef, what: str, error: Exception) -> WorkResult:
    is_foreseen = isinstance(error, RotaError)
    message = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    names = {"user": ref.user, "action_id": ref.id, "error": message}
    log.error(what, extra=names, exc_info=not is_foreseen)
    return WorkResult(ref, error=message)
