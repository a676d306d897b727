"""The rules of child runs, each with a patch that breaks it."""

from dataclasses import replace
from unittest.mock import patch

from rota.core.plan import children
from rota.engine import attempt
from rota.ports.store import Delete, Expect, Put
from rota.storage.children import Lanes
from tests.simulation.broken_budgets import CEILING
from tests.simulation.families import ONCE, ORPHAN, simulate_families
from tests.simulation.rules import around, breaks


def fans_out(check, seed=0):
    return breaks(check, seed, world=simulate_families)


@fans_out(CEILING)
def children_share_one_budget():
    return [patch.object(attempt, "root_run", lambda run_id: run_id)]


@fans_out(ONCE, seed=3)
def child_is_taken_once():
    def unguarded(write):
        return replace(write, expect=Expect.ANYTHING) if isinstance(write, Put | Delete) else write

    def decide(real, *arguments):
        decision = real(*arguments)
        return replace(decision, writes=[*map(unguarded, decision.writes)])

    return [around(Lanes, "decide", decide)]


@fans_out(ORPHAN, seed=1)
def lane_checks_that_its_parent_lives():
    class Everything(set):
        def __contains__(self, batch):
            return True

    return [patch.object(children, "wanted_batches", lambda action: Everything())]


@fans_out("all drains")
def last_child_wakes_the_parent():
    return [patch.object(children, "ready", lambda run, now: run)]
