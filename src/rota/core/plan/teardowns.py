"""Stopping what a run had started elsewhere, when the run has ended without its handler's say.

The commit that ends such runs also writes a teardown. That is an unlisted action with no slots and
no history, whose active runs are copies of them. It outlives a deleted action and holds up no new
run, yet it is woken, leased and retried as any action is. Each handler is replayed as far as its
open polls, which call their `on_cancel`. With nothing left to do, the teardown is deleted.
"""

from datetime import datetime, timedelta

from rota.core.copying import replace
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.run import AttemptError
from rota.core.limits import KILL_BEFORE_LEASE_ENDS
from rota.core.plan.attempts import settle
from rota.core.plan.planner import Plan

# No id that a user gives can hold this.
_SEPARATOR = "+"
# Its attempts span seven minutes, for which the deletion of its user has to wait.
_POLICIES = {"max_attempts": 5, "retry_delay": timedelta(seconds=5), "pause_after_failures": None}
# For a machine that was switched off meanwhile.
_WORTH_DOING_FOR = timedelta(days=30)


def set_cleans_up(action: Action, run_id: str, attempt: int, value: bool, now: datetime) -> Plan:
    """Note whether a running attempt has work elsewhere that is to be stopped if the run ends."""
    planner = settle(action, now)
    for run in planner.action.active:
        if run.token and (run.id, run.attempts) == (run_id, attempt) and run.cleans_up != value:
            planner.replace_run(replace(run, cleans_up=value))
    return planner.plan()


def teardown_of(plan: Plan) -> Action:
    action, ended = plan.action, plan.abandoned
    schedule = action.schedule.model_copy(update=_POLICIES)
    teardown = Action(
        user=action.user,
        id=f"{action.id}{_SEPARATOR}{ended[0].id}",
        tears_down=action.id,
        incarnation=action.incarnation,
        definition=action.definition.model_copy(update={"schedule": schedule, "pool": None}),
        origin=action.origin,
        named_grant=action.named_grant,
        created_at=action.created_at,
        anchor=action.anchor,
        last_success=action.last_success,
        active=tuple(map(_to_stop, ended)),
    )
    return replace(teardown, wake_at=min(run.until for run in teardown.active))


def is_teardown(action_id: str) -> bool:
    return _SEPARATOR in action_id


def _to_stop(run: LiveRun) -> LiveRun:
    """The run, ready for an attempt after its last, so that the log goes on where it ended."""
    now = run.until.replace(microsecond=0)
    return replace(
        run,
        token=None,
        # A handler that is still running may yet start the work, until its worker kills it.
        until=now + KILL_BEFORE_LEASE_ENDS if run.token else now,
        ends_by=now + _WORTH_DOING_FOR,
        errors=(AttemptError(attempt=run.attempts, at=now, error="the run has ended"),),
        progressed_in=run.attempts,
        stop_requested_at=None,
        waiting_for=None,
        cleans_up=False,
        logged=0,
        places=(),
        in_line_since=None,
    )
