import threading
from collections.abc import Sequence
from datetime import datetime

from rota.ports.queue import WakeUp


class LocalQueue:
    """The queue of a process that has a dispatcher: a wake-up only makes it look at the index."""

    def __init__(self) -> None:
        self.woken = threading.Event()

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        self.woken.set()
