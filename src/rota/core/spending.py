"""Where the money went: by model, day, action or agent, and where a month is heading."""

from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from pydantic import Field

from rota.core.entities.agent import Agent
from rota.core.entities.budget import BudgetLeft
from rota.core.entities.run import Run, Usage
from rota.core.text import format_dollars
from rota.core.values import Model

Grouping = Literal["model", "day", "action", "agent"]

# For runs from before models were noted, and for any part that a run had no room for.
UNKNOWN = "unknown"
# So that work which is weekly, or rests at weekends, counts for what it is.
_DAYS_OF_PACE = 7


class Group(Model):
    name: str = Field(description="The model, the UTC day, the action or the agent.")
    usage: Usage


class Month(Model):
    """An agent's UTC month: in dollars or, if its models have no price, in tokens."""

    agent_id: str
    unit: Literal["usd", "tokens"]
    spent: float
    projected: float = Field(description="By the month's end, at the last seven days' pace.")
    budget: float | None = Field(description="The month's, or else all its days' together.")

    @property
    def is_heading_over(self) -> bool:
        return self.budget is not None and self.projected > self.budget

    def words(self, amount: float) -> str:
        return format_dollars(amount) if self.unit == "usd" else f"{amount:,.0f} tokens"


def month_needs(now: datetime) -> datetime:
    """From when `Spending.month` has to have been given the runs."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return min(today.replace(day=1), today - timedelta(_DAYS_OF_PACE))


class Spending:
    def __init__(self, runs: Iterable[Run] = ()) -> None:
        self._groups: dict[str, dict[str, Usage]] = defaultdict(lambda: defaultdict(Usage))
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> None:
        parts = {key: Usage(*counts) for key, counts in run.usage.parts.items()}
        rest = replace(run.usage, parts={}) - sum(parts.values(), Usage())
        parts[f"{(run.started_at or run.slot).date()} {UNKNOWN}"] = rest
        for key, usage in parts.items():
            day, _, model = key.partition(" ")
            if usage.tokens > 0 or usage.usd > 0:
                self._groups["day"][day] += usage
                self._groups["model"][model] += usage
                self._groups["action"][run.action_id] += usage
                self._groups["agent"][run.agent_id or "no agent"] += usage

    def by(self, grouping: str, today: date) -> list[Group]:
        """The dearest first; or each day in turn, from the first that cost anything."""
        found = self._groups[grouping]
        names = sorted(found, key=lambda name: (-found[name].usd, -found[name].tokens, name))
        if grouping == "day" and found:
            first, last = map(date.fromisoformat, (min(found), max(*found, str(today))))
            names = [str(first + timedelta(n)) for n in range((last - first).days + 1)]
        return [Group(name=name, usage=found.get(name, Usage())) for name in names]

    def month(self, agent: Agent, today: date, left: BudgetLeft | None = None) -> Month:
        """`left` knows what no run shows, as those of an action that has been deleted."""
        days, budget, length = (
            self._groups["day"],
            agent.budget,
            monthrange(*today.timetuple()[:2])[1],
        )
        left = left or BudgetLeft()
        has_dollars = any(each.usd for each in days.values()) or not days
        unit: Literal["usd", "tokens"] = "usd" if has_dollars else "tokens"
        limit, daily, rest = (
            (budget.usd_per_month, budget.usd_per_day, left.usd_per_month)
            if has_dollars
            else (budget.per_month, budget.per_day, left.per_month)
        )
        amounts = {date.fromisoformat(day): getattr(each, unit) for day, each in days.items()}
        spent = sum(amount for day, amount in amounts.items() if day >= today.replace(day=1))
        if limit is not None and rest is not None:
            spent = max(spent, limit - rest)
        pace = _pace(amounts, agent.created_at.date() if agent.created_at else date.min, today)
        to_come = max(0, pace - amounts.get(today, 0)) + pace * (length - today.day)
        if limit is None and daily is not None:
            limit = round(daily * length, 6)
        return Month(
            agent_id=agent.id,
            unit=unit,
            spent=round(spent, 6),
            # An estimate has no use for more than three figures.
            projected=max(round(spent, 6), float(f"{spent + to_come:.3g}")),
            budget=limit,
        )


def _pace(amounts: Mapping[date, float], began: date, today: date) -> float:
    """A day's spending, by whole days if there have been any."""
    days = [day for n in range(_DAYS_OF_PACE) if (day := today - timedelta(n + 1)) >= began]
    earlier = sum(amounts.get(day, 0) for day in days)
    return earlier / len(days) if earlier else amounts.get(today, 0) / (len(days) + 1)
