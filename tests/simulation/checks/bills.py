"""What the provider charges for each model call, kept apart from Rota's own counters."""

from dataclasses import dataclass
from datetime import date, datetime

from rota.core.limits import LEASE_GRACE
from tests.simulation.checks.step import require

# Micro-dollars a token, which is dollars a million.
PRICE = {"input": 3, "output": 15}


def cost(unit, tokens):
    taken, given = tokens
    return taken + given if unit == "tokens" else taken * PRICE["input"] + given * PRICE["output"]


@dataclass(eq=False)
class Call:
    """From just before its reservation. Tokens are pairs: in, and out."""

    run: str
    agent: str
    most: tuple
    began: datetime
    lease_ends: datetime
    billed: tuple = (0, 0)
    is_lost: bool = False
    is_unsettled: bool = False
    # When its handler was last heard of, if that was after a clean end to the call.
    ended: datetime | None = None
    # Of its budgets. None if it was midnight while Rota decided on it.
    day: date | None = None

    def at_most_spent(self, asker, now):
        """The most that Rota may count as spent on this call while it decides on another."""
        # A handler is killed at its deadline, and its lease ends with that outcome.
        is_over = self.lease_ends - LEASE_GRACE <= now or (
            self.run == asker.run and self.lease_ends < asker.lease_ends
        )
        is_unknown = self.is_lost or self.is_unsettled or (is_over and not self.ended)
        return self.most if is_unknown else self.billed


class Bills:
    """`ceilings` has one for each unit and scope: a run, an agent or the user."""

    def __init__(self, ceilings):
        self.ceilings, self.calls = ceilings, []
        # By approval, the budget that its owner has said yes to, and when Rota confirmed that.
        self.yeses, self.confirmed = {}, {}

    def ceiling(self, call, unit, scope, *, is_sure=False):
        """A yes may count from when it is sent, and must from when it is confirmed."""
        budget = (unit, scope, call.run if scope == "run" else (call.agent, call.day))
        given = [name for name, each in self.yeses.items() if each == budget]
        sure = [name for name in given if self.confirmed.get(name, call.began) < call.began]
        return self.ceilings[unit, scope] * (1 + len(sure if is_sure else given))

    def charge(self, call, tokens):
        call.billed = tokens
        for unit, scope in self.ceilings:
            ceiling = self.ceiling(call, unit, scope)
            total = sum(cost(unit, each.billed) for each in self._sharing(call, scope))
            require(total <= ceiling, "a budget is a ceiling", "{} of {} {}", total, ceiling, unit)

    def turned_away(self, call, now):
        def is_short(unit, scope):
            others = (each for each in self._sharing(call, scope, None) if each is not call)
            spent = sum(cost(unit, each.at_most_spent(call, now)) for each in others)
            return spent + cost(unit, call.most) > self.ceiling(call, unit, scope, is_sure=True)

        has_cause = not call.day or any(is_short(*budget) for budget in self.ceilings)
        require(has_cause, "what fits is not turned away", "run {}", call.run)

    def check_usage(self, run_key, usage):
        billed = sum(cost("usd", each.billed) for each in self.calls if each.run == run_key)
        shown = round(usage.usd * 10**6)
        require(shown >= billed, "usage is not understated", "{} of {}", shown, billed)

    def _sharing(self, call, scope, *other_days):
        days = {call.day, *other_days} if call.day else ()
        return (
            each
            for each in self.calls
            if scope == "user" or getattr(each, scope) == getattr(call, scope)
            if scope == "run" or each.day in days
        )
