"""Whether a model call fits a budget, and what its reservation and its settlement change.

A budget's counter holds what is spent and what is reserved, together. The reservations are listed
beside it, and the rest of the counter is spent. So one that outlives its lease needs no repair.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rota.core.entities.action import Action
from rota.core.entities.budget import MICRO, BudgetLeft, Limit, Room
from rota.core.entities.run import Usage
from rota.core.limits import FIRST_LEASE, MAX_ATTEMPTS

# Keeps a counter's list well inside one item.
MAX_RESERVATIONS = 500
NEARLY_SPENT = 0.8
# With a dead worker's lease, the longest wait is under two minutes.
_SHORTEST_WAIT, _LONGEST_WAIT = timedelta(seconds=2), timedelta(seconds=15)
_OLDEST_DOUBTED = 5


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    amount: int
    by: Spender
    made_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Reservations:
    """Those of one counter."""

    open: tuple[Reservation, ...] = ()
    # The rest is kept only for a run's own counter.
    forgiven: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class Balance:
    limit: Limit
    counted: int
    reservations: Reservations

    @property
    def reserved(self) -> int:
        return sum(each.amount for each in self.reservations.open)

    @property
    def spent(self) -> int:
        return self.counted - self.reserved

    @property
    def left(self) -> int:
        return max(0, self.limit.ceiling - self.spent)

    @property
    def is_nearly_spent(self) -> bool:
        return self.limit.period != "run" and self.spent >= NEARLY_SPENT * self.limit.ceiling > 0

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
    balance: Balance, reservation_id: str, by: Spender, most: Usage, now: datetime
) -> Balance:
    amount, held = balance.limit.share(most), balance.reservations
    held = replace(held, open=(*held.open, Reservation(reservation_id, amount, by, now)))
    return _with_usage(Balance(balance.limit, balance.counted + amount, held), most)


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


def refusal(balance: Balance, most: Usage) -> str:
    limit = balance.limit
    cure = " (the default; set the agent's budget.per_run or usd_per_run)" if limit.forgives else ""
    return (
        f"over the limit of {limit}{cure}: {limit.words(balance.left)} left, "
        f"and the next model call could take {limit.words(limit.share(most))}"
    )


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
    return Balance(limit, balance.counted - reservation.amount + cost, held)


def _with_usage(balance: Balance, more: Usage) -> Balance:
    if balance.limit.period != "run":
        return balance
    held = balance.reservations
    return replace(balance, reservations=replace(held, usage=held.usage + more))
