"""What even the executor needs besides the store: the clock, the queue, workers and metrics.

A wake-up may be lost, doubled, early or late, and that costs only delay.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from rota.core.ids import ActionRef

BATCH = 10


class Clock(Protocol):
    def now(self) -> datetime:
        """In UTC, to the millisecond."""

    def sleep(self, seconds: float) -> None: ...


class Metrics(Protocol):
    def record(self, values: Mapping[str, float]) -> None:
        """Publish measurements by name. They carry no ids, which would be charged one by one."""


class NoMetrics:
    def record(self, values: Mapping[str, float]) -> None:
        """For a command that ends before anything could collect them."""


class WakeUp(NamedTuple):
    action: ActionRef
    # The action's `wake_at` when this was sent. With None, the action is woken regardless.
    at: datetime | None = None


def delay_seconds(wake_up: WakeUp, now: datetime) -> int:
    """For a queue that takes whole seconds."""
    return max(0, math.ceil((wake_up.at - now).total_seconds())) if wake_up.at else 0


class Queue(Protocol):
    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        """Deliver up to `BATCH`, each at its time; `Unavailable` if any was not taken."""


class Workers(Protocol):
    @property
    def most(self) -> int:
        """How many may work at once."""

    def warm(self, count: int) -> None:
        """See that so many are idle, by starting those that are not there; or `Unavailable`."""
