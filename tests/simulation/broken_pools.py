"""The rules of pools and quotas, each with a patch that breaks it."""

from dataclasses import replace
from unittest.mock import patch

from rota.core.plan import attempts
from rota.engine.worker import _Claiming
from rota.ports.store import Delete, Expect, Put
from rota.storage import admission, ledger, pools
from rota.storage.admission import Admission
from rota.storage.pools import PoolItems
from tests.simulation.checks.places import IDLE, LOST, PRIORITY, QUOTA, RATE, SIZE, STARVED
from tests.simulation.rules import around, breaks
from tests.simulation.sharing import simulate_sharing


def crowds(check, seed=1):
    return breaks(check, seed, world=simulate_sharing)


def _mirrored(change):
    return [around(ledger, "mirror", lambda real, *args: [*filter(None, map(change, real(*args)))])]


@crowds(SIZE)
def place_is_taken_once():
    return _mirrored(lambda each: Put(each.item, Expect.ANYTHING) if type(each) is Put else each)


@crowds(SIZE, seed=11)
def shrunk_pool_counts_all_holders():
    def free_permit(real, pool, size, taken, draw):
        return real(pool, size, {number for number in taken if number < size}, draw)

    return [
        around(admission, "free_permit", free_permit),
        patch.object(admission.Vacancies, "_has_room", lambda *arguments: True),
    ]


@crowds(SIZE, seed=81)
def killed_handler_keeps_its_place():
    return _mirrored(lambda each: Delete(each.key) if _is_kept(each) else each)


def _is_kept(write):
    return type(write) is Put and write.item.expires_at


@crowds(LOST, seed=2)
def delete_frees_places():
    def mirror(real, records, before, plan, deletes):
        return [] if deletes else real(records, before, plan, deletes)

    def clear(real, pools, items):
        real(pools, [each for each in items if "place#" not in each.key.sort])

    return [around(ledger, "mirror", mirror), around(PoolItems, "clear", clear)]


@crowds("all drains", seed=5)
def lost_attempt_frees_its_place():
    def mirror(real, records, before, plan, deletes):
        errors = (error.error for run in plan.action.active for error in run.errors[-1:])
        is_lost = attempts._LOST.error in errors
        writes = real(records, before, plan, deletes)
        return [each for each in writes if not (is_lost and "place#" in each.key.sort)]

    return [around(ledger, "mirror", mirror), patch.object(Admission, "_audit", lambda *_: None)]


@crowds(IDLE)
def freer_wakes_the_next():
    def follow(real, self, before, after):
        if pools.waiters(after):
            real(self, before, after)

    return [around(Admission, "follow", follow)]


@crowds(RATE, seed=3)
def start_is_logged_with_its_claim():
    def one_more(real, self, now):
        return real(self, now)[:1]

    return [around(pools.StartLog, "one_more", one_more)]


@crowds(IDLE, seed=66)
def waiter_checks_when_the_rate_allows():
    return [patch.object(Admission, "_await_rate", lambda *arguments: False)]


@crowds(STARVED)
def lightest_user_is_next():
    def heaviest(waiting, under_way, weights):
        return min(waiting, key=lambda user: user != "heavy", default=None)

    def all_at_once(real, *arguments):
        yield {user: heads for batch in real(*arguments) for user, heads in batch.items()}

    return [
        patch.object(admission, "next_user", heaviest),
        around(admission.Vacancies, "_rivals", all_at_once),
    ]


@crowds(PRIORITY)
def line_is_in_order_of_priority():
    return [patch.object(pools, "rank", lambda priority: 0)]


@crowds(QUOTA, seed=13)
def run_is_counted_with_its_claim():
    def decide(real, self, action, now):
        decision = real(self, action, now)
        self.counts = decision.writes
        return replace(decision, writes=())

    def claim(real, self, committed):
        self._records.store.commit(self.counts) if self.counts else None
        return real(self, committed)

    return [around(_Claiming, "decide", decide), around(_Claiming, "claim", claim)]
