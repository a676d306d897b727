"""What becomes of the room that a killed worker's calls had reserved."""

from dataclasses import replace
from datetime import timedelta

import pytest

import rota
from rota.core.entities.run import Usage
from rota.core.ids import ActionRef
from rota.core.limits import LATER_LEASE
from rota.core.plan.budgets import next_look
from rota.ports.runtime import WakeUp
from rota.sdk.context import runtime_of
from rota.testing import context
from rota.wiring.host import RunHost
from tests.engine.test_budgets import Line, set_up, start, web
from tests.support.world import World

__all__ = ["web"]


@pytest.mark.parametrize("alive", [0, 6])
def test_the_room_that_many_dead_workers_held_is_settled_whatever_their_timeout(alive, web):
    budget = {"per_day": 1500 * (alive + 10)}
    world = set_up(budget)
    for number in range(alive + 10):
        name = f"a{number}"
        start(world, name, schedule={"at": "manual", "timeout": "1h", "maxAttempts": 1})
        is_alive, wake_up = number < alive, WakeUp(ActionRef("default", name))
        [claim] = world.claims() if is_alive else [world.app.worker.claim(wake_up)]
        job = replace(
            runtime_of(context(agent={"id": "scout", "budget": budget})).job,
            action_id=name,
            run_id=claim.committed.plan.start.id,
            idempotency_key=name,
            deadline=world.clock.now() + timedelta(hours=1),
        )
        RunHost(world.app, job, Line()).budgets.reserve(Usage(1500))

    def left():
        return world.call("GET", "/agents/scout")["budgetLeft"]["perDay"]

    assert left() == budget["per_day"]
    start(world, "b", type="pay-much", tokens=1500 * alive + 1)
    world.run_for("50s")
    assert world.runs("b")[0]["waitingFor"]["kind"] == "budget"
    world.run_for("20s")
    assert (world.runs("b")[0]["status"], left()) == ("skipped", 1500 * alive)


@pytest.mark.parametrize("ending", ["failed", "cancelled", "terminated"])
def test_a_run_shows_the_calls_of_a_last_attempt_that_gave_no_outcome(ending):
    world = set_up({"usd_per_day": 1})
    schedule = {"cron": "* * * * *", "maxAttempts": 1, "overlapPolicy": "terminate"}
    world.create(schedule=schedule, type="pay", config={"calls": 3}, body={"agentId": "scout"})
    world.advance("30s" if ending == "terminated" else "1s")
    claim = world.app.worker.claim(WakeUp(ActionRef("default", "a")))
    attempt = world.app.worker.attempt(claim, run := claim.committed.plan.start, None)
    # Its worker dies before it can commit.
    attempt.saving()
    if ending == "cancelled":
        world.call("POST", f"/actions/a/runs/{run.id}/cancel")
    world.run_for("58s")
    shown = world.call("GET", f"/actions/a/runs/{run.id}")
    assert (shown["status"], shown["usage"]["usd"]) == (ending, 0.006)
    if ending == "failed":
        assert world.action()["trouble"]["usage"]["usd"] == 0.006


def test_the_oldest_waiting_run_sees_a_dead_workers_lease_end_within_two_minutes():
    now = World().clock.now()
    assert next_look(now - timedelta(days=9), now + LATER_LEASE) < now + timedelta(minutes=2)


@rota.handler("pay-much")
def pay_much(ctx, config):
    with ctx.spend(input_tokens=config["tokens"], output_tokens=0):
        pass
