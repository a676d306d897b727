"""Mending an action's past: after an import beside its own runs, or a clock that ran ahead.

Slots skipped under such a clock are decided again when they come. Those that ran get a pause.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from rota.core.entities.action import Action, LiveRun, Pause, Slots
from rota.core.entities.run import Run
from rota.core.ids import run_id
from rota.core.limits import MAX_PAUSES
from rota.core.plan.attempts import ready, request_stop
from rota.core.plan.controls import DELETED_BY
from rota.core.plan.planner import DAY, Plan, Planner
from rota.core.values import replace

_SECOND = timedelta(seconds=1)


def decides_a_slot(action: Action, row: Run) -> bool:
    """Whether a row is of this incarnation's schedule, and stands when the action comes back."""
    return row.id == run_id(row.slot, action.incarnation) and _stands(row)


def restore(action: Action, rows: Iterable[Run], now: datetime) -> Plan:
    """The exported action, less what it has done since, so that nothing runs twice.

    `rows` are the store's for the action's live runs, and the latest that `decides_a_slot`.
    """
    ended = {row.id: row for row in rows if _stands(row)}
    active = (
        # It reads its steps again, as it may have gone further since the export.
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
    backlog = tuple(filter(None, (span.past(slot) for span in action.backlog)))
    waiting = tuple(each for each in action.waiting if each > slot)
    action = replace(action, waiting=waiting, backlog=backlog)
    if action.next_slot is None or action.next_slot > slot:
        return action
    next_slot = action.timetable.next_after(slot)
    return replace(action, next_slot=next_slot, last_slot=slot, stretch=None)


def is_ahead(action: Action, now: datetime) -> bool:
    return action.reached(now) > now or any(_ran_ahead(run, now) for run in action.active)


def rewind(action: Action, rows: Sequence[Run], by: str, now: datetime) -> Plan:
    """`rows` are the scheduled ones that reach `now` or later."""
    planner, since = Planner(action, now), now.replace(microsecond=0)
    for run in action.active:
        if _ran_ahead(run, now):
            request_stop(planner, run, "it ran under a clock that was ahead")
    ran = [row.slot for row in rows if row.attempts]
    ran += [run.slot for run in action.active if run.trigger == "schedule" and run.slot >= since]
    freed = sum(row.count - _count_before(action, row, since) for row in rows if row.reason)
    counters = planner.action.counters
    counters = replace(counters, skipped=max(0, counters.skipped - freed))
    pauses = (*action.pauses, *_ended_pauses(action, rows, by, since))
    rewound = replace(_as_of(planner.action, since), counters=counters, pauses=pauses)
    rewound = _without_slots(rewound, sorted(ran), by)
    planner.action = action if rewound == action else rewound
    return planner.plan()


def cut_short(action: Action, row: Run, now: datetime) -> Run | None:
    """What is left of a row of slots that were not run, once the future is taken out of it."""
    since = now.replace(microsecond=0)
    if not (count := _count_before(action, row, since)):
        return None
    last = action.timetable.last_before(since) if count > 1 else None
    return row.model_copy(update={"count": count, "last_slot": last, "finished_at": now})


def _ran_ahead(run: LiveRun, now: datetime) -> bool:
    times = (run.started_at, *(error.at for error in run.errors))
    return any(time and time > now for time in times)


def _count_before(action: Action, row: Run, since: datetime) -> int:
    last = action.timetable.last_before(since)
    return Slots.of(action.timetable, row.slot, last).count if last and row.slot <= last else 0


def _as_of(action: Action, since: datetime) -> Action:
    schedule = action.schedule
    if action.created_at > since or action.anchor > schedule.anchor_for(since, since):
        action = replace(action, anchor=schedule.anchor_for(since, None))
    timetable = action.timetable
    if (action.next_slot or since) >= since and schedule.enabled:
        action = replace(action, next_slot=timetable.first_from(max(since, action.anchor)))
    if action.last_slot and action.last_slot >= since:
        action = replace(action, last_slot=timetable.last_before(since), stretch=None)
    backlog = (
        replace(span, last=min(span.last, span.timetable.last_before(since) or span.first))
        for span in action.backlog
        if span.first < since
    )
    return replace(
        action,
        created_at=min(action.created_at, since),
        last_run_at=action.last_run_at and min(action.last_run_at, since),
        waiting=tuple(slot for slot in action.waiting if slot < since),
        backlog=tuple(backlog),
        news_at=action.news_at and min(action.news_at, since),
        trouble=action.trouble and replace(action.trouble, tell_again_at=since + DAY),
        inbox=action.inbox and replace(action.inbox, look_at=min(action.inbox.look_at, since)),
        notices=tuple(replace(each, due_at=min(each.due_at, since)) for each in action.notices),
    )


def _ended_pauses(action: Action, rows: Sequence[Run], by: str, since: datetime) -> Iterator[Pause]:
    """The clock made the action forget the pauses whose end it had passed."""
    for row in rows:
        last = row.last_slot or row.slot
        if row.reason == "paused" and not action.pause_at(last):
            reason = "restored by a rewind"
            yield Pause(start=max(row.slot, since), until=last + _SECOND, reason=reason, by=by)


def _without_slots(action: Action, ran: Sequence[datetime], by: str) -> Action:
    """Keep these slots from running a second time."""
    timetable, windows = action.timetable, list[tuple[datetime, datetime]]()
    room = max(1, MAX_PAUSES - len(action.pauses))
    for slot in ran:
        if slot == action.next_slot:
            action = replace(action, last_slot=slot, next_slot=timetable.next_after(slot))
        elif timetable.first_from(slot) != slot or action.pause_at(slot):
            continue
        elif windows and (len(windows) == room or timetable.next_after(windows[-1][1]) == slot):
            windows[-1] = (windows[-1][0], slot)
        else:
            windows.append((slot, slot))
    reason = "already run, under a clock that was ahead"
    pauses = (
        Pause(start=first, until=last + _SECOND, reason=reason, by=by) for first, last in windows
    )
    return replace(action, pauses=(*action.pauses, *pauses))
