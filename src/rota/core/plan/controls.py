"""What an operator can do to a running schedule: pause, resume, trigger, cancel, backfill."""

from datetime import UTC, datetime, timedelta

from rota.core.copying import replace
from rota.core.entities.action import Action, Backfill, LiveRun, Pause
from rota.core.entities.grant import Refusal
from rota.core.entities.run import WaitingFor
from rota.core.errors import Conflict, Invalid, OverQuota, refused_at
from rota.core.ids import run_id
from rota.core.limits import (
    LONGEST_RUN,
    MAX_LATER_RUNS,
    MAX_LIVE_INPUT_BYTES,
    MAX_PAUSES,
    MAX_WAITING_TRIGGERS,
)
from rota.core.payloads import size_of
from rota.core.plan.attempts import refuse, request_stop, settle
from rota.core.plan.planner import Plan
from rota.core.plan.rows import Slots
from rota.core.plan.waits import may_await, ready
from rota.timing import format_duration, read_time
from rota.timing.spellings import MIN_INTERVAL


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
            planner.cancel(Slots.of_span(span), f"cancelled by {by}")
    return planner.plan()


def end_wait(action: Action, wanted: str, event: WaitingFor, now: datetime) -> Plan:
    """Have a run go on, if it waits for the signal or answer that is committed with this plan."""
    planner = settle(action, now)
    for run in planner.action.active:
        if run.id == wanted and may_await(run, event):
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
    current = planner.action.backfill
    if current is None or not is_backfilling(planner.action):
        planner.action = replace(planner.action, backfill=backfill)
    elif (current.start, current.end, current.force) != (
        backfill.start,
        backfill.end,
        backfill.force,
    ):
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
