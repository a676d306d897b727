"""Bringing an action back from an export into a store where it went on running afterwards."""

from collections.abc import Iterable
from datetime import datetime

from rota.core.copying import replace
from rota.core.entities.action import Action
from rota.core.entities.run import Run
from rota.core.ids import run_id
from rota.core.plan.planner import Plan, Planner


def decides_a_slot(action: Action, row: Run) -> bool:
    """Whether a row is of this incarnation's schedule, and stands when the action comes back."""
    return row.id == run_id(row.slot, action.incarnation) and _stands(row)


def restore(action: Action, rows: Iterable[Run], now: datetime) -> Plan:
    """The exported action, less what it has done since, so that nothing runs twice.

    `rows` are the store's for the action's live runs, and the latest that `decides_a_slot`.
    """
    ended = {row.id: row for row in rows if _stands(row)}
    restored = replace(
        action,
        active=tuple(run for run in action.active if run.id not in ended),
        triggered=tuple(run for run in action.triggered if run.id not in ended),
        later=tuple(run for run in action.later if run.id not in ended),
    )
    decided = [row.last_slot or row.slot for row in ended.values() if decides_a_slot(action, row)]
    if decided:
        restored = _past(restored, max(decided))
    planner = Planner(action, now)
    planner.action = action if restored == action else restored
    return planner.plan()


def _stands(row: Run) -> bool:
    """What the delete cancelled before it began is still to be run."""
    return row.status != "cancelled" or row.attempts > 0


def _past(action: Action, slot: datetime) -> Action:
    backlog = tuple(
        replace(span, first=max(span.first, following))
        for span in action.backlog
        if (following := span.timetable.next_after(slot))
    )
    waiting = tuple(each for each in action.waiting if each > slot)
    action = replace(action, waiting=waiting, backlog=backlog)
    if action.next_slot is None or action.next_slot > slot:
        return action
    next_slot = action.timetable.next_after(slot)
    return replace(action, next_slot=next_slot, last_slot=slot, stretch=None)
