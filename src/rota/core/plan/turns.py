"""Whose turn it is to run, and when an action next needs looking at."""

from datetime import datetime, timedelta
from enum import Enum, auto

from rota.core.entities.action import NEVER, Action, LiveRun
from rota.core.limits import END_AFTER_STOP, MAX_ACTIVE_RUNS


class NextStart(Enum):
    RETRY = auto()
    WAITING = auto()
    TRIGGERED = auto()
    BACKLOG = auto()
    BACKFILL = auto()


def next_turn(action: Action, now: datetime) -> NextStart | None:
    """Which kind of run a wake-up at `now` would start, or make way for."""
    if any(is_ready_to_retry(run, now) for run in action.active):
        return NextStart.RETRY
    if not has_room(action):
        return NextStart.WAITING if action.waiting and _can_displace(action) else None
    if trigger_is_first(action):
        return NextStart.TRIGGERED
    if action.waiting:
        return NextStart.WAITING
    # Catching up and backfilling go one at a time, even where runs may overlap.
    if any(run.on_request for run in action.active):
        return None
    if action.backlog:
        return NextStart.BACKLOG
    span = action.backfill.remaining if action.backfill else None
    # A slot that is running now may yet succeed, and then needs no backfill.
    if span and not any(span.first <= run.slot <= span.last for run in action.active):
        return NextStart.BACKFILL
    return None


def trigger_is_first(action: Action) -> bool:
    """Triggered runs and waiting slots go in the order in which they came; a preview first."""
    if not action.triggered:
        return False
    first = action.triggered[0]
    return not action.waiting or first.dry_run or first.slot < action.waiting[0]


def is_ready_to_retry(run: LiveRun, now: datetime) -> bool:
    return run.token is None and run.until <= now


def is_idle(run: LiveRun) -> bool:
    """Whether it has begun, so that its `max_duration` counts, but has no worker."""
    return run.token is None and run.started_at is not None


def has_room(action: Action) -> bool:
    most = MAX_ACTIVE_RUNS if action.schedule.overlap_policy == "allow" else 1
    return len(action.active) < most


def _displaces(action: Action) -> bool:
    """Whether a new slot would end the active runs rather than yield to them."""
    policy = action.schedule.overlap_policy
    return policy in ("cancel", "terminate") and not any(run.on_request for run in action.active)


def _can_displace(action: Action) -> bool:
    all_stopping = all(run.stop_requested_at for run in action.active)
    return _displaces(action) and (
        action.schedule.overlap_policy == "terminate" or not all_stopping
    )


def overdue_at(run: LiveRun) -> datetime:
    """When a plan must next act on an active run, if no outcome comes first."""
    if run.stop_requested_at is None or run.in_line_since:
        return run.until
    return min(run.until, run.stop_requested_at + END_AFTER_STOP)


def wake_at(action: Action, now: datetime) -> datetime | None:
    """The earliest time at which a plan could do something, and never before `now`."""
    if next_turn(action, now):
        return now
    times = [overdue_at(run) for run in action.active]
    times += [action.ends_by(run) for run in action.active if is_idle(run)]
    times += [run.slot for run in action.later[:1]]
    times += [notice.due_at for notice in action.notices[:1]]
    # A slot that could only wait or be skipped is decided when the run in its way ends.
    if action.next_slot is not None and (has_room(action) or _displaces(action)):
        times.append(action.due_at(action.next_slot))
    earliest = min(times, default=NEVER)
    if earliest == NEVER:
        return None
    return max(_in_milliseconds(earliest), now)


def wakes_for_a_lease(action: Action) -> bool:
    return any(run.token and _in_milliseconds(run.until) == action.wake_at for run in action.active)


def _in_milliseconds(time: datetime) -> datetime:
    """Stores and wake-ups carry milliseconds, and must agree."""
    return time + timedelta(microseconds=-time.microsecond % 1000)
