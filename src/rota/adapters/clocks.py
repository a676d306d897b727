"""The real clock, and one that moves only when it is told to."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self


@dataclass(frozen=True)
class SystemClock:
    """Real time, shifted for `rota tick --now`."""

    shift: timedelta = timedelta(0)

    @classmethod
    def starting_at(cls, start: datetime) -> Self:
        return cls(start - datetime.now(UTC))

    def now(self) -> datetime:
        now = datetime.now(UTC) + self.shift
        return now.replace(microsecond=now.microsecond // 1000 * 1000)

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))


@dataclass
class ManualClock:
    """Moves only when it is set or slept on."""

    time: datetime

    def now(self) -> datetime:
        return self.time

    def sleep(self, seconds: float) -> None:
        self.time += timedelta(milliseconds=round(max(0, seconds) * 1000))
