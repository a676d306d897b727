"""What a caller can do to an action: create, edit, delete, pause, trigger, cancel and rerun."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from rota.core.entities.access import Refusal
from rota.core.entities.action import NEVER, Action, Backfill, LiveRun, Pause
from rota.core.entities.agent import Origin
from rota.core.entities.definition import Definition, Schedule
from rota.core.entities.memory import standing_alone
from rota.core.entities.run import Outcome, WaitingFor
from rota.core.entities.step import RESULT, Step, ancestors_of
from rota.core.errors import Conflict, Invalid, OverQuota, choices, refused_at
from rota.core.ids import run_id
from rota.core.limits import (
    LONGEST_RUN,
    MAX_LATER_RUNS,
    MAX_LIVE_INPUT_BYTES,
    MAX_PAUSES,
    MAX_WAITING_TRIGGERS,
)
from rota.core.payloads import size_of
from rota.core.plan.attempts import end, may_await, ready, refuse, request_stop, settle
from rota.core.plan.planner import Plan, Planner
from rota.core.values import replace
from rota.timing import Interval, Recurrence, format_duration, load_zone, parse_time, read_time
from rota.timing.spellings import MIN_INTERVAL

DELETED_BY = "the action was deleted by"


def create(action: Action, now: datetime) -> Plan:
    planner = Planner(action, now)
    if action.quiet_at != NEVER and action.schedule.enabled:
        planner.action = replace(action, news_at=now)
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
            if run.started_at is None and run.trigger == "event":
                refuse(planner, run, Refusal("paused", reason))
            elif run.started_at is None and run.is_unbidden:
                end(planner, run, "cancelled", Outcome("failed", error=reason))
        planner.cancel_waiting(reason)
    planner.action = replace(
        planner.action, definition=definition, origin=origin, named_grant=named_grant
    )
    # Silence counts only while the action is enabled, and expected to have news.
    is_watched = planner.action.quiet_at != NEVER and new.enabled
    if is_watched != (planner.action.news_at is not None):
        planner.action = replace(planner.action, news_at=now if is_watched else None)
    if planner.action.health == "quiet" and planner.action.quiet_at > now:
        planner.set_health("ok", "is no longer overdue with news")
    if inbox := planner.action.inbox:
        # The edit may have shortened the debounce, or mended what held the events up.
        planner.action = replace(planner.action, inbox=replace(inbox, look_at=now))
    last_slot = planner.action.last_slot
    if not _same_grid(action, definition, now) or (last_slot is None and not old.enabled):
        since = _counting_from(planner.action, old, now)
        _restart(planner, anchor=new.anchor_for(since, last_slot or action.last_run_at))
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
    # Dropping a `start_at` that has passed moves nothing; dropping one to come ends the wait.
    same_start = new.start == old.start or (new.start is None and (old.start or now) <= now)
    if isinstance(old.rule, Interval) and isinstance(new.rule, Interval):
        return old.rule.every == new.rule.every and same_start
    if isinstance(old.rule, Recurrence) and isinstance(new.rule, Recurrence):
        return old.rule.regular == new.rule.regular and same_start
    return old.rule == new.rule


def _counting_from(edited: Action, old: Schedule, now: datetime) -> datetime:
    """A new time of day or zone leaves "every other week" in the weeks that it had."""
    before, after = old.rule, edited.schedule.rule
    if not (isinstance(before, Recurrence) and isinstance(after, Recurrence)):
        return now
    first = replace(old.timetable(edited.anchor), rule=before.regular).first_from(edited.anchor)
    if (before.unit, before.interval) != (after.unit, after.interval) or not first or first > now:
        return now
    return parse_time(str(first.astimezone(load_zone(before.timezone)).date()), after.timezone)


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


def pause(action: Action, new: Pause, now: datetime) -> Plan:
    """Add a pause. It takes the place of one of its group that begins with it or is in effect."""
    planner = settle(action, now)

    def is_replaced(old: Pause) -> bool:
        same_time = old.start == new.start or (old.covers(now) and new.covers(now))
        return old.group == new.group and same_time

    pauses = (*(old for old in planner.action.pauses if not is_replaced(old)), new)
    if len(pauses) > MAX_PAUSES:
        raise OverQuota(f"an action can have {MAX_PAUSES} pauses at once", code="too_many_pauses")
    if pauses != planner.action.pauses:
        planner.action = replace(planner.action, pauses=pauses)
    return planner.plan()


def resume(action: Action, group: str | None, now: datetime) -> Plan:
    """End the pauses in effect or, if there is none, those to come. A group ends only its own."""
    planner = settle(action, now)
    pauses = planner.action.pauses
    own = [each for each in pauses if group in (None, each.group)]
    if ended := [each for each in own if each.covers(now)] or own:
        kept = tuple(each for each in pauses if each not in ended)
        planner.action = replace(planner.action, pauses=kept, failures_in_a_row=0)
    return planner.plan()


def trigger(action: Action, run: LiveRun, now: datetime) -> Plan:
    planner = settle(action, now)
    _check_room(planner.action, run)
    planner.action = replace(planner.action, triggered=(*planner.action.triggered, run))
    return planner.plan()


def time_to_run_again(
    when: str | datetime, zone: str, least: timedelta | None, now: datetime
) -> datetime:
    """No sooner than the shortest interval, so that a run cannot spin by asking for itself."""
    with refused_at("when"):
        wanted = read_time(when, now, zone) if isinstance(when, str) else when.astimezone(UTC)
    if wanted > now + LONGEST_RUN:
        raise Invalid.at("when", f"should be within {format_duration(LONGEST_RUN)}")
    time = max(wanted, now + max(least or MIN_INTERVAL, MIN_INTERVAL))
    return time + timedelta(microseconds=-time.microsecond % 1_000_000)


def run_later(action: Action, run: LiveRun, now: datetime) -> Plan:
    planner = settle(action, now)
    if len(planner.action.later) >= MAX_LATER_RUNS:
        message = f"{MAX_LATER_RUNS} later runs have been asked for already, which is the limit"
        raise OverQuota(message, code="too_many_triggers")
    _check_room(planner.action, run)
    later = sorted((*planner.action.later, run), key=lambda each: each.slot)
    planner.action = replace(planner.action, later=tuple(later))
    return planner.plan()


def _check_room(action: Action, run: LiveRun) -> None:
    triggered = (*action.triggered, *action.later, run)
    input_bytes = sum(size_of(each.input) for each in (*action.active, *triggered))
    if len(triggered) > MAX_WAITING_TRIGGERS or input_bytes > MAX_LIVE_INPUT_BYTES:
        raise OverQuota(
            f"{len(triggered) - 1} triggered runs are already waiting; the limit is "
            f"{MAX_WAITING_TRIGGERS}, with {MAX_LIVE_INPUT_BYTES:,} bytes of input in all",
            code="too_many_triggers",
        )


def cancel_run(action: Action, wanted: str, by: str, now: datetime) -> Plan:
    """Stop the run with that id if it has not ended, or the slots of a pending row to catch up."""
    planner = settle(action, now)
    current = planner.action
    waiting = {slot: current.run_for(slot) for slot in current.waiting}
    for run in (*current.active, *current.triggered, *current.later, *waiting.values()):
        if run.id == wanted:
            others = tuple(slot for slot, each in waiting.items() if each.id != wanted)
            planner.action = replace(planner.action, waiting=others)
            request_stop(planner, run, f"cancelled by {by}")
    for span in current.backlog:
        if current.run_for(span.first).id == wanted:
            backlog = tuple(each for each in current.backlog if each != span)
            planner.action = replace(planner.action, backlog=backlog)
            planner.cancel(span.slots, f"cancelled by {by}")
    return planner.plan()


def end_wait(action: Action, wanted: str, event: WaitingFor, now: datetime) -> Plan:
    """Have a run go on, if it waits for the signal or answer that is committed with this plan."""
    planner = settle(action, now)
    for run in planner.action.active:
        left = tuple(each for each in run.questions if each.id != event.approval_id)
        if run.id == wanted and (may_await(run, event) or left != run.questions):
            goes_on = ready(run, now) if may_await(run, event) else run
            planner.replace_run(replace(goes_on, questions=left))
    return planner.plan()


def end_budget_waits(action: Action, now: datetime) -> Plan:
    planner = settle(action, now)
    for run in planner.action.active:
        if (wait := run.waiting_for) and (wait.kind == "budget" or wait.others):
            planner.replace_run(ready(run, now))
    return planner.plan()


def refuse_waiting(action: Action, refusal: Refusal, now: datetime) -> Plan:
    """End the runs that would be refused when their waits end."""
    planner = settle(action, now)
    for run in planner.action.active:
        if run.token is None and run.has_suspended:
            refuse(planner, run, refusal)
    return planner.plan()


def start_backfill(action: Action, backfill: Backfill, now: datetime) -> Plan:
    planner = settle(action, now)
    current, asked = planner.action.backfill, attrgetter("start", "end", "force")
    if current is None or not is_backfilling(planner.action):
        planner.action = replace(planner.action, backfill=backfill)
    elif asked(current) != asked(backfill):
        raise Conflict(
            "another backfill is under way; wait for it, or cancel it", code="backfill_running"
        )
    return planner.plan()


def cancel_backfill(action: Action, by: str, now: datetime) -> Plan:
    planner = settle(action, now)
    backfill = planner.action.backfill
    if backfill is not None and is_backfilling(planner.action):
        cancelled = replace(backfill, remaining=None, cancelled=True)
        planner.action = replace(planner.action, backfill=cancelled)
        for run in _backfill_runs(planner.action, backfill):
            request_stop(planner, run, f"its backfill was cancelled by {by}")
    return planner.plan()


def is_backfilling(action: Action) -> bool:
    backfill = action.backfill
    if backfill is None or backfill.cancelled:
        return False
    return backfill.remaining is not None or bool(_backfill_runs(action, backfill))


def _backfill_runs(action: Action, backfill: Backfill) -> list[LiveRun]:
    return [run for run in action.active if run.id == run_id(run.slot, backfill.id)]


def steps_to_keep(
    steps: Mapping[str, Step], start: str | None, failed_step: str | None, ended_at: datetime
) -> dict[str, Step]:
    """All but the waits that timed out or never ended, and the steps from `start` on.

    A step is done again if anything inside it is, or that would never be reached. A step that
    had children is opened again, so that those that did not succeed are repeated.
    """
    waits = {path: step for path, step in steps.items() if step.kind != "step"}
    unended = {path for path, s in waits.items() if s.timed_out or not s.has_finished(ended_at)}
    again = {path for path in unended if not steps[path].batch} | {RESULT}
    unended |= {path for path, step in waits.items() if step.batch and step.error}
    named = {path: step.order for path, step in steps.items() if step.name == start}
    if named:
        first = min(named.values())
        again |= {path for path, step in steps.items() if step.order >= first}
        again |= {path for path in steps if not named.keys().isdisjoint(ancestors_of(path))}
    elif start not in (None, failed_step):
        known = {step.name for step in steps.values()} | set(filter(None, [failed_step]))
        raise Invalid.at("from", f"the run has no step {start!r}; {choices(start or '', known)}")
    again |= {ancestor for path in again | unended for ancestor in ancestors_of(path)}
    kept = {path: step for path, step in steps.items() if path not in again}
    done = {path for path, step in kept.items() if step.finished_at}
    for path, step in kept.items():
        if step.batch and done.isdisjoint(ancestors_of(path)):
            kept[path] = replace(step, finished_at=None, result="null", error=None)
    # A wait that is dropped can no longer show which steps had finished before it.
    dropped = (step for path, step in waits.items() if path in again and not step.crowded)
    last_wait = max((step.order for step in dropped), default=0)
    return {
        path: replace(
            step,
            # An answer is kept, but the question remains the old run's.
            approval=None,
            settled=step.settled or step.order < last_wait,
            progress_of=None,
            memory=step.memory and standing_alone(path, steps, kept),
        )
        for path, step in kept.items()
    }
