"""Counts that parallel runs share: runs a day, tokens, and handlers' calls on other actions.

A tally is added to outside any run's transaction, so runs never conflict over one. A crash or
a lost reply can leave it too high, which errs on the side of spending less.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.agent import Budget
from rota.core.errors import OverQuota
from rota.core.job import Job
from rota.core.quota import Quota
from rota.core.run import Usage
from rota.ports.store import Key
from rota.services import keys
from rota.services.records import Records

# Longer than the longest period, a month.
_KEPT = timedelta(days=35)


@dataclass(frozen=True)
class Tally:
    key: Key
    ceiling: int
    # As in "over {ceiling} {what}".
    what: str


def tallies(user: str, *wanted: tuple[str, int | None, str]) -> list[Tally]:
    """The tallies, of those given as (name, ceiling, what), that have a ceiling."""
    return [
        Tally(keys.of_user(user, keys.TALLY, name), ceiling, what)
        for name, ceiling, what in wanted
        if ceiling is not None
    ]


def take(records: Records, wanted: Sequence[Tally], amount: int) -> None:
    """Add to all of the tallies, or to none and raise `OverQuota`."""
    expires_at = records.clock.now() + _KEPT
    for taken, tally in enumerate(wanted):
        if not records.store.add(tally.key, amount, ceiling=tally.ceiling, expires_at=expires_at):
            _adjust(records, wanted[:taken], -amount)
            raise OverQuota(f"over the limit of {tally.ceiling:,} {tally.what}")


def _adjust(records: Records, wanted: Sequence[Tally], amount: int) -> None:
    for tally in wanted if amount else ():
        records.store.add(tally.key, amount, ceiling=None, expires_at=records.clock.now() + _KEPT)


@dataclass(frozen=True, slots=True)
class Quotas:
    """The two quotas that bind an action."""

    user: Quota
    project: Quota

    @property
    def min_interval(self) -> timedelta | None:
        return max(filter(None, (self.user.min_interval, self.project.min_interval)), default=None)

    def run_tallies(self, user: str, project: str | None, now: datetime) -> list[Tally]:
        day = now.date()
        return tallies(
            user,
            (f"runs#{day}", self.user.max_runs_per_day, "runs a day for the user"),
            (f"runs#{day}#{project}", self.project.max_runs_per_day, "runs a day for the project"),
        )


class TokenBudgets:
    def __init__(
        self, records: Records, job: Job, quotas: Quotas, report: Callable[[Usage], None]
    ) -> None:
        self._records = records
        self._report = report
        # Fixed for the attempt, so that a call across midnight settles where it reserved.
        day = records.clock.now().date()
        agent, budget = (job.agent.id, job.agent.budget) if job.agent else ("", Budget())
        self._tallies = tallies(
            job.user,
            (f"tokens#run#{job.idempotency_key}", budget.per_run, "tokens a run"),
            (f"tokens#agent#{agent}#{day}", budget.per_day, "tokens a day for the agent"),
            (f"tokens#agent#{agent}#{day:%Y-%m}", budget.per_month, "tokens a month for the agent"),
            (f"tokens#user#{day}", quotas.user.max_tokens_per_day, "tokens a day for the user"),
            (
                f"tokens#project#{job.project}#{day}",
                quotas.project.max_tokens_per_day,
                "tokens a day for the project",
            ),
        )

    def reserve(self, tokens: int) -> None:
        take(self._records, self._tallies, tokens)

    def settle(self, reserved: int, used: Usage) -> None:
        self._report(used)
        _adjust(self._records, self._tallies, used.tokens - reserved)
