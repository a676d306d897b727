"""Waiting for something to end, and doing the work meanwhile where no server will."""

import math
import time
from datetime import timedelta

from rota.client.connection import Connection
from rota.client.errors import as_api_errors
from rota.core.ids import DEFAULT_USER, ActionRef

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0


class Poller:
    def __init__(self, api: Connection, action_id: str, timeout: float | timedelta | None) -> None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._transport = api.transport
        self._action = ActionRef(api.user or DEFAULT_USER, action_id)
        self._deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self._pause = _FIRST_POLL_SECONDS

    def would_run_for_real(self) -> bool:
        with as_api_errors():
            return self._transport.would_run_for_real(self._action)

    def step(self, state: str) -> None:
        """Return when it is worth looking again. Past the deadline, raise `state`."""
        now = time.monotonic()
        if now >= self._deadline:
            raise TimeoutError(state)
        pause = min(self._pause, self._deadline - now)
        with as_api_errors():
            has_moved = self._transport.advance(self._action, pause)
        if has_moved:
            self._pause = _FIRST_POLL_SECONDS
        else:
            time.sleep(max(0, now + pause - time.monotonic()))
            self._pause = min(self._pause * 1.5, _LONGEST_POLL_SECONDS)
