"""Handlers' processes between runs."""

import threading
import time

from rota.adapters.processes.forkserver import ForkServer
from rota.adapters.processes.process import HandlerProcess

_MOST_IDLE = 16
# A server gives back the memory of a burst's extra processes once they have been idle this long.
_IDLE_SECONDS = 1


class IdleProcesses:
    def __init__(self, server: ForkServer) -> None:
        self._server = server
        # Longest idle first, each with the time on the monotonic clock since when.
        self._idle: list[tuple[HandlerProcess, float]] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __len__(self) -> int:
        return len(self._idle)

    def add(self) -> bool:
        try:
            self.put(HandlerProcess(self._server))
        except OSError:
            # The runs will say why.
            return False
        return True

    def keep_warm(self, count: int) -> None:
        for _ in range(count):
            self.add()
        threading.Thread(target=self._trim, args=[count], daemon=True).start()

    def take(self) -> HandlerProcess | None:
        """The last to have run, unless that has died. This never waits."""
        with self._lock:
            return self._idle.pop()[0] if self._idle and self._idle[-1][0].is_quiet() else None

    def take_or_fork(self) -> HandlerProcess:
        while process := self._pop():
            if process.is_quiet():
                return process
            process.end()
        return HandlerProcess(self._server)

    def put(self, process: HandlerProcess) -> None:
        with self._lock:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append((process, time.monotonic()))
                return
        process.end()

    @property
    def is_full(self) -> bool:
        return len(self._idle) >= _MOST_IDLE

    def close(self) -> None:
        self._closed.set()
        self._server.close()
        while process := self._pop():
            process.end()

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
