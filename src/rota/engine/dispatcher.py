"""Running due actions with no queue: `rota tick`, `rota serve` and `sam local invoke`.

The due index stands in for the queue. One thread makes the claims, and others carry them out.
On SQLite that thread also records quick runs' outcomes, and both go in groups, a commit to each.
In a burst it does little else: claims are planned before their slot, and an outcome is only saved,
to be folded into the history once no start is waiting.
"""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, TypeVar

from rota.core.entities.action import Action
from rota.core.errors import RotaError, Unavailable, Unreadable
from rota.core.ids import UNLISTED, ActionRef
from rota.engine.attempt import Attempt, Claim, WorkResult
from rota.engine.ready import HORIZON, SPARE, LocalQueue, ReadAhead, ReadyActions, due_entries
from rota.engine.worker import Worker
from rota.ports.runner import Started, WarmRunner
from rota.ports.runtime import Clock, WakeUp
from rota.ports.store import Store
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.heartbeat import Heartbeat

# Quick handlers finish fastest a few at a time. Only runs that outlast this make room for more.
QUICK_SECONDS = 0.05
QUICK_AT_ONCE = 8
# Or so many, while they queue behind each other in a process or two.
QUEUED_AT_ONCE = 32

Work = Callable[[], None]

T = TypeVar("T")
R = TypeVar("R")

# How soon another process's commit is seen.
_POLL_SECONDS = 0.1
_LISTEN_SECONDS = 0.004
# How often a full dispatcher checks for slots that are due to end runs of its own.
_DISPLACE_SECONDS = 0.5
# How long an action is passed over after a fault of its own, and after one of the store's.
_BROKEN_SECONDS = 60
_UNAVAILABLE_SECONDS = 2
_REST_SECONDS = 1
# How long a saved outcome may wait for the starts to be over, and how many are folded at once.
_FOLD_SECONDS = 2
_FOLDED_AT_ONCE = 20
_MINUTE = timedelta(minutes=1)
# A drain that has nothing else to do sees these handlers' polls through for this long, so that one
# tick delivers a digest that waited for its discovery, and follows a quick workflow to its end.
# It does the same for any run that waits for room in a budget.
SEEN_THROUGH = ("digest", "report", "webhook")
_SEEN_THROUGH_FOR = timedelta(seconds=10)

log = logging.getLogger("rota")


class HeldRun(NamedTuple):
    attempt: Attempt
    started: Started
    # Sees the attempt to its end, on a thread.
    work: Work


class RunThreads:
    """The runs under way. A quick one is held, with no thread, until it ends or proves slow."""

    def __init__(self, concurrency: int, on_end: Callable[[], None]) -> None:
        self._concurrency = concurrency
        self._on_end = on_end
        # A run that terminates another starts while that one is still being killed.
        self._pool = ThreadPoolExecutor(2 * concurrency + 1, "rota-run")
        self._lock = threading.RLock()
        # Each with its start on the monotonic clock.
        self._running: dict[Work, tuple[ActionRef, float]] = {}
        self._held: list[HeldRun] = []
        self._is_watching = False
        self.at_once = QUICK_AT_ONCE

    def actions(self) -> set[ActionRef]:
        with self._lock:
            return {ref for ref, _ in self._running.values()}

    def users(self) -> Counter[str]:
        with self._lock:
            return Counter(ref.user for ref, _ in self._running.values())

    def room(self, unrecorded: int) -> int:
        """How many may start now, given how many were collected and still count as running."""
        with self._lock:
            recently = time.monotonic() - QUICK_SECONDS
            quick = sum(started > recently for _, started in self._running.values())
            free = self._concurrency - len(self._running) - unrecorded
        return max(0, min(free, self.at_once - quick))

    def start(self, ref: ActionRef, work: Work) -> None:
        with self._lock:
            self._running[work] = ref, time.monotonic()
            self.at_once = QUICK_AT_ONCE
        self._pool.submit(self._run, work)

    def hold(self, runs: list[HeldRun]) -> None:
        with self._lock:
            now = time.monotonic()
            self._running |= {held.work: (held.attempt.ref, now) for held in runs}
            self._held += runs
            in_a_process = 1 + max(held.started.place for held in runs)
            self.at_once = min(QUICK_AT_ONCE * in_a_process, QUEUED_AT_ONCE)
            if not self._is_watching:
                self._is_watching = True
                self._pool.submit(self._let_slow_runs_go)

    def listen(self, seconds: float) -> bool:
        """Wait that long at most for half the held runs to end. False if none is held."""
        with self._lock:
            until = time.monotonic() + seconds
            for held in self._held[: len(self._held) // 2 + 1]:
                held.started.listen(until - time.monotonic())
            return bool(self._held)

    def collect(self) -> list[HeldRun]:
        """The held runs that have ended cleanly. The caller must see to their outcomes."""
        ended = []
        with self._lock:
            for held in [each for each in self._held if each.started.listen(0)]:
                if held.started.has_ended_cleanly:
                    self._held.remove(held)
                    del self._running[held.work]
                    ended.append(held)
                else:
                    self._let_go(held)
        return ended

    def close(self) -> None:
        """Wait for the runs to end."""
        with self._lock:
            while self._held:
                self._let_go(self._held[0])
        self._pool.shutdown()

    def _let_slow_runs_go(self) -> None:
        while True:
            time.sleep(QUICK_SECONDS / 2)
            with self._lock:
                recently = time.monotonic() - QUICK_SECONDS
                while self._held and self._running[self._held[0].work][1] <= recently:
                    self._let_go(self._held[0])
                if not self._held:
                    self._is_watching = False
                    return

    def _let_go(self, held: HeldRun) -> None:
        self._held.remove(held)
        self._pool.submit(self._run, held.work)

    def _run(self, work: Work) -> None:
        try:
            work()
        finally:
            with self._lock:
                del self._running[work]
            self._on_end()


@dataclass
class _LoopState:
    """The terms and the state of one call of `drain` or `serve`."""

    threads: RunThreads
    ready: ReadyActions
    ahead: ReadAhead
    report: Callable[[WorkResult], None]
    last_slot: datetime | None = None
    start_by: datetime | None = None
    finish_by: datetime | None = None
    # Until when, on the monotonic clock.
    passed_over: dict[ActionRef, float] = field(default_factory=dict)
    # The runs whose outcomes are saved, each with when it is to be folded at the latest.
    saved: deque[tuple[HeldRun, float]] = field(default_factory=deque)
    displace_at: float = 0
    store_failure: Unavailable | None = None
    next_checks: list[datetime] = field(default_factory=list)
    # Since when there has been nothing to do but check again.
    idle_at: datetime | None = None

    def will_check_again(self, now: datetime) -> bool:
        self.idle_at = self.idle_at or now
        return any(now < at <= self.idle_at + _SEEN_THROUGH_FOR for at in self.next_checks)

    def is_passed_over(self, ref: ActionRef) -> bool:
        return ref in self.passed_over and self.passed_over[ref] > time.monotonic()

    def ended(self, action: Action, result: WorkResult) -> None:
        for run in result.runs if self.last_slot else ():
            if (wait := run.waiting_for) is None:
                self.idle_at = None
            elif wait.kind == "budget" and wait.until:
                self.next_checks.append(wait.until)
            elif wait.next_look_at and action.definition.handler in SEEN_THROUGH:
                self.next_checks.append(wait.next_look_at)
        self.tell(result)

    def tell(self, report: WorkResult) -> None:
        try:
            # A parent speaks for its children.
            if report.error or UNLISTED not in report.action.id:
                self.report(report)
        except Exception:
            log.exception("a run could not be shown")


@dataclass
class Dispatcher:
    worker: Worker
    store: Store
    heartbeat: Heartbeat
    clock: Clock
    local_queue: LocalQueue
    concurrency: int
    weight_of: Callable[[str], float]
    # Without it, each run has a thread and commits of its own, as suits a remote store.
    warm: WarmRunner | None
    _stopping: bool = field(default=False, init=False)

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
        began = self.clock.now()
        self.heartbeat.beat(began)
        # A run started in the last moments would only use up an attempt.
        start_by = finish_by and began + (finish_by - began) / 2
        with self._loop(report) as loop:
            loop.last_slot, loop.start_by, loop.finish_by = began, start_by, finish_by
            while not (self._stopping or loop.store_failure):
                self.local_queue.woken.clear()
                was_busy, now = bool(loop.threads.actions() or loop.saved), self.clock.now()
                if not self._step(loop):
                    if not (was_busy or loop.will_check_again(now)):
                        break
                    self._rest(loop, now)
        if loop.store_failure:
            raise loop.store_failure

    def serve(self, report: Callable[[WorkResult], None]) -> None:
        """Run what falls due until `stop`. Every failure is logged and outlasted."""
        beaten_at = None
        with self._loop(report) as loop:
            while not self._stopping:
                self.local_queue.woken.clear()
                now = self.clock.now()
                try:
                    if beaten_at is None or abs(now - beaten_at) >= _MINUTE:
                        beaten_at = now
                        self.heartbeat.beat(now)
                    if not self._step(loop):
                        self._rest(loop, now)
                except Exception as error:
                    log.error("%s", error, exc_info=not isinstance(error, RotaError))
                    time.sleep(_REST_SECONDS)

    @contextmanager
    def _loop(self, report: Callable[[WorkResult], None]) -> Iterator[_LoopState]:
        ahead = ReadAhead(self.store, self.worker.plan_ahead)
        ready = ReadyActions(self.store, self.weight_of, ahead.actions)
        with closing(RunThreads(self.concurrency, self.local_queue.woken.set)) as threads:
            loop = _LoopState(threads, ready, ahead, report)
            try:
                yield loop
            finally:
                while loop.saved:
                    self._fold(loop)

    def _step(self, loop: _LoopState) -> bool:
        """Start what there is room for, record what has ended, and say whether to go on at once."""
        if len(loop.ready) > QUICK_AT_ONCE and loop.threads.room(0) < loop.threads.at_once // 4:
            # A step costs as much as a run or two, so it should take several.
            loop.threads.listen(_LISTEN_SECONDS)
        ended = loop.threads.collect()
        folds = bool(loop.saved) and (not loop.ready or loop.saved[0][1] <= time.monotonic())
        try:
            # Starts go first, so that handlers work while the outcomes are written.
            return self._start_next(loop, loop.threads.room(len(ended))) or bool(ended) or folds
        finally:
            self._record(loop, self._save(loop, ended) if loop.ready and not folds else ended)
            if folds:
                self._fold(loop)

    def _start_next(self, loop: _LoopState, room: int) -> bool:
        if self._must_not_start(loop):
            return False
        if not room:
            if time.monotonic() >= loop.displace_at:
                loop.displace_at = time.monotonic() + _DISPLACE_SECONDS
                for ref in self._displacing(loop):
                    self._wake(loop, ref)
            return False
        loop.ready.refresh(self.clock.now(), loop.is_passed_over)
        refs = loop.ready.take(room, loop.threads.users())
        known = {ref: loop.ahead.actions.pop(ref) for ref in refs if ref in loop.ahead.actions}
        if claims := self._together(partial(self.worker.claim_together, known=known), refs):
            changes = [self._act_on(loop, claims)]
        else:
            changes = [self._wake(loop, ref) for ref in refs]
        return any(changes) or bool(loop.ready)

    def _together(self, commit: Callable[[list[T]], list[R]], group: list[T]) -> list[R]:
        """Empty if each must go by itself, and then a fault is put down to its own action."""
        if self.warm and group:
            with suppress(Exception):
                return commit(group)
        return []

    def _displacing(self, loop: _LoopState) -> Iterator[ActionRef]:
        """The actions whose next slot is due to end a run of ours. They wait for no room."""
        running = {keys.action(ref): ref for ref in loop.threads.actions()}
        for key, item in self.store.get(list(running)).items():
            if item.wake_at and item.wake_at <= self.clock.now():
                with suppress(Unreadable):
                    if action_of(item).schedule.overlap_policy in ("cancel", "terminate"):
                        yield running[key]

    def _must_not_start(self, loop: _LoopState) -> bool:
        return self._stopping or bool(loop.start_by and self.clock.now() > loop.start_by)

    def _wake(self, loop: _LoopState, ref: ActionRef) -> bool:
        """Claim what an action has due and set it going; say whether that changed anything."""
        if self._must_not_start(loop) or loop.is_passed_over(ref):
            return False
        try:
            claim = self.worker.claim(WakeUp(ref))
        except Unavailable:
            # In case it is only this action's write that fails, the others go first next time.
            loop.passed_over[ref] = time.monotonic() + _UNAVAILABLE_SECONDS
            raise
        except Exception as error:
            loop.passed_over[ref] = time.monotonic() + _BROKEN_SECONDS
            what = "an unreadable item" if isinstance(error, Unreadable) else "an action"
            loop.tell(_fault(ref, f"{what} was passed over", error))
            return False
        return claim is not None and self._act_on(loop, [claim])

    def _act_on(self, loop: _LoopState, claims: list[Claim]) -> bool:
        changed = [claim for claim in claims if claim.committed.changed]
        attempts = [attempt for claim in changed if (attempt := self._attempt_of(loop, claim))]
        if self.warm and attempts:
            Attempt.start_together(self.warm, attempts)
        held = []
        for attempt in attempts:
            work = partial(self._see_through, loop, attempt.action, attempt.finish)
            if attempt.started:
                held.append(HeldRun(attempt, attempt.started, work))
            else:
                loop.threads.start(attempt.ref, work)
        if held:
            loop.threads.hold(held)
        return bool(changed)

    def _attempt_of(self, loop: _LoopState, claim: Claim) -> Attempt | None:
        """The attempt, if it needs no thread to start. Any other work is given one."""
        plan = claim.committed.plan
        ref, run = plan.action.ref, plan.start
        # An action whose runs outlast its interval would otherwise never let a drain end.
        if loop.last_slot and run and run.trigger == "schedule" and run.slot > loop.last_slot:
            loop.passed_over[ref] = math.inf
        if plan.rows:
            loop.tell(WorkResult(ref, plan.rows))
        # Any other has items to read first, which is for a thread to do.
        if self.warm and run and run.is_new and not run.rerun_of:
            return self.worker.attempt(claim, run, loop.finish_by)
        if claim.has_work:
            carry_out = partial(self.worker.carry_out, claim, loop.finish_by)
            loop.threads.start(ref, partial(self._see_through, loop, plan.action, carry_out))
        return None

    def _save(self, loop: _LoopState, ended: list[HeldRun]) -> list[HeldRun]:
        """Those whose outcomes cannot wait are given back."""
        saved = self._together(self.worker.save_together, [each.attempt for each in ended])
        fold_by = time.monotonic() + _FOLD_SECONDS
        loop.saved.extend((each, fold_by) for each in ended if each.attempt in saved)
        return [each for each in ended if each.attempt not in saved]

    def _fold(self, loop: _LoopState) -> None:
        count = min(_FOLDED_AT_ONCE, len(loop.saved))
        self._record(loop, [loop.saved.popleft()[0] for _ in range(count)])

    def _record(self, loop: _LoopState, ended: list[HeldRun]) -> None:
        attempts = [each.attempt for each in ended]
        if results := self._together(self.worker.finish_together, attempts):
            for attempt, result in zip(attempts, results, strict=True):
                loop.ended(attempt.action, result)
        else:
            for each in ended:
                loop.threads.start(each.attempt.ref, each.work)

    def _see_through(
        self, loop: _LoopState, action: Action, work: Callable[[], WorkResult]
    ) -> None:
        try:
            result = work()
        except Exception as error:
            # The attempt's lease will run out, and the run will be tried again.
            result = _fault(action.ref, "an outcome was not recorded", error)
            if isinstance(error, Unavailable):
                loop.store_failure = error
        loop.ended(action, result)

    def _rest(self, loop: _LoopState, checked_at: datetime) -> None:
        """Wait until there may be something to do."""
        if loop.threads.listen(_LISTEN_SECONDS):
            return
        if loop.ready or loop.saved:
            self.local_queue.woken.wait(QUICK_SECONDS / 4)
            return
        soon = self.clock.now() + HORIZON
        due = next(due_entries(self.store, keys.due_after(checked_at), soon), None)
        now = self.clock.now()
        left = (due.wake_at if due else soon) - now
        if not (due and self.warm and left > SPARE and self._prepare(loop, self.warm, now)):
            self.local_queue.woken.wait(min(left.total_seconds(), _POLL_SECONDS))

    def _prepare(self, loop: _LoopState, warm: WarmRunner, now: datetime) -> bool:
        """Do one small piece of the work for the runs that are about to start, if there is any."""
        return warm.ready(min(len(loop.ahead.actions), QUICK_AT_ONCE)) or loop.ahead.read_more(now)


def _fault(ref: ActionRef, what: str, error: Exception) -> WorkResult:
    is_foreseen = isinstance(error, RotaError)
    message = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    names = {"user": ref.user, "action_id": ref.id, "error": message}
    log.error(what, extra=names, exc_info=not is_foreseen)
    return WorkResult(ref, error=message)
