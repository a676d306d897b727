"""What an agent may spend, and the counters that hold a run to every budget above it."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

from pydantic import Field

from rota.core.entities.price import MICRO, Dollars, micro_dollars
from rota.core.entities.quota import Count, Quota
from rota.core.entities.run import Usage
from rota.core.text import format_dollars
from rota.core.values import Model

Unit = Literal["tokens", "usd"]
Period = Literal["run", "day", "month"]
Holder = Literal["agent", "project", "user"]

DEFAULT_PER_RUN = 50_000


class Budget(Model):
    """Model tokens, in and out together, and dollars. Days and months are UTC's."""

    per_run: Count | None = Field(None, description="50,000 unless it or `usd_per_run` is set.")
    per_day: Count | None = None
    per_month: Count | None = None
    usd_per_run: Dollars | None = None
    usd_per_day: Dollars | None = None
    usd_per_month: Dollars | None = None

    def in_force(self) -> Self:
        """With the default written in, where it applies."""
        if self.per_run is None and self.usd_per_run is None:
            return self.model_copy(update={"per_run": DEFAULT_PER_RUN})
        return self


class BudgetLeft(Model):
    """What is not yet spent, today and this month. Null where there is no budget."""

    per_day: int | None = None
    per_month: int | None = None
    usd_per_day: float | None = None
    usd_per_month: float | None = None


@dataclass(frozen=True, slots=True)
class Limit:
    """One budget in one period, counted in tokens or in micro-dollars."""

    # Its name is stored, so changing it is a change of format.
    counter: str
    holder: Holder
    period: Period
    unit: Unit
    ceiling: int
    # Whether a call whose reply was lost is left uncounted, so that its retry fits.
    forgives: bool = False

    def share(self, usage: Usage) -> int:
        return usage.tokens if self.unit == "tokens" else micro_dollars(usage.usd)

    def words(self, amount: int) -> str:
        return f"{amount:,} tokens" if self.unit == "tokens" else format_dollars(amount / MICRO)

    def __str__(self) -> str:
        whose = "" if self.period == "run" else f" for the {self.holder}"
        return f"{self.words(self.ceiling)} a {self.period}{whose}"


def run_limits(run_key: str, budget: Budget) -> list[Limit]:
    tokens, forgives = budget.in_force().per_run, budget.per_run is None
    return _limits(f"run#{run_key}", "agent", "run", tokens, budget.usd_per_run, forgives)


def agent_limits(agent_id: str, budget: Budget, day: date) -> list[Limit]:
    name = f"agent#{agent_id}"
    return [
        *_limits(f"{name}#{day}", "agent", "day", budget.per_day, budget.usd_per_day),
        *_limits(f"{name}#{day:%Y-%m}", "agent", "month", budget.per_month, budget.usd_per_month),
    ]


def quota_limits(of_user: Quota, project: str | None, of_project: Quota, day: date) -> list[Limit]:
    quotas: list[tuple[str, Holder, Quota]] = [
        (f"user#{day}", "user", of_user),
        (f"project#{project}#{day}", "project", of_project),
    ]
    return [
        limit
        for name, holder, quota in quotas
        for limit in _limits(name, holder, "day", quota.max_tokens_per_day, quota.max_usd_per_day)
    ]


def _limits(
    name: str,
    holder: Holder,
    period: Period,
    tokens: int | None,
    usd: float | None,
    forgives: bool = False,
) -> list[Limit]:
    limits = []
    if tokens is not None:
        limits.append(Limit(f"tokens#{name}", holder, period, "tokens", tokens, forgives))
    if usd is not None:
        limits.append(Limit(f"usd#{name}", holder, period, "usd", micro_dollars(usd)))
    return limits
