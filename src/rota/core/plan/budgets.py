"""Whether a model call fits a budget, and what its reservation and its settlement change.

A budget's counter holds what is spent and what is reserved, together. The reservations are listed
beside it, and the rest of the counter is spent. So one that outlives its lease needs no repair.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from rota.core.entities.action import Action
from rota.core.entities.budget import MICRO, BudgetLeft, Limit, Room, WhenSpent
from rota.core.entities.run import Usage
from rota.core.limits import FIRST_LEASE, MAX_ATTEMPTS
from rota.core.values import replace
from rota.timing import format_time

# Keeps a counter's list well inside one item.
MAX_RESERVATIONS = 500
MAX_PURPOSES = 20
NEARLY_SPENT = 0.8
# With a dead worker's lease, the longest wait is under two minutes.
_SHORTEST_WAIT, _LONGEST_WAIT = timedelta(seconds=2), timedelta(seconds=15)
_OLDEST_DOUBTED = 5


@dataclass(frozen=True)
class Spender:
    """One attempt at a run, between two waits; or, as attempt 0, the whole run."""

    action_id: str
    run_id: str
    attempt: int
    # The latest that its lease can end.
    until: datetime

    def has_outlived(self, other: "Spender") -> bool:
        is_same_run = (self.action_id, self.run_id) == (other.action_id, other.run_id)
        is_later = (self.attempt, self.until) > (other.attempt, other.until)
        return is_same_run and is_later and other.attempt > 0

    def has_lease(self, action: Action, now: datetime) -> bool:
        return any(
            not self.attempt or (run.attempts == self.attempt and run.token and run.until > now)
            for run in action.active
            if run.id == self.run_id
        )


@dataclass(frozen=True)
class Reservation:
    id: str
    amount: int
    by: Spender
    made_at: datetime | None = None
    purpose: str = ""


@dataclass(frozen=True)
class Reservations:
    """Those of one counter."""

    open: tuple[Reservation, ...] = ()
    # By the calls' purposes, for a limit that asks.
    spent_on: dict[str, int] = field(default_factory=dict)
    # The rest is kept only for a run's own counter.
    forgiven: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Balance:
    limit: Limit
    counted: int
    reservations: Reservations
    # What its owner's answers have added to the limit.
    topped_up: int = 0

    @property
    def ceiling(self) -> int:
        return self.limit.ceiling + self.topped_up

    @property
    def reserved(self) -> int:
        return sum(each.amount for each in self.reservations.open)

    @property
    def spent(self) -> int:
        return self.counted - self.reserved

    @property
    def left(self) -> int:
        return max(0, self.ceiling - self.spent)

    @property
    def is_nearly_spent(self) -> bool:
        return self.limit.period != "run" and self.spent >= NEARLY_SPENT * self.ceiling > 0

    def holds(self, reservation_id: str) -> bool:
        return any(each.id == reservation_id for each in self.reservations.open)

    def doubtful_holders(self, now: datetime) -> set[Spender]:
        """Whose leases are worth a look: the oldest calls', and all that have outlasted one."""
        return {
            each.by
            for place, each in enumerate(self.reservations.open)
            if place < _OLDEST_DOUBTED or not each.made_at or each.made_at + FIRST_LEASE <= now
        }

    def could_fit(self, most: Usage) -> bool:
        """Whether the call would fit if no other were under way."""
        return self.limit.share(most) <= self.left

    def fits(self, most: Usage) -> bool:
        has_place = len(self.reservations.open) < MAX_RESERVATIONS
        return has_place and self.limit.share(most) <= max(0, self.left - self.reserved)


def as_of(
    balance: Balance, now: datetime, has_ended: Callable[[Spender], bool] = lambda _: False
) -> Balance:
    """The balance once the calls of attempts that have ended are given up as lost."""
    for each in balance.reservations.open:
        if each.by.until <= now or has_ended(each.by):
            balance = _close(balance, each, None)
    return balance


def reserve(
    balance: Balance,
    reservation_id: str,
    by: Spender,
    most: Usage,
    now: datetime,
    purpose: str = "",
) -> Balance:
    amount, held = balance.limit.share(most), balance.reservations
    made = Reservation(reservation_id, amount, by, now, purpose if balance.limit.asks else "")
    held = replace(held, open=(*held.open, made))
    return _with_usage(replace(balance, counted=balance.counted + amount, reservations=held), most)


def handed_to(balance: Balance, reservation_id: str, by: Spender) -> Balance:
    held = balance.reservations
    kept = tuple(replace(each, by=by) if each.id == reservation_id else each for each in held.open)
    return replace(balance, reservations=replace(held, open=kept))


def room_in(balances: Iterable[Balance]) -> Room:
    binding = [each for each in balances if each.limit.binds]
    tokens, usd = (
        min((each.left for each in binding if each.limit.unit == unit), default=math.inf)
        for unit in ("tokens", "usd")
    )
    return Room(tokens, usd / MICRO)


def settle(balance: Balance, reservation_id: str, most: Usage, used: Usage | None) -> Balance:
    """Replace a reservation by what was used; None is a call that was lost. Once is enough."""
    for each in balance.reservations.open:
        if each.id == reservation_id:
            return _with_usage(_close(balance, each, used), (used or most) - most)
    return balance


def left_of(balances: Iterable[Balance]) -> BudgetLeft:
    left: dict[str, float] = {}
    for each in balances:
        if each.limit.unit == "usd":
            left[f"usd_per_{each.limit.period}"] = each.left / MICRO
        else:
            left[f"per_{each.limit.period}"] = each.left
    return BudgetLeft.read(left)


@dataclass(frozen=True)
class Shortfall:
    """A call that a budget has too little left for, and what its run is to do."""

    balance: Balance
    most: Usage
    period_end: datetime
    remedy: WhenSpent

    @property
    def refusal(self) -> str:
        limit = self.balance.limit
        cure = " (the default; set the agent's budget.per_run or usd_per_run)" * limit.forgives
        then = (
            f"; the run waits until {format_time(self.period_end)}" if self.remedy == "wait" else ""
        )
        return (
            f"over the limit of {limit}{cure}: {limit.words(self.balance.left)} left, "
            f"and the next model call could take {limit.words(limit.share(self.most))}{then}"
        )

    @property
    def spent_on(self) -> dict[str, str]:
        spent = Counter(self.balance.reservations.spent_on).most_common()
        return {purpose: self.balance.limit.words(amount) for purpose, amount in spent}

    @property
    def question(self) -> str:
        balance, limit, words = self.balance, self.balance.limit, self.balance.limit.words
        when = {"run": "in this run", "day": "today", "month": "this month"}[limit.period]
        most_on = [f"{amount} on {purpose}" for purpose, amount in self.spent_on.items()][:3]
        question = (
            f"Allow {words(limit.ceiling)} more {when}? {words(balance.spent)} of "
            f"{words(balance.ceiling)} is spent{': ' * bool(most_on)}{', '.join(most_on)}. "
            f"The next model call could take {words(limit.share(self.most))}."
        )
        if limit.period == "run":
            return question
        return f"{question} With no answer, the run goes on with the next {limit.period}'s budget."


def shortfall(
    balances: Iterable[Balance], most: Usage, when_spent: WhenSpent, day: date, ends_by: datetime
) -> Shortfall | None:
    """No run asks or waits for one budget while another would fail it all the same."""
    found = []
    for each in (each for each in balances if not each.could_fit(most)):
        limit, period_end = each.limit, each.limit.period_end(day)
        would_help = {
            "ask": limit.asks and limit.ceiling > 0,
            "wait": period_end < ends_by and limit.share(most) <= limit.ceiling,
        }
        remedy = when_spent if would_help.get(when_spent) else "fail"
        found.append(Shortfall(each, most, period_end, remedy))
    return min(found, key=lambda each: each.remedy != "fail", default=None)


def next_look(started_at: datetime, now: datetime) -> datetime:
    """When a run that found the room reserved looks again: less often as it grows older."""
    return now + min(max((now - started_at) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)


def _close(balance: Balance, reservation: Reservation, used: Usage | None) -> Balance:
    limit, held = balance.limit, balance.reservations
    # Enough for every retry, yet a handler that loses calls in a loop is still stopped.
    is_forgiven = used is None and limit.forgives and held.forgiven < MAX_ATTEMPTS
    cost = limit.share(used) if used else 0 if is_forgiven else reservation.amount
    rest = tuple(each for each in held.open if each.id != reservation.id)
    held = replace(held, open=rest, forgiven=held.forgiven + is_forgiven)
    if (purpose := reservation.purpose) and cost:
        has_place = purpose in held.spent_on or len(held.spent_on) < MAX_PURPOSES
        name = purpose if has_place else "other calls"
        held = replace(held, spent_on=held.spent_on | {name: held.spent_on.get(name, 0) + cost})
    return replace(balance, counted=balance.counted - reservation.amount + cost, reservations=held)


def _with_usage(balance: Balance, more: Usage) -> Balance:
    if balance.limit.period != "run":
        return balance
    held = balance.reservations
    return replace(balance, reservations=replace(held, usage=held.usage + more))
