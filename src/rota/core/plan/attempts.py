"""How an attempt ends, by its outcome or by its silence, and what that makes of the run."""

from datetime import datetime, timedelta

from rota.core.copying import replace
from rota.core.entities.action import Action, LiveRun, Pause
from rota.core.entities.grant import Refusal
from rota.core.entities.run import FAILURES, AttemptError, Outcome, RunStatus
from rota.core.limits import LONGEST_RETRY_DELAY, LONGEST_RUN, MAX_ERROR_BYTES
from rota.core.payloads import clip, summary_json
from rota.core.plan.planner import Plan, Planner
from rota.core.plan.rows import Slots
from rota.core.plan.slots import decide_blocked, decide_overdue
from rota.core.plan.turns import overdue_at
from rota.timing import format_duration

_BACK_OFF_FACTOR = 4
_AUTOMATIC = "pause_after_failures"
_LOST = Outcome("try_again", error="the worker was lost: no outcome came before its lease ran out")


def settle(action: Action, now: datetime, *, within_jitter: bool = False) -> Planner:
    """Bring an action up to `now`. Every plan starts here."""
    planner = Planner(action, now)
    decide_blocked(planner)
    _reap(planner)
    decide_overdue(planner, within_jitter=within_jitter)
    return planner


def finish(action: Action, token: str, outcome: Outcome, now: datetime) -> Plan:
    """Take an attempt's outcome. If the attempt has lost its claim, the plan changes nothing."""
    planner = Planner(action, now)
    if run := action.attempt(token):
        decide_blocked(planner)
        _conclude(planner, run, outcome, now)
        _reap(planner)
        decide_overdue(planner)
    return planner.plan()


def request_stop(planner: Planner, run: LiveRun, reason: str) -> None:
    if run.token is None:
        end(planner, run, "cancelled", Outcome("failed", error=reason))
    elif run.stop_requested_at is None:
        planner.replace_run(replace(run, stop_requested_at=planner.now, stop_reason=reason))


def refuse(planner: Planner, run: LiveRun, refusal: Refusal) -> None:
    """End a run as skipped."""
    if run.trigger == "schedule" and not run.attempts:
        active = tuple(other for other in planner.action.active if other.id != run.id)
        planner.action = replace(planner.action, active=active)
        planner.skip(Slots(run.slot, run.slot, 1), *refusal)
        return
    row = planner.row(run, "skipped")
    planner.end(run, row.model_copy(update={"reason": refusal.reason, "detail": refusal.detail}))
    if refusal.reason.startswith("grant_"):
        planner.set_health("no_grant", f"cannot run: {refusal.detail}")


def end(planner: Planner, run: LiveRun, status: RunStatus, outcome: Outcome) -> None:
    row = planner.row(run, status)
    error = None if status == "succeeded" else clip(outcome.error or "", MAX_ERROR_BYTES)
    ending = {"result": outcome.result, "error": error, "log": outcome.log}
    planner.end(run, row.model_copy(update=ending))
    if run.attempts and not run.dry_run:
        _set_last_run(planner, run, status, {"errors": [error]} if error else outcome.result)
        if run.trigger != "backfill":
            _track_health(planner, status, error)


def _reap(planner: Planner) -> None:
    for run in planner.action.active:
        if run.token is not None and overdue_at(run) <= planner.now:
            _conclude(planner, run, _LOST, overdue_at(run))


def _conclude(planner: Planner, run: LiveRun, outcome: Outcome, at: datetime) -> None:
    run = replace(run, token=None, usage=run.usage + outcome.usage)
    if run.stop_requested_at is not None:
        end(planner, run, "cancelled", replace(outcome, error=run.stop_reason))
    elif outcome.kind == "succeeded":
        end(planner, run, "succeeded", outcome)
    elif outcome.kind == "over_quota":
        if not run.errors and not run.usage.model_calls:
            run = replace(run, attempts=0, started_at=None, delay_seconds=None)
        refuse(planner, run, Refusal("quota", clip(outcome.error or "", MAX_ERROR_BYTES)))
    elif outcome.kind != "unfinished":
        _retry_or_end(planner, run, outcome, at)
    elif run.started_at is not None and at - run.started_at > LONGEST_RUN:
        error = f"still unfinished after {format_duration(LONGEST_RUN)}"
        end(planner, run, "timed_out", replace(outcome, error=error))
    else:
        until = at + min(outcome.after or timedelta(0), LONGEST_RETRY_DELAY)
        planner.replace_run(replace(run, until=until, checkpoint=outcome.checkpoint))


def _retry_or_end(planner: Planner, run: LiveRun, outcome: Outcome, at: datetime) -> None:
    schedule = planner.action.schedule
    error = clip(outcome.error or outcome.kind, MAX_ERROR_BYTES)
    run = replace(run, errors=(*run.errors, AttemptError(attempt=run.attempts, at=at, error=error)))
    status: RunStatus = "timed_out" if outcome.kind == "timed_out" else "failed"
    if outcome.kind == "failed" or run.attempts >= schedule.max_attempts:
        end(planner, run, status, replace(outcome, error=error))
        return
    back_off = schedule.retry_delay * _BACK_OFF_FACTOR ** (run.attempts - 1)
    wait = min(max(back_off, outcome.after or back_off), LONGEST_RETRY_DELAY)
    planner.replace_run(replace(run, until=at + wait))
    if not run.dry_run:
        _set_last_run(planner, run, status, {"errors": [error]})


def _set_last_run(planner: Planner, run: LiveRun, status: RunStatus, result: object) -> None:
    planner.action = replace(
        planner.action,
        last_run_at=run.started_at and run.started_at.replace(microsecond=0),
        last_run_status=status,
        last_run_result=summary_json(result),
        last_success=run.id if status == "succeeded" else planner.action.last_success,
    )


def _track_health(planner: Planner, status: RunStatus, error: str | None) -> None:
    if status == "succeeded":
        planner.action = replace(planner.action, failures_in_a_row=0)
        planner.set_health("ok", "is running successfully again")
    elif status in FAILURES:
        failures = planner.action.failures_in_a_row + 1
        planner.action = replace(planner.action, failures_in_a_row=failures)
        planner.set_health("failing", f"failed: {error}")
        _pause_after_failures(planner, failures)


def _pause_after_failures(planner: Planner, failures: int) -> None:
    action = planner.action
    limit = action.schedule.pause_after_failures
    if limit and failures >= limit and not any(each.by == _AUTOMATIC for each in action.pauses):
        reason = f"{failures} failures in a row" if failures > 1 else "it failed"
        pause = Pause(start=planner.now, reason=reason, by=_AUTOMATIC)
        planner.action = replace(action, pauses=(*action.pauses, pause))
        planner.notify(f"is paused until someone resumes it: {reason}")
