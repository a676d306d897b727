"""Counts that parallel runs share: runs a day, and handlers' calls on other actions.

A counter is added to outside any run's transaction, so runs never conflict over one. A crash or
a lost reply can leave it too high, which errs on the side of spending less.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.quota import Quota
from rota.core.errors import OverQuota
from rota.ports.store import Key
from rota.storage import keys
from rota.storage.records import Records

# Longer than the longest period, a month.
KEPT = timedelta(days=35)


@dataclass(frozen=True)
class UsageCounter:
    key: Key
    ceiling: int
    # As in "over {ceiling} {what}".
    what: str


def counters(user: str, *wanted: tuple[str, int | None, str]) -> list[UsageCounter]:
    """The counters, of those given as (name, ceiling, what), that have a ceiling."""
    return [
        UsageCounter(keys.of_user(user, keys.TALLY, name), ceiling, what)
        for name, ceiling, what in wanted
        if ceiling is not None
    ]


def consume(records: Records, wanted: Sequence[UsageCounter], amount: int) -> None:
    """Add to all of the counters, or to none and raise `OverQuota`."""
    expires_at = records.clock.now() + KEPT
    for taken, counter in enumerate(wanted):
        if not records.store.add(
            counter.key, amount, ceiling=counter.ceiling, expires_at=expires_at
        ):
            adjust(records, wanted[:taken], -amount)
            raise OverQuota(f"over the limit of {counter.ceiling:,} {counter.what}")


def adjust(records: Records, wanted: Sequence[UsageCounter], amount: int) -> None:
    for counter in wanted if amount else ():
        records.store.add(counter.key, amount, ceiling=None, expires_at=records.clock.now() + KEPT)


@dataclass(frozen=True, slots=True)
class Quotas:
    """The two quotas that bind an action."""

    user: Quota
    project: Quota

    @property
    def min_interval(self) -> timedelta | None:
        return max(filter(None, (self.user.min_interval, self.project.min_interval)), default=None)

    def run_counters(self, user: str, project: str | None, now: datetime) -> list[UsageCounter]:
        day = now.date()
        return counters(
            user,
            (f"runs#{day}", self.user.max_runs_per_day, "runs a day for the user"),
            (f"runs#{day}#{project}", self.project.max_runs_per_day, "runs a day for the project"),
        )
