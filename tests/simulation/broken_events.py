"""The rules of events, each with a patch that breaks it."""

from dataclasses import replace
from unittest.mock import patch

from rota.core.plan import starts
from rota.core.plan.planner import Planner
from rota.storage.events import Events
from tests.simulation.arriving import LOST, ONCE, simulate_arriving
from tests.simulation.rules import around, breaks


@breaks(LOST, seed=5, world=simulate_arriving)
def rung_inbox_is_looked_at_twice():
    def take(real, planner, look):
        planner.action = replace(planner.action, inbox=replace(planner.action.inbox, is_rung=False))
        return real(planner, look)

    return [around(starts, "take", take)]


@breaks(LOST, seed=0, world=simulate_arriving)
def skipped_run_gives_events_back():
    def release(real, planner, run, row):
        real(planner, run, row.model_copy(update={"status": "failed"}))
        return row

    return [around(Planner, "_release_events", release)]


@breaks(ONCE, seed=0, world=simulate_arriving)
def ended_runs_events_are_put_away():
    return [patch.object(Events, "put_away", lambda events: None)]
