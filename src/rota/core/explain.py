"""`rota why`: what became of one slot, in a few sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.action import Action
from rota.core.entry import Change, ChangeKind
from rota.core.limits import SILENT_EXECUTOR
from rota.core.run import Run, SkipReason
from rota.core.stats import ON_TIME_SECONDS
from rota.core.values import Model, Time
from rota.timing import Interval, format_duration, format_time

_REMEDIES: dict[SkipReason, str] = {
    "grant_missing": "Move the action to a new grant to have it run again.",
    "grant_revoked": "Move the action to a new grant to have it run again.",
    "grant_expired": "Move the action to a new grant to have it run again.",
    "grant_scope": "Move the action to a grant that covers it.",
    "missed": "A backfill can still run it.",
}
_ENDINGS = {"timed_out": "timed out", "cancelled": "was cancelled", "terminated": "was terminated"}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    action: Action
    # From the time in question back to the first scheduled row, newest first.
    rows: Sequence[Run]
    changes: Sequence[Change]  # newest first
    silences: Sequence[tuple[datetime, datetime]]
    last_tick: datetime | None
    kept_since: datetime


class Explanation(Model):
    action_id: str
    slot: Time | None
    text: str
    run: Run | None


def explain(evidence: Evidence, asked: datetime, now: datetime) -> Explanation:
    row = next((each for each in evidence.rows if each.trigger == "schedule"), None)
    slot = _named_slot(evidence.action, asked)
    if row and (slot is None or slot <= (row.last_slot or row.slot)):
        slot = slot if slot and slot >= row.slot else row.last_slot or row.slot
        sentences = list(_about_row(evidence, row, slot))
    elif row and _edited_after(evidence, asked) and not _was_disabled(evidence, asked):
        # Today's schedule says nothing of a time before it was written.
        slot = row.last_slot or row.slot
        sentences = list(_about_row(evidence, row, slot))
    else:
        row, sentences = None, list(_about_no_row(evidence, slot, asked, now))
    sentences += _about_other_runs(evidence, slot)
    sentences += _about_now(evidence, now)
    text = " ".join(dict.fromkeys(sentences))
    return Explanation(action_id=evidence.action.id, slot=slot, text=text, run=row)


def _named_slot(action: Action, asked: datetime) -> datetime | None:
    slot = action.timetable.last_until(asked)
    begins = action.anchor if isinstance(action.schedule.rule, Interval) else action.created_at
    return slot if slot and slot >= max(begins, action.created_at) else None


def _about_row(evidence: Evidence, row: Run, slot: datetime) -> Iterator[str]:
    subject = f"The slot at {format_time(slot)}"
    if row.reason is not None:
        yield from _about_skip(evidence, row, row.reason, subject, slot)
    elif row.started_at is None:
        waits = row.status == "pending"
        cause = row.error or row.detail
        yield (
            f"{subject} is waiting for its turn." if waits else f"{subject} never started: {cause}."
        )
        for run in evidence.action.active if waits else ():
            yield f"It is blocked by run {run.id}."
    else:
        yield from _about_run(evidence, row, subject)
    for error in row.attempt_errors:
        yield f"Attempt {error.attempt}, at {format_time(error.at)}: {error.error.rstrip('.')}."
    if change := _edited_after(evidence, slot):
        yield f"Since then, it {_told(change)}."


def _about_run(evidence: Evidence, run: Run, subject: str) -> Iterator[str]:
    delay = run.delay_seconds or 0
    lateness = "on time" if delay <= ON_TIME_SECONDS else f"{_seconds(delay)} late"
    if run.finished_at is None:
        retry = f"will be tried again at {format_time(run.retry_at)}" if run.retry_at else None
        ending = retry or "is still running"
    else:
        ending = (
            f"{_ENDINGS.get(run.status, run.status)} after {_seconds(run.duration_seconds or 0)}"
        )
    attempt = f", on attempt {run.attempts}" if run.attempts > 1 and not run.retry_at else ""
    yield f"{subject} started {lateness}, as run {run.id}, and {ending}{attempt}."
    if run.status in ("cancelled", "terminated"):
        yield f"The cause: {run.error}."
    if delay > ON_TIME_SECONDS and run.started_at:
        yield from _about_silence(evidence, run.slot, run.started_at)


def _about_skip(
    evidence: Evidence, row: Run, reason: SkipReason, subject: str, slot: datetime
) -> Iterator[str]:
    blocker = f"it was blocked by run {row.blocked_by}, and " if row.blocked_by else ""
    yield f"{subject} was skipped ({reason}): {blocker}{row.detail}."
    if row.last_slot is not None:
        yield f"So were all {row.count:,} {_between(row.slot, row.last_slot)}."
    if reason == "paused" and (change := _latest(evidence, ("paused",), row.finished_at or slot)):
        yield f"The action {_told(change)}."
    if reason == "missed":
        yield from _about_silence(evidence, slot, row.finished_at or slot)
        yield f"The catch-up policy is {evidence.action.schedule.catch_up}."
    if reason in _REMEDIES:
        yield _REMEDIES[reason]


def _about_no_row(
    evidence: Evidence, slot: datetime | None, asked: datetime, now: datetime
) -> Iterator[str]:
    action = evidence.action
    if slot is None:
        yield f"The action has had no slot up to {format_time(asked)}."
        yield f"It was created at {format_time(action.created_at)}."
    elif action.next_slot is not None and slot >= action.next_slot:
        yield from _about_undecided(evidence, slot, now)
    elif change := _was_disabled(evidence, slot):
        yield f"Nothing was due at {format_time(slot)}: the action {_told(change)}."
    elif slot < evidence.kept_since:
        yield f"The slot at {format_time(slot)} is older than the history that is kept."
    elif change := _edited_after(evidence, slot):
        yield f"{format_time(slot)} was not a slot at the time: the action {_told(change)}."
    else:
        yield f"Nothing was due at {format_time(slot)}: the action was disabled."


def _about_undecided(evidence: Evidence, slot: datetime, now: datetime) -> Iterator[str]:
    subject, due_at = f"The slot at {format_time(slot)}", evidence.action.due_at(slot)
    if due_at > now:
        jitter = f", and its jitter starts it at {format_time(due_at)}" if due_at > slot else ""
        yield f"{subject} is still to come{jitter}."
    else:
        overdue = _seconds((now - due_at).total_seconds())
        yield f"{subject} is {overdue} overdue: no worker has looked at it yet."
    if pause := evidence.action.pause_at(slot):
        yield f"It falls in a pause by {pause.by}, so it will be skipped."


def _about_silence(evidence: Evidence, start: datetime, end: datetime) -> Iterator[str]:
    for began, ended in evidence.silences:
        if began < end and start < ended:
            yield f"There was no executor heartbeat {_between(began, ended)}."


def _about_other_runs(evidence: Evidence, slot: datetime | None) -> Iterator[str]:
    for run in evidence.rows:
        if run.trigger == "backfill" and run.slot == slot:
            yield f"A backfill took it up as run {run.id}: {run.status}."
    manual = next((run for run in evidence.rows if run.trigger == "manual"), None)
    if manual and (slot is None or manual.slot >= slot):
        error = f" ({manual.error})" if manual.error else ""
        yield f"It was triggered by hand at {format_time(manual.slot)}: {manual.status}{error}."


def _about_now(evidence: Evidence, now: datetime) -> Iterator[str]:
    action, last_tick = evidence.action, evidence.last_tick
    state = action.state(now)
    if pause := action.pause_at(now):
        until = f", until {format_time(pause.until)}" if pause.until else ""
        reason = f": {pause.reason}" if pause.reason else ""
        yield f"It is paused now, by {pause.by} since {format_time(pause.start)}{until}{reason}."
    if state == "disabled":
        change = _latest(evidence, ("disabled",), now)
        yield "It is disabled now" + (
            f", by {change.by} since {format_time(change.at)}." if change else "."
        )
    elif state == "ended":
        yield "Its schedule has ended."
    if action.wake_at and action.wake_at <= now:
        if last_tick is None:
            yield "There is no executor heartbeat: none has ever run here."
        elif now - last_tick > SILENT_EXECUTOR:
            yield f"There has been no executor heartbeat since {format_time(last_tick)}."


def _latest(evidence: Evidence, kinds: Sequence[ChangeKind], until: datetime) -> Change | None:
    return next(
        (each for each in evidence.changes if each.kind in kinds and each.at <= until), None
    )


def _was_disabled(evidence: Evidence, at: datetime) -> Change | None:
    change = _latest(evidence, ("disabled", "enabled"), at)
    return change if change and change.kind == "disabled" else None


def _edited_after(evidence: Evidence, at: datetime) -> Change | None:
    edits = (each for each in reversed(evidence.changes) if each.kind in ("edited", "enabled"))
    return next((each for each in edits if each.at > at), None)


def _told(change: Change) -> str:
    detail = f" ({change.detail})" if change.detail else ""
    return f"was {change.kind} by {change.by} at {format_time(change.at)}{detail}"


def _between(start: datetime, end: datetime) -> str:
    return f"from {format_time(start)} to {format_time(end)}"


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(timedelta(seconds=round(seconds)))
