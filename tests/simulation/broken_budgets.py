"""The rules of budgets, each with a patch that breaks it."""

from dataclasses import replace
from unittest.mock import patch

from rota.core.entities.run import Usage
from rota.core.plan import attempts, budgets
from rota.core.plan.budgets import Balance
from rota.ports.store import Add, Expect
from rota.storage import budgets as stored
from rota.storage import keys
from rota.storage.budgets import RunBudgets
from rota.storage.steps import RunItems
from tests.simulation.rules import around, breaks
from tests.simulation.spending import simulate_asking, simulate_spending

CEILING, FITS = "a budget is a ceiling", "what fits is not turned away"


def overspends(check, seed=0):
    return breaks(check, seed, world=simulate_spending)


@overspends(CEILING, seed=1)
def reserved_room_is_taken():
    return [patch.object(Balance, "fits", Balance.could_fit)]


@overspends(CEILING, seed=25)
def reservation_is_conditional():
    def commit(real, self, read, after):
        return real(self, [each._replace(expect=Expect.ANYTHING) for each in read], after)

    return [around(RunBudgets, "_commit", commit)]


@overspends(CEILING)
def lost_call_is_charged():
    def close(real, balance, reservation, used):
        return real(balance, reservation, used or Usage())

    return [around(budgets, "_close", close)]


@overspends(CEILING, seed=14)
def refund_is_made_once():
    def settle(real, balance, name, most, used):
        if balance.holds(name) or not used:
            return real(balance, name, most, used)
        return replace(balance, counted=balance.counted - balance.limit.share(most - used))

    return [around(budgets, "settle", settle)]


@overspends(FITS, seed=21)
def reserved_room_is_waited_for():
    return [patch.object(Balance, "could_fit", Balance.fits)]


@overspends(FITS)
def unused_room_is_given_back():
    def settle(real, balance, name, most, used):
        return real(balance, name, most, most)

    return [around(budgets, "settle", settle)]


@overspends(FITS, seed=12)
def reservation_is_looked_for():
    return [patch.object(Balance, "holds", lambda self, name: False)]


@breaks(CEILING, seed=4, world=simulate_asking)
def yes_is_for_one_period():
    def key(real, user, counter):
        return real(user, counter.rpartition("#")[0])

    return [around(keys, "top_ups", key)]


@breaks(CEILING, seed=3, world=simulate_asking)
def yes_cannot_raise_a_quota():
    def limits(real, *arguments):
        return [replace(each, asks=True) for each in real(*arguments)]

    return [around(stored, "quota_limits", limits)]


@breaks(FITS, seed=1, world=simulate_asking)
def yes_is_committed_with_its_amount():
    def writes(real, *arguments):
        return tuple(each for each in real(*arguments) if not isinstance(each, Add))

    return [around(RunItems, "writes", writes)]


@overspends("all drains", seed=15)
def reservation_ends_with_its_lease():
    return [patch.object(budgets, "as_of", lambda balance, *arguments: balance)]


@overspends("work is not skipped")
def run_that_paid_is_not_skipped():
    def turn_away(real, planner, run, *arguments):
        return real(planner, replace(run, errors=(), usage=Usage()), *arguments)

    return [around(attempts, "_turn_away", turn_away)]


@overspends("usage is not understated", seed=0)
def lost_attempt_adds_its_usage():
    return [patch.object(RunItems, "usage", lambda self, at_least: at_least)]
