"""The runs that a dispatcher has under way, and the room left for more.

Threads that take turns at the interpreter cost a quick run more than all of its own work. So a run
that found an idle process is first only *held*, and the dispatcher itself collects its outcome. One
that is not quick moves to a thread, whatever the dispatcher is doing: that may be waiting for a
locked database, which must hold up no timeout.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rota.core.ids import ActionRef
from rota.engine.attempt import Attempt
from rota.ports.runner import Started

# Quick handlers finish fastest a few at a time. Only runs that outlast this make room for more.
QUICK_SECONDS = 0.05
QUICK_AT_ONCE = 8

Work = Callable[[], None]


class Held(NamedTuple):
    attempt: Attempt
    started: Started
    # Sees the attempt to its end, on a thread.
    work: Work


class RunThreads:
    def __init__(self, concurrency: int, on_end: Callable[[], None]) -> None:
        self._concurrency = concurrency
        self._on_end = on_end
        # A run that terminates another starts while that one is still being killed.
        self._pool = ThreadPoolExecutor(2 * concurrency + 1, "rota-run")
        self._lock = threading.RLock()
        # Each with its start on the monotonic clock.
        self._running: dict[Work, tuple[ActionRef, float]] = {}
        self._held: list[Held] = []
        self._is_minding = False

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
        return max(0, min(free, QUICK_AT_ONCE - quick))

    def start(self, ref: ActionRef, work: Work) -> None:
        with self._lock:
            self._running[work] = ref, time.monotonic()
        self._pool.submit(self._run, work)

    def hold(self, held: Held) -> None:
        with self._lock:
            self._running[held.work] = held.attempt.ref, time.monotonic()
            self._held.append(held)
            if not self._is_minding:
                self._is_minding = True
                self._pool.submit(self._mind)

    def listen(self, seconds: float) -> bool:
        """Wait that long at most for the oldest held run to end. False if none is held."""
        with self._lock:
            if self._held:
                self._held[0].started.listen(seconds)
            return bool(self._held)

    def collect(self) -> list[Held]:
        """The held runs that have ended cleanly. The caller must see to their outcomes."""
        ended = []
        with self._lock:
            for held in [each for each in self._held if each.started.listen(0)]:
                if held.started.has_ended_cleanly:
                    # This frees its process for the next run.
                    held.started.wait()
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

    def _mind(self) -> None:
        while True:
            time.sleep(QUICK_SECONDS / 2)
            with self._lock:
                recently = time.monotonic() - QUICK_SECONDS
                while self._held and self._running[self._held[0].work][1] <= recently:
                    self._let_go(self._held[0])
                if not self._held:
                    self._is_minding = False
                    return

    def _let_go(self, held: Held) -> None:
        self._held.remove(held)
        self._pool.submit(self._run, held.work)

    def _run(self, work: Work) -> None:
        try:
            work()
        finally:
            with self._lock:
                del self._running[work]
            self._on_end()
