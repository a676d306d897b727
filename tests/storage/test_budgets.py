"""Reservations on each store, with replies lost and rivals in between."""

from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import pytest

from rota.core.entities.budget import Quota, agent_limits
from rota.core.entities.run import Usage
from rota.core.errors import OverBudget, Unavailable
from rota.ports.host import RoomReserved
from rota.sdk.context import runtime_of
from rota.storage.budgets import RunBudgets, balances
from rota.storage.users import Quotas
from rota.testing import context
from tests.support.stores import any_world

__all__ = ["any_world"]

JOB = runtime_of(context(agent={"budget": {"per_day": 100_000}})).job


def budgets(world, **job):
    records, quotas = world.app.operations.ledger.records, Quotas(Quota(), Quota())
    return RunBudgets(
        records,
        replace(JOB, **job),
        quotas,
        timedelta(days=1),
        report=[].append,
        tell=[].append,
        has_lease=lambda _: True,
    )


def held(world):
    limits = agent_limits("agent", JOB.agent.budget, world.clock.now().date())
    with patch("rota.storage.budgets.has_lease", return_value=True):
        [balance] = balances(world.app.operations.ledger.records, "default", limits)
    return balance.spent, balance.reserved


@pytest.mark.parametrize("reply", [False, Unavailable("lost")])
def test_a_request_whose_reply_is_lost_neither_takes_nor_refunds_twice(any_world, reply):
    commit = any_world.store.commit

    def unanswered(writes):
        assert commit(writes)
        if reply:
            raise reply
        return reply

    with patch.object(any_world.store, "commit", unanswered):
        settle = budgets(any_world).reserve(Usage(900))
        assert held(any_world) == (0, 900)
        settle(Usage(200))
        settle(Usage(200))
    assert held(any_world) == (200, 0)


def test_a_refund_between_two_reads_is_not_taken_for_spending(world):
    """The rival's reservation is in the counter when it is read, but never in the list."""
    get, steps = world.store.get, []
    rival = budgets(world, run_id="rival", idempotency_key="rival")
    budgets(world, run_id="earlier", idempotency_key="earlier").reserve(Usage(30_000))(
        Usage(30_000)
    )

    def interleaved(keys):
        items = get(keys)
        with patch.object(world.store, "get", get):
            if not steps:
                steps.append(rival.reserve(Usage(50_000)))
            elif len(steps) == 1:
                steps.append(steps[0](Usage()))
        return items

    with patch.object(world.store, "get", interleaved):
        budgets(world).reserve(Usage(40_000))
    assert held(world) == (30_000, 40_000)


def test_a_run_reads_its_budgets_again_only_once_another_has_used_them(world):
    own, rival = budgets(world), budgets(world, run_id="rival", idempotency_key="rival")
    own.reserve(Usage(10_000))(Usage(1000))
    with patch.object(world.store, "get", side_effect=AssertionError):
        settle = own.reserve(Usage(10_000))
    others = rival.reserve(Usage(80_000))
    settle(Usage(1000))
    with pytest.raises(RoomReserved):
        own.reserve(Usage(30_000))
    assert held(world) == (2000, 80_000)
    rival.reserve(Usage(1))
    others(Usage())
    own.reserve(Usage(30_000))


def test_a_retry_does_not_wait_for_the_attempt_that_it_replaces(world):
    budgets(world).reserve(Usage(10_000))
    with pytest.raises(RoomReserved, match="tokens a day"):
        budgets(world).reserve(Usage(95_000))
    budgets(world, attempt=2).reserve(Usage(30_000))
    assert held(world) == (10_000, 30_000)


def test_the_default_limit_of_a_run_gives_way_to_any_budget(world):
    budgets(world).reserve(Usage(60_000))
    with pytest.raises(OverBudget, match="the default"):
        budgets(world, agent=None, idempotency_key="other").reserve(Usage(60_000))


def test_a_handler_that_loses_calls_in_a_loop_is_not_forgiven_for_ever(world):
    own = budgets(world, agent=None)
    for _ in range(11):
        own.reserve(Usage(30_000))(None)
    with pytest.raises(OverBudget, match=r"budget\.per_run"):
        own.reserve(Usage(30_000))
