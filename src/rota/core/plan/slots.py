"""Deciding due slots: each is skipped with a reason, or set to wait for its turn.

A slot passes three tests in order: pauses, the catch-up policy and the overlap policy. Slots are
handled as ranges, so a year's outage costs no more than a minute's.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from rota.core.entities.action import NEVER, Action, Pause, Slots
from rota.core.limits import MAX_ACTIVE_RUNS, MAX_BACKLOG_SPANS, MAX_WAITING_SLOTS, OUTAGE
from rota.core.plan.planner import Plan, Planner, owed_at
from rota.core.values import replace
from rota.timing import Timetable

_INSTANT = timedelta(microseconds=1)
_NOT_RUNNING = "no worker looked at the action in time"
# Policies under which a few overdue slots all run, since none of them would displace another.
_RUN_EVERY_SLOT = ("allow", "buffer_all")
# Active and waiting runs together.
_CAPACITY = {"allow": MAX_ACTIVE_RUNS, "buffer": 2, "buffer_all": 1 + MAX_WAITING_SLOTS}


def as_of(action: Action, now: datetime) -> Plan:
    """For readers: the action with the slots decided whose fate an active run has sealed."""
    if not action.active:
        return Plan(action)
    planner = Planner(action, now)
    decide_blocked(planner)
    plan = planner.plan()
    return replace(plan, action=replace(plan.action, wake_at=action.wake_at))


def decide_blocked(planner: Planner) -> None:
    """Decide the slots that fell due before any wake-up was owed: those that met a run."""
    if planner.action.active:
        blocked = _take(planner, min(planner.now, owed_at(planner.action) - _INSTANT))
        for slots, pause in _by_pause(planner.action, blocked):
            if pause:
                planner.skip(slots, "paused", pause_detail(pause))
            else:
                _arrive(planner, slots)


def decide_overdue(planner: Planner, *, within_jitter: bool = False) -> None:
    """Decide the remaining due slots, which have waited for a wake-up, briefly or for long."""
    action, now = planner.action, planner.now
    stalled = not action.active and now - (action.wake_at or now) > OUTAGE
    if stalled and action.waiting and action.schedule.catch_up == "none":
        planner.skip_waiting("missed", _NOT_RUNNING)
    parts = list(_by_pause(action, _take(planner, now, within_jitter)))
    newest = max((slots.last for slots, pause in parts if not pause), default=NEVER)
    for slots, pause in parts:
        if pause:
            planner.skip(slots, "paused", pause_detail(pause))
        elif action.schedule.catch_up == "all":
            _catch_up_all(planner, slots)
        else:
            _catch_up_latest(planner, slots, newest, stalled)
    _release_later_runs(planner)
    _forget_pauses(planner)


def _release_later_runs(planner: Planner) -> None:
    for run in [each for each in planner.action.later if each.slot <= planner.now]:
        action = planner.action
        planner.action = replace(action, later=action.later[1:], triggered=(*action.triggered, run))
        if not action.schedule.enabled:
            row = planner.row(run, "cancelled")
            planner.end(run, row.model_copy(update={"detail": "the action was disabled"}))


def _take(planner: Planner, until: datetime, within_jitter: bool = False) -> Slots | None:
    """Consume the undecided slots that are due by `until`."""
    action = planner.action
    first = action.next_slot
    if first is None or first > until:
        return None
    timetable = action.timetable
    last, following = first, timetable.next_after(first)
    if following is not None and following <= until:
        last = timetable.last_until(until) or first
        following = timetable.next_after(last)
    if not within_jitter and action.due_at(last) > until:
        if last == first:
            return None
        last, following = timetable.last_before(last) or first, last
    planner.action = replace(action, last_slot=last, next_slot=following)
    return Slots.of(timetable, first, last)


def _split(timetable: Timetable, slots: Slots, at: datetime) -> tuple[Slots | None, Slots | None]:
    """Those before `at`, and the rest."""
    if at <= slots.first:
        return None, slots
    if at > slots.last:
        return slots, None
    before = Slots.of(timetable, slots.first, timetable.last_before(at) or slots.first)
    first = timetable.first_from(at) or slots.last
    return before, Slots(first, slots.last, slots.count - before.count)


def _by_pause(action: Action, slots: Slots | None) -> Iterator[tuple[Slots, Pause | None]]:
    """The slots in parts, in order, each with the pause that covers it."""
    while slots is not None:
        first, pause = slots.first, action.pause_at(slots.first)
        if pause is not None:
            edge = pause.until or NEVER
        else:
            edge = min((each.start for each in action.pauses if each.start > first), default=NEVER)
        head, slots = _split(action.timetable, slots, edge)
        if head:
            yield head, pause


def pause_detail(pause: Pause) -> str:
    return f"paused by {pause.by}" + (f": {pause.reason}" if pause.reason else "")


def _forget_pauses(planner: Planner) -> None:
    action = planner.action
    decided_to = min(planner.now, action.next_slot or NEVER)
    kept = tuple(pause for pause in action.pauses if (pause.until or NEVER) > decided_to)
    if kept != action.pauses:
        planner.action = replace(action, pauses=kept)


def _is_late(planner: Planner, slot: datetime) -> bool:
    return planner.now - planner.action.due_at(slot) > OUTAGE


def _catch_up_latest(planner: Planner, slots: Slots, newest: datetime, stalled: bool) -> None:
    """`latest` and `none`, which differ only in whether a late slot may be the one that runs."""
    action, schedule = planner.action, planner.action.schedule
    late = _is_late(planner, slots.first)
    if schedule.overlap_policy not in _RUN_EVERY_SLOT:
        runs_from = newest
    elif not late:
        runs_from = slots.first
    else:
        runs_from = _first_not_late(planner) if schedule.catch_up == "none" else newest
    if schedule.catch_up == "none" and _is_late(planner, slots.last):
        runs_from = NEVER
    missed, current = _split(action.timetable, slots, runs_from)
    # Slots that were left waiting with nothing in their way are overdue too, and older.
    queues = schedule.overlap_policy in _CAPACITY and not (stalled or late)
    is_superseded = current is not None or schedule.catch_up == "latest"
    if is_superseded and action.waiting and not (action.active or queues):
        planner.skip_waiting("missed", _NOT_RUNNING)
    if missed:
        planner.skip(missed, "missed", _NOT_RUNNING)
    if current:
        _arrive(planner, current)


def _first_not_late(planner: Planner) -> datetime:
    cutoff = planner.now - OUTAGE
    # Of the slots before the cutoff, only the last can have been jittered past it.
    slot = planner.action.timetable.last_before(cutoff)
    return slot if slot is not None and not _is_late(planner, slot) else cutoff


def _catch_up_all(planner: Planner, slots: Slots) -> None:
    if slots.count == 1 and not _is_late(planner, slots.first):
        _arrive(planner, slots)
    else:
        _join_backlog(planner, slots)


def _join_backlog(planner: Planner, slots: Slots) -> None:
    action = planner.action
    backlog, span = list(action.backlog), action.span(slots.first, slots.last)
    if backlog and action.span(backlog[-1].first, backlog[-1].last) == backlog[-1]:
        # A span ignores `start_at`, so the slots that one passes over would be in it.
        follows = span.timetable.next_after(backlog[-1].last) == slots.first
        span = replace(span, first=backlog.pop().first) if follows else span
    oldest = planner.now - action.schedule.catch_up_window
    kept = []
    for each in [*backlog, span]:
        missed, rest = _split(each.timetable, each.slots, oldest)
        if missed:
            planner.skip(missed, "missed", "older than the catch-up window")
        if rest:
            kept.append(replace(each, first=rest.first))
    if len(kept) > MAX_BACKLOG_SPANS:
        planner.skip(kept.pop(0).slots, "missed", "too many outages to catch up on")
    planner.action = replace(planner.action, backlog=tuple(kept))


def _arrive(planner: Planner, slots: Slots) -> None:
    """Apply the overlap policy."""
    action, policy = planner.action, planner.action.schedule.overlap_policy
    if action.backlog and action.schedule.catch_up == "all":
        _join_backlog(planner, slots)
    elif policy in ("cancel", "terminate"):
        older, _ = _split(action.timetable, slots, slots.last)
        planner.skip_waiting("overlap", "a newer slot took its place")
        if older:
            planner.skip(older, "overlap", "a newer slot took its place")
        planner.action = replace(planner.action, waiting=(slots.last,))
    else:
        admitted = _first_slots(action.timetable, slots, _room(action))
        planner.action = replace(action, waiting=action.waiting + admitted)
        past = admitted[-1] + _INSTANT if admitted else slots.first
        _, rest = _split(action.timetable, slots, past)
        if rest:
            planner.skip(rest, "overlap", f"the overlap policy is {policy}")


def _room(action: Action) -> int:
    """How many more slots may wait."""
    policy, free = action.schedule.overlap_policy, MAX_WAITING_SLOTS - len(action.waiting)
    if any(run.on_request for run in action.active):
        return free
    taken = len(action.active) + len(action.waiting)
    return max(0, min(free, _CAPACITY.get(policy, 1) - taken))


def _first_slots(timetable: Timetable, slots: Slots, most: int) -> tuple[datetime, ...]:
    if slots.count == 1:
        return (slots.first,)[:most]
    return tuple(islice(timetable.slots(slots.first, slots.last), most))
