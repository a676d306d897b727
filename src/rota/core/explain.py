"""`rota why`: what became of one slot, in a few sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.action import Action, Change, ChangeKind
from rota.core.entities.run import Run
from rota.core.limits import SILENT_EXECUTOR
from rota.core.plan.slots import pause_detail
from rota.core.summaries import ON_TIME_SECONDS
from rota.core.values import Model, Time
from rota.timing import Interval, Manual, format_duration, format_time

TOLD_CHANGES: tuple[ChangeKind, ...] = (
    "edited",
    "disabled",
    "enabled",
    "paused",
    "resumed",
    "deleted",
)
_SLOT_FIELDS = frozenset(
    f"schedule.{key}" for key in ("cron", "every", "at", "timezone", "start_at", "end_at")
)

_HANDOVER = timedelta(seconds=5)
_ENDINGS = {
    "pending": "is waiting",
    "running": "is running",
    "timed_out": "timed out",
    "cancelled": "was cancelled",
    "terminated": "was terminated",
    "skipped": "was skipped",
}


@dataclass(frozen=True, kw_only=True)
class Evidence:
    action: Action
    # From the time in question back past the first scheduled row, newest first.
    rows: Sequence[Run]
    changes: Sequence[Change]  # newest first
    silences: Sequence[tuple[datetime, datetime]]
    # Why a run would be refused now, with the remedy.
    obstacle: str | None
    last_tick: datetime | None
    kept_since: datetime
    now: datetime

    def latest(self, until: datetime, *kinds: ChangeKind) -> Change | None:
        return next((c for c in self.changes if c.kind in kinds and c.at <= until), None)

    def since(self, time: datetime, *kinds: ChangeKind) -> Iterator[Change]:
        """Oldest first."""
        return (each for each in reversed(self.changes) if each.kind in kinds and each.at > time)

    def rescheduled_after(self, time: datetime) -> Change | None:
        """The last change of which times are slots, if it came after `time`."""
        later = (each for each in self.changes if each.at > time)
        return next((c for c in later if not _SLOT_FIELDS.isdisjoint(c.detail.split(", "))), None)

    def silence_within(self, start: datetime, end: datetime) -> Iterator[str]:
        for began, ended in self.silences:
            # The silence after a tick is not the cause of what that very tick found late.
            if began + SILENT_EXECUTOR < end and start < ended:
                yield f"There was no executor heartbeat {_between(began, ended)}."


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
        sentences += _about_row(evidence, row, slot)
    elif isinstance(evidence.action.schedule.rule, Manual):
        sentences += ["The action's schedule is manual, so it runs only when it is triggered."]
    elif slot is None:
        created = format_time(evidence.action.created_at)
        sentences += [f"The action, created at {created}, has no slot up to {format_time(asked)}."]
    sentences += _about_other_runs(evidence, slot)
    told_of = " ".join(sentences)
    sentences += (
        _sentence(f"Run {run.id} {run.waiting_for.in_words()}")
        for run in evidence.action.active
        if run.waiting_for and run.waiting_for.in_words() not in told_of
    )
    sentences += _about_now(evidence)
    text = " ".join(dict.fromkeys(sentences))
    return Explanation(action_id=evidence.action.id, slot=slot, text=text, run=row)


def explain_run(evidence: Evidence, run: Run) -> Explanation:
    """One run, which may be a child, rather than a slot."""
    sentences = [_sentence(f"Run {run.id} {_ending(run)}"), *_about_attempts(run)]
    if cause := _cause(run) or run.detail:
        sentences.append(_sentence(f"The cause: {cause}"))
    if run.status == "pending" and not (run.waiting_for or run.attempts):
        sentences.append("It starts when its turn comes.")
    sentences += _about_children(run)
    sentences += _about_executor(evidence)
    return Explanation(action_id=run.action_id, slot=run.slot, text=" ".join(sentences), run=run)


def _about_attempts(run: Run) -> Iterator[str]:
    for error in run.attempt_errors:
        yield _sentence(f"Attempt {error.attempt} ended at {format_time(error.at)}: {error.error}")


def _about_children(run: Run) -> Iterator[str]:
    if run.children:
        yield f"Of the children of run {run.id}, {run.children}."


def _cause(run: Run) -> str | None:
    return None if any(each.error == run.error for each in run.attempt_errors) else run.error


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


def _about_row(evidence: Evidence, row: Run, slot: datetime) -> Iterator[str]:
    subject = f"The slot at {format_time(slot)}"
    if row.reason is not None:
        yield from _about_skip(evidence, row, subject, slot)
    elif row.started_at is not None:
        yield from _about_run(evidence, row, subject, row.started_at)
    elif row.status != "pending":
        yield _sentence(f"{subject} never started: {row.error or row.detail}")
    elif row.waiting_for:
        yield _sentence(f"{subject} {_ending(row)}")
    elif active := [run for run in evidence.action.active if run.id != row.id]:
        yield f"{subject} is waiting, blocked by run {', '.join(run.id for run in active)}."
    else:
        yield f"{subject} is waiting for a worker to start it."
    yield from _about_attempts(row)
    yield from _about_children(row)
    if changes := list(evidence.since(slot, "edited", "deleted")):
        yield f"Since then, the action was {_change_text(changes[-1])}."


def _about_run(evidence: Evidence, run: Run, subject: str, started_at: datetime) -> Iterator[str]:
    delay = run.delay_seconds or 0
    due_at = started_at - timedelta(seconds=delay)
    lateness = "on time" if delay <= ON_TIME_SECONDS else f"{_seconds_text(delay)} late"
    attempt = f", on attempt {run.attempts}" if run.attempts > 1 else ""
    if run.finished_at is not None:
        outcome = f"{_ending(run)} after {_seconds_text(run.duration_seconds or 0)}{attempt}"
    elif run.retry_at is not None:
        outcome = f"is to be tried again at {format_time(run.retry_at)}"
    elif run.waiting_for:
        outcome = _ending(run)
    else:
        outcome = f"is still running{attempt}"
    yield _sentence(f"{subject} started {lateness}, as run {run.id}, and {outcome}")
    if due_at - run.slot >= timedelta(seconds=1):
        yield f"Its jitter made it due at {format_time(due_at)}."
    if run.seconds_in_line:
        waited = _seconds_text(run.seconds_in_line)
        yield f"It waited {waited} for a permit in its pool or under its quota."
    if delay > ON_TIME_SECONDS:
        yield from _about_lateness(evidence, due_at, started_at)
    if run.finished_at is None and run.detail:
        yield _sentence(f"It has been asked to stop: {run.detail}")
    elif _cause(run):
        yield _sentence(f"The cause: {run.error}")


def _about_lateness(evidence: Evidence, due_at: datetime, started_at: datetime) -> Iterator[str]:
    for other in evidence.rows:
        began, ended = other.started_at, other.finished_at
        # Only a run whose end let this one start was in its way.
        if began and ended and max(began, due_at, started_at - _HANDOVER) < ended <= started_at:
            yield f"It was blocked by run {other.id}, which ended at {format_time(ended)}."
            break
    yield from evidence.silence_within(due_at, started_at)


def _about_skip(evidence: Evidence, row: Run, subject: str, slot: datetime) -> Iterator[str]:
    blocker = f"it was blocked by run {row.blocked_by}, and " if row.blocked_by else ""
    yield _sentence(f"{subject} was skipped ({row.reason}): {blocker}{row.detail}")
    if row.last_slot is not None:
        yield f"It is one of {row.count:,} slots skipped {_between(row.slot, row.last_slot)}."
    if row.reason == "paused":
        yield from _about_pause(evidence, slot, row.detail or "")
    elif row.reason == "missed":
        yield from evidence.silence_within(slot, row.finished_at or slot)
        yield f"The catch-up policy is {evidence.action.schedule.catch_up}."
        backfilled = (run for run in evidence.rows if run.trigger == "backfill")
        if not any(run.slot == slot for run in backfilled):
            yield "A backfill can still run it."


def _about_pause(evidence: Evidence, slot: datetime, detail: str) -> Iterator[str]:
    """When the pause that `detail` names was set, and who ended it."""
    change, current = evidence.latest(slot, "paused"), evidence.action.pause_at(evidence.now)
    is_its_own = change and detail.startswith(f"paused by {change.by}")
    # A pause that still holds gets a sentence of its own.
    if change and is_its_own and not (current and current.covers(slot)):
        yield f"That pause was set at {format_time(change.at)}."
    if change := next(evidence.since(slot, "resumed"), None):
        yield f"The action was {_change_text(change)}."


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
        return f"the action was {_change_text(before)}" if before.kind == "disabled" else None
    if after:
        return (
            f"the action was disabled, until {_change_text(after)}"
            if after.kind == "enabled"
            else None
        )
    return None if evidence.action.schedule.enabled else "the action is disabled"


def _about_undecided(evidence: Evidence, slot: datetime) -> Iterator[str]:
    subject, due_at = f"The slot at {format_time(slot)}", evidence.action.due_at(slot)
    if pause := evidence.action.pause_at(slot):
        verb = "will be" if due_at > evidence.now else "was"
        yield _sentence(f"{subject} {verb} skipped (paused): {pause_detail(pause)}")
        yield from _about_pause(evidence, slot, pause_detail(pause))
    elif due_at > evidence.now:
        jitter = f"; its jitter makes it due at {format_time(due_at)}" if due_at > slot else ""
        yield f"{subject} is still to come{jitter}."
    else:
        overdue = _seconds_text((evidence.now - due_at).total_seconds())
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
        yield _sentence(f"Run {run.id}, {origin} {format_time(run.slot)}, {_ending(run)}{cause}")
        yield from _about_children(run)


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
        yield _sentence(f"The action is paused now, by {pause.by} {since}{reason}")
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


def _change_text(change: Change) -> str:
    fields = f" ({change.detail})" if change.kind == "edited" else ""
    return f"{change.kind} by {change.by} at {format_time(change.at)}{fields}"


def _between(start: datetime, end: datetime) -> str:
    return f"from {format_time(start)} to {format_time(end)}"


def _seconds_text(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(timedelta(seconds=round(seconds)))


def _sentence(text: str) -> str:
    """End text that may close with a user's or a handler's own words."""
    text = text.rstrip()
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


def _ending(run: Run) -> str:
    if run.waiting_for:
        return run.waiting_for.in_words()
    return _ENDINGS.get(run.status, run.status)
