"""Creating, editing and deleting an action."""

from datetime import datetime, timedelta

from rota.core.copying import replace
from rota.core.entities.action import Action
from rota.core.entities.agent import Origin
from rota.core.entities.definition import Definition
from rota.core.entities.run import Outcome
from rota.core.plan.attempts import end, settle
from rota.core.plan.planner import Plan, Planner
from rota.timing import Interval

DELETED_BY = "the action was deleted by"


def create(action: Action, now: datetime) -> Plan:
    planner = Planner(action, now)
    _restart(planner, anchor=action.schedule.anchor_for(now, action.last_run_at))
    return planner.plan()


def edit(
    action: Action, definition: Definition, origin: Origin, named_grant: str | None, now: datetime
) -> Plan:
    planner = settle(action, now, within_jitter=True)
    old, new = action.schedule, definition.schedule
    if old.enabled and not new.enabled:
        reason = "the action was disabled"
        for run in planner.action.active:
            if run.started_at is None and run.is_unbidden:
                end(planner, run, "cancelled", Outcome("failed", error=reason))
        planner.cancel_waiting(reason)
    planner.action = replace(
        planner.action, definition=definition, origin=origin, named_grant=named_grant
    )
    last_slot = planner.action.last_slot
    if not _same_grid(action, definition, now) or (last_slot is None and not old.enabled):
        _restart(planner, anchor=new.anchor_for(now, last_slot or action.last_run_at))
    elif (old.timetable(action.anchor), old.enabled) != (new.timetable(action.anchor), new.enabled):
        _restart(planner, anchor=action.anchor)
    return planner.plan()


def delete(action: Action, by: str, now: datetime) -> Plan:
    """The last rows of an action. The plan's action is to be deleted rather than written."""
    planner = settle(action, now, within_jitter=True)
    reason = f"{DELETED_BY} {by}"
    for run in (*planner.action.active, *planner.action.triggered, *planner.action.later):
        end(planner, run, "cancelled", Outcome("failed", error=reason))
    planner.cancel_waiting(reason)
    return planner.plan()


def _same_grid(action: Action, definition: Definition, now: datetime) -> bool:
    old, new = action.schedule, definition.schedule
    if isinstance(old.rule, Interval) and isinstance(new.rule, Interval):
        # Dropping a `start_at` that has passed moves nothing; dropping one to come ends the wait.
        dropped_a_past_start = new.start is None and (old.start or now) <= now
        return old.rule.every == new.rule.every and (new.start == old.start or dropped_a_past_start)
    return old.rule == new.rule


def _restart(planner: Planner, anchor: datetime) -> None:
    """Have the schedule name its slots from this moment on, and none that was already decided."""
    action = replace(planner.action, anchor=anchor, stretch=None)
    earliest = planner.now.replace(microsecond=0)
    if action.last_slot is not None:
        earliest = max(earliest, action.last_slot + timedelta(seconds=1))
    if isinstance(action.schedule.rule, Interval):
        earliest = max(earliest, anchor)
    next_slot = action.timetable.first_from(earliest) if action.schedule.enabled else None
    planner.action = replace(action, next_slot=next_slot)
