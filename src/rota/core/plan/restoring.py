"""Bringing an action back from an export into a store where it went on running afterwards."""

from collections.abc import Iterable
from datetime import datetime

from rota.core.copying import replace
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.run import Run
from rota.core.ids import run_id
from rota.core.plan.lifecycle import DELETED_BY
from rota.core.plan.planner import Plan, Planner
from rota.core.plan.waits import ready


def decides_a_slot(action: Action, row: Run) -> bool:
    """Whether a row is of this incarnation's schedule, and stands when the action comes back."""
    return row.id == run_id(row.slot, action.incarnation) and _stands(row)


def restore(action: Action, rows: Iterable[Run], now: datetime) -> Plan:
    """The exported action, less what it has done since, so that nothing runs twice.

    `rows` are the store's for the action's live runs, and the latest that `decides_a_slot`.
    """
    ended = {row.id: row for row in rows if _stands(row)}
    active = (
        # It looks at its steps again, as it may have gone further since the export.
        ready(run, now) if run.id in ended else run
        for run in action.active
        if run.id not in ended or _can_go_on(run, ended[run.id])
    )
    restored = replace(
        action,
        active=tuple(active),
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


def _can_go_on(run: LiveRun, row: Run) -> bool:
    """One that was waiting has its work in saved steps, unless more than the delete ended it."""
    return run.has_suspended and run.token is None and (row.error or "").startswith(DELETED_BY)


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
