"""A slot that has its row in the history."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from rota.core.entities.run import Run
from rota.core.summaries.explain.evidence import Evidence, between, sentence, span, told
from rota.core.summaries.stats import ON_TIME_SECONDS
from rota.core.summaries.waits import waits_text
from rota.timing import format_time

_HANDOVER = timedelta(seconds=5)
_ENDINGS = {
    "pending": "is waiting",
    "running": "is running",
    "timed_out": "timed out",
    "cancelled": "was cancelled",
    "terminated": "was terminated",
    "skipped": "was skipped",
}


def about_row(evidence: Evidence, row: Run, slot: datetime) -> Iterator[str]:
    subject = f"The slot at {format_time(slot)}"
    if row.reason is not None:
        yield from _about_skip(evidence, row, subject, slot)
    elif row.started_at is not None:
        yield from _about_run(evidence, row, subject, row.started_at)
    elif row.status != "pending":
        yield sentence(f"{subject} never started: {row.error or row.detail}")
    elif row.waiting_for:
        yield sentence(f"{subject} {ending(row)}")
    elif active := [run for run in evidence.action.active if run.id != row.id]:
        yield f"{subject} is waiting, blocked by run {', '.join(run.id for run in active)}."
    else:
        yield f"{subject} is waiting for a worker to start it."
    for error in row.attempt_errors:
        yield sentence(f"Attempt {error.attempt} ended at {format_time(error.at)}: {error.error}")
    if changes := list(evidence.since(slot, "edited", "deleted")):
        yield f"Since then, the action was {told(changes[-1])}."


def ending(run: Run) -> str:
    if run.waiting_for:
        return waits_text(run.waiting_for.written())
    return _ENDINGS.get(run.status, run.status)


def _about_run(evidence: Evidence, run: Run, subject: str, started_at: datetime) -> Iterator[str]:
    delay = run.delay_seconds or 0
    due_at = started_at - timedelta(seconds=delay)
    lateness = "on time" if delay <= ON_TIME_SECONDS else f"{span(delay)} late"
    attempt = f", on attempt {run.attempts}" if run.attempts > 1 else ""
    if run.finished_at is not None:
        outcome = f"{ending(run)} after {span(run.duration_seconds or 0)}{attempt}"
    elif run.retry_at is not None:
        outcome = f"is to be tried again at {format_time(run.retry_at)}"
    elif run.waiting_for:
        outcome = ending(run)
    else:
        outcome = f"is still running{attempt}"
    yield sentence(f"{subject} started {lateness}, as run {run.id}, and {outcome}")
    if due_at - run.slot >= timedelta(seconds=1):
        yield f"Its jitter made it due at {format_time(due_at)}."
    if run.seconds_in_line:
        yield f"It waited {span(run.seconds_in_line)} for a place in its pool or under its quota."
    if delay > ON_TIME_SECONDS:
        yield from _about_lateness(evidence, due_at, started_at)
    if run.finished_at is None and run.detail:
        yield sentence(f"It has been asked to stop: {run.detail}")
    elif run.error and run.error not in (each.error for each in run.attempt_errors):
        yield sentence(f"The cause: {run.error}")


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
    yield sentence(f"{subject} was skipped ({row.reason}): {blocker}{row.detail}")
    if row.last_slot is not None:
        yield f"It is one of {row.count:,} slots skipped {between(row.slot, row.last_slot)}."
    if row.reason == "paused":
        yield from about_pause(evidence, slot, row.detail or "")
    elif row.reason == "missed":
        yield from evidence.silence_within(slot, row.finished_at or slot)
        yield f"The catch-up policy is {evidence.action.schedule.catch_up}."
        backfilled = (run for run in evidence.rows if run.trigger == "backfill")
        if not any(run.slot == slot for run in backfilled):
            yield "A backfill can still run it."


def about_pause(evidence: Evidence, slot: datetime, detail: str) -> Iterator[str]:
    """When the pause that `detail` names was set, and who ended it."""
    change, current = evidence.latest(slot, "paused"), evidence.action.pause_at(evidence.now)
    is_its_own = change and detail.startswith(f"paused by {change.by}")
    # A pause that still holds gets a sentence of its own.
    if change and is_its_own and not (current and current.covers(slot)):
        yield f"That pause was set at {format_time(change.at)}."
    if change := next(evidence.since(slot, "resumed"), None):
        yield f"The action was {told(change)}."
