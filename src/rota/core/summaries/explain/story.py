"""Which slot a question is about, and what there is to say when it has no row."""

from collections.abc import Iterator
from datetime import datetime

from rota.core.entities.action import Action
from rota.core.entities.run import Run
from rota.core.limits import SILENT_EXECUTOR
from rota.core.plan.slots import pause_detail
from rota.core.summaries.explain.evidence import Evidence, sentence, span, told
from rota.core.summaries.explain.rows import about_pause, about_row, ending
from rota.core.summaries.waits import waits_text
from rota.core.values import Model, Time
from rota.timing import Interval, Manual, format_time


class Explanation(Model):
    action_id: str
    slot: Time | None
    text: str
    run: Run | None


def explain(evidence: Evidence, asked: datetime) -> Explanation:
    row = next((each for each in evidence.rows if each.trigger == "schedule"), None)
    slot = _named_slot(evidence.action, asked)
    sentences: list[str] = []
    if slot and (row is None or slot > (row.last_slot or row.slot)):
        # Today's schedule says nothing of a time before it was written.
        change = evidence.rescheduled_after(slot)
        if change is None or _why_disabled(evidence, slot):
            row = None
            sentences += _about_no_row(evidence, slot)
        else:
            edit = f"{change.by} changed the schedule only at {format_time(change.at)}"
            sentences += [f"Nothing was due at {format_time(slot)}: {edit}."]
    if row:
        slot = _slot_in(evidence, row, slot, asked)
        sentences += about_row(evidence, row, slot)
    elif isinstance(evidence.action.schedule.rule, Manual):
        sentences += ["The action's schedule is manual, so it runs only when it is triggered."]
    elif slot is None:
        created = format_time(evidence.action.created_at)
        sentences += [f"The action, created at {created}, has no slot up to {format_time(asked)}."]
    sentences += _about_other_runs(evidence, slot)
    told_of = " ".join(sentences)
    sentences += (
        sentence(f"Run {run.id} {waits_text(run.waiting_for.written())}")
        for run in evidence.action.active
        if run.waiting_for and waits_text(run.waiting_for.written()) not in told_of
    )
    sentences += _about_now(evidence)
    text = " ".join(dict.fromkeys(sentences))
    return Explanation(action_id=evidence.action.id, slot=slot, text=text, run=row)


def _named_slot(action: Action, asked: datetime) -> datetime | None:
    """The last slot up to a time that today's schedule names in the action's life."""
    slot = action.timetable.last_until(asked)
    begins = action.anchor if isinstance(action.schedule.rule, Interval) else action.created_at
    return slot if slot and slot >= max(begins, action.created_at) else None


def _slot_in(evidence: Evidence, row: Run, named: datetime | None, asked: datetime) -> datetime:
    """A row names only its first and last slot; those between are known while the rule stands."""
    last = row.last_slot or row.slot
    if named and row.slot <= named <= last and not evidence.rescheduled_after(row.slot):
        return named
    return last if last <= asked else row.slot


def _about_no_row(evidence: Evidence, slot: datetime) -> Iterator[str]:
    next_slot, at = evidence.action.next_slot, format_time(slot)
    if next_slot is not None and slot >= next_slot:
        yield from _about_undecided(evidence, slot)
    elif cause := _why_disabled(evidence, slot):
        yield f"Nothing {'is' if slot > evidence.now else 'was'} due at {at}: {cause}."
    elif slot < evidence.kept_since:
        yield f"The slot at {at} is older than the history that is kept."
    else:
        yield f"The history has no row for the slot at {at}."


def _why_disabled(evidence: Evidence, at: datetime) -> str | None:
    before = evidence.latest(at, "disabled", "enabled")
    after = next(evidence.since(at, "disabled", "enabled"), None)
    if before:
        return f"the action was {told(before)}" if before.kind == "disabled" else None
    if after:
        return f"the action was disabled, until {told(after)}" if after.kind == "enabled" else None
    return None if evidence.action.schedule.enabled else "the action is disabled"


def _about_undecided(evidence: Evidence, slot: datetime) -> Iterator[str]:
    subject, due_at = f"The slot at {format_time(slot)}", evidence.action.due_at(slot)
    if pause := evidence.action.pause_at(slot):
        verb = "will be" if due_at > evidence.now else "was"
        yield sentence(f"{subject} {verb} skipped (paused): {pause_detail(pause)}")
        yield from about_pause(evidence, slot, pause_detail(pause))
    elif due_at > evidence.now:
        jitter = f"; its jitter makes it due at {format_time(due_at)}" if due_at > slot else ""
        yield f"{subject} is still to come{jitter}."
    else:
        overdue = span((evidence.now - due_at).total_seconds())
        yield f"{subject} is {overdue} overdue: no worker has looked at it yet."


def _about_other_runs(evidence: Evidence, slot: datetime | None) -> Iterator[str]:
    """The latest backfill of the slot, and the latest manual run since it."""
    for trigger in ("backfill", "manual"):
        run = next((each for each in evidence.rows if each.trigger == trigger), None)
        if run is None or (slot is not None and run.slot < slot):
            continue
        origin = "a backfill of" if trigger == "backfill" else "triggered at"
        reason = None if run.waiting_for else run.error or run.detail
        cause = f": {reason}" if reason else ""
        yield sentence(f"Run {run.id}, {origin} {format_time(run.slot)}, {ending(run)}{cause}")


def _about_now(evidence: Evidence) -> Iterator[str]:
    action, now = evidence.action, evidence.now
    state = action.state(now)
    if state == "disabled":
        change = evidence.latest(now, "disabled")
        since = f", by {change.by} since {format_time(change.at)}" if change else ""
        yield f"The action is disabled now{since}."
    elif state == "ended":
        yield "Its schedule has ended."
    elif pause := action.pause_at(now):
        until = f", until {format_time(pause.until)}" if pause.until else ""
        reason = f": {pause.reason}" if pause.reason else ""
        since = f"since {format_time(pause.start)}{until}"
        yield sentence(f"The action is paused now, by {pause.by} {since}{reason}")
    elif evidence.obstacle:
        yield f"The action cannot run now: {evidence.obstacle}."
    elif (next_run := action.next_run_at(now)) and next_run > now:
        yield f"The next run is due at {format_time(next_run)}."
    yield from _about_executor(evidence)


def _about_executor(evidence: Evidence) -> Iterator[str]:
    wake_at, last_tick = evidence.action.wake_at, evidence.last_tick
    if wake_at is None or wake_at > evidence.now:
        return
    if last_tick is None:
        yield "There is no executor heartbeat: no executor has ever run here."
    elif evidence.now - last_tick > SILENT_EXECUTOR:
        yield f"There has been no executor heartbeat since {format_time(last_tick)}."
