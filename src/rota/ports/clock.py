from datetime import datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime:
        """In UTC, to the millisecond."""

    def sleep(self, seconds: float) -> None: ...
