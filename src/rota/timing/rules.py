"""The kinds of rule."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.timing.cron import Cron


@dataclass(frozen=True)
class Interval:
    """Elapsed time between slots; clock changes do not move them."""

    every: timedelta
    timezone: str = "UTC"


@dataclass(frozen=True)
class Once:
    at: datetime
    timezone: str = "UTC"


@dataclass(frozen=True)
class Manual:
    """No slots: the action runs only when it is triggered."""

    timezone: str = "UTC"


Rule = Cron | Interval | Once | Manual
