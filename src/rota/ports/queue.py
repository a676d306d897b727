"""The queue of wake-ups. A wake-up may be lost, doubled, early or late; that costs only delay."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from rota.core.ids import ActionRef

BATCH = 10


class WakeUp(NamedTuple):
    action: ActionRef
    # The action's `wake_at` when this was sent. With None, the action is looked at regardless.
    at: datetime | None = None


class Queue(Protocol):
    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        """Deliver up to `BATCH`, none before its time; `Unavailable` if any was not taken."""
