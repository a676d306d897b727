"""The runs that a dispatcher has under way, each on a thread, and the room left for more."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rota.core.ids import ActionRef

# Quick handlers finish fastest a few at a time. Only runs that outlast this make room for more.
_QUICK_SECONDS = 0.05
_QUICK_AT_ONCE = 6


class RunThreads:
    def __init__(self, concurrency: int, on_end: Callable[[], None]) -> None:
        self._concurrency = concurrency
        self._on_end = on_end
        # A run that terminates another starts while that one is still being killed.
        self._pool = ThreadPoolExecutor(2 * concurrency, "rota-run")
        self._ended = threading.Condition()
        self._running: dict[object, tuple[ActionRef, float]] = {}

    def actions(self) -> set[ActionRef]:
        with self._ended:
            return {ref for ref, _ in self._running.values()}

    def wait_for_room(self, until: float) -> bool:
        """False once the monotonic clock has passed `until`, with room or without."""
        with self._ended:
            while time.monotonic() < until:
                if self._has_room():
                    return True
                self._ended.wait(_QUICK_SECONDS / 4)
        return False

    def start(self, ref: ActionRef, work: Callable[[], None]) -> None:
        with self._ended:
            self._running[work] = ref, time.monotonic()
        self._pool.submit(self._run, work)

    def close(self) -> None:
        """Wait for the runs to end."""
        self._pool.shutdown()

    def _has_room(self) -> bool:
        recently = time.monotonic() - _QUICK_SECONDS
        quick = sum(started > recently for _, started in self._running.values())
        return len(self._running) < self._concurrency and quick < _QUICK_AT_ONCE

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            with self._ended:
                del self._running[work]
                self._ended.notify()
            self._on_end()
