"""Slots and live runs in the form that the history shows."""

from dataclasses import dataclass
from datetime import datetime

from rota.core.entities.action import Action, LiveRun, Span
from rota.core.entities.run import Run, RunStatus
from rota.core.ids import run_id
from rota.timing import Timetable


@dataclass(frozen=True, slots=True)
class Slots:
    """Consecutive slots."""

    first: datetime
    last: datetime
    count: int

    @classmethod
    def of(cls, timetable: Timetable, first: datetime, last: datetime) -> "Slots":
        return cls(first, last, 1 if first == last else timetable.count(first, last))

    @classmethod
    def of_span(cls, span: Span) -> "Slots":
        return cls.of(span.timetable, span.first, span.last)


def live_row(
    action: Action, run: LiveRun, status: RunStatus, finished_at: datetime | None = None
) -> Run:
    took = finished_at - run.started_at if finished_at and run.started_at else None
    return Run(
        id=run.id,
        action_id=action.id,
        agent_id=action.definition.agent_id,
        trigger=run.trigger,
        slot=run.slot,
        status=status,
        attempts=run.attempts,
        started_at=run.started_at,
        finished_at=finished_at,
        delay_seconds=run.delay_seconds,
        duration_seconds=None if took is None else max(0, took.total_seconds()),
        seconds_in_line=run.seconds_in_line or None,
        error=run.errors[-1].error if run.errors and status != "succeeded" else None,
        attempt_errors=run.errors,
        detail=run.asked_by and f"asked for by run {run.asked_by}",
        input=action.input_of(run) or None,
        rerun_of=run.rerun_of,
        dry_run=run.dry_run,
        usage=run.usage,
    )


def active_row(action: Action, run: LiveRun) -> Run:
    """An active run as the history shows it: running, or pending while it has no worker."""
    between_attempts = run.token is None and run.failed_attempts == run.attempts
    is_pending = between_attempts or (run.token is None and (run.has_suspended or run.waiting_for))
    is_to_retry = between_attempts and run.errors and not run.in_line_since
    return live_row(action, run, "pending" if is_pending else "running").model_copy(
        update={
            "retry_at": run.until if is_to_retry else None,
            "waiting_for": run.waiting_for,
            "detail": run.stop_reason or None,
        }
    )


def live_rows(action: Action) -> list[Run]:
    """The rows of all the runs that have not ended."""
    waiting = (*action.triggered, *action.later, *map(action.run_for, action.waiting))
    backlog = (unrun_row(action, Slots.of_span(span), "pending") for span in action.backlog)
    return [
        *(active_row(action, run) for run in action.active),
        *(live_row(action, run, "pending") for run in waiting),
        *backlog,
    ]


def unrun_row(
    action: Action,
    slots: Slots,
    status: RunStatus,
    detail: str = "",
    finished_at: datetime | None = None,
) -> Run:
    return Run(
        id=run_id(slots.first, action.incarnation),
        action_id=action.id,
        agent_id=action.definition.agent_id,
        trigger="schedule",
        slot=slots.first,
        last_slot=slots.last if slots.count > 1 else None,
        count=slots.count,
        status=status,
        detail=detail or None,
        finished_at=finished_at,
    )
