"""How an attempt ends, and what that makes of its run: a row, a retry, a wait or a teardown."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from rota.core.entities.access import Refusal
from rota.core.entities.action import AUTOMATIC, NEVER, Action, LiveRun, Pause, Slots
from rota.core.entities.run import FAILURES, AttemptError, Outcome, RunStatus, Wait, WaitingFor
from rota.core.ids import UNLISTED
from rota.core.limits import (
    KILL_BEFORE_LEASE_ENDS,
    LONGEST_RETRY_DELAY,
    MAX_ATTEMPTS,
    MAX_ERROR_BYTES,
)
from rota.core.payloads import clip
from rota.core.plan.notices import follow_up_questions, note_news, note_success, tell_of_questions
from rota.core.plan.planner import Plan, Planner, is_idle, overdue_at
from rota.core.plan.slots import decide_blocked, decide_overdue
from rota.core.values import replace
from rota.timing import format_duration

_BACK_OFF_FACTOR = 4
# After these the handler has not had its say on the work that it started elsewhere.
_UNFINISHED = ("try_again", "timed_out", "postponed")
_NOT_STOPPED = "what its run started may still be going on, as `on_cancel` failed: "
_LOST = Outcome("try_again", error="the worker was lost: no outcome came before its lease ran out")

# A teardown's attempts span seven minutes, for which the deletion of its user has to wait.
_TEARDOWN_POLICIES = {
    "max_attempts": 5,
    "retry_delay": timedelta(seconds=5),
    "pause_after_failures": None,
}
# For a machine that was switched off meanwhile.
_TEARDOWN_LIFETIME = timedelta(days=30)


def settle(action: Action, now: datetime, *, within_jitter: bool = False) -> Planner:
    """Bring an action up to `now`. Every plan starts here."""
    planner = Planner(action, now)
    decide_blocked(planner)
    follow_up_questions(planner)
    _reap(planner)
    decide_overdue(planner, within_jitter=within_jitter)
    return planner


def finish(action: Action, token: str, outcome: Outcome, now: datetime) -> Plan:
    """Take an attempt's outcome. If the attempt has lost its claim, the plan changes nothing."""
    planner = Planner(action, now)
    if action.attempt(token):
        decide_blocked(planner)
        follow_up_questions(planner)
    if run := planner.action.attempt(token):
        _conclude(planner, run, outcome, now)
        _reap(planner)
        decide_overdue(planner)
    return planner.plan()


def renew(action: Action, token: str, until: datetime, now: datetime) -> Plan:
    """Lengthen an attempt's lease, unless it has run out."""
    planner = settle(action, now)
    if (run := planner.action.attempt(token)) and run.until < until:
        planner.replace_run(replace(run, until=until))
    return planner.plan()


def budget_shows_usage(run: LiveRun) -> bool:
    """Whether its budget knows of no calls that a child's outcome has yet to tell of.

    Children share their parent's budget, so what one of them lost is found by the topmost run.
    """
    batches = filter(None, run.batches.values())
    return run.trigger != "child" and all(each.have_ended for each in batches)


def request_stop(planner: Planner, run: LiveRun, reason: str) -> None:
    if run.token is None and not run.cleans_up:
        end(planner, run, "cancelled", Outcome("failed", error=reason))
    elif run.stop_requested_at is None:
        run = replace(run, stop_requested_at=planner.now, stop_reason=reason, questions=())
        planner.replace_run(run if run.token else ready(run, planner.now))


def refuse(planner: Planner, run: LiveRun, refusal: Refusal) -> None:
    """End a run as skipped; or as failed, if it was waiting with part of its work done."""
    if run.has_suspended:
        status: RunStatus = "cancelled" if run.stop_requested_at else "failed"
        end(planner, run, status, Outcome("failed", error=run.stop_reason or refusal.detail))
        return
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
    if outcome.input is not None and not planner.action.lane:
        ending["input"] = outcome.input or None
    planner.end(run, row.model_copy(update=ending))
    if run.attempts and not (run.dry_run or planner.action.lane):
        planner.set_last_run(run, status, {"errors": [error]} if error else outcome.result)
        if run.trigger != "backfill":
            _track_health(planner, run, status, error)


def _reap(planner: Planner) -> None:
    for run in planner.action.active:
        if run.token is not None and overdue_at(run) <= planner.now:
            _conclude(planner, run, _LOST, overdue_at(run))
    for run in planner.action.active:
        if is_idle(run) and planner.action.ends_by(run) <= planner.now:
            _out_of_time(planner, run, Outcome("timed_out"))


def _out_of_time(planner: Planner, run: LiveRun, outcome: Outcome) -> None:
    allowed = format_duration(planner.action.ends_by(run) - (run.started_at or run.slot))
    doing = f", waiting for its {run.waiting_for.kind}" if run.waiting_for else ""
    error = f"still unfinished after its max_duration of {allowed}{doing}"
    end(planner, run, "timed_out", replace(outcome, error=error))


def _conclude(planner: Planner, run: LiveRun, outcome: Outcome, at: datetime) -> None:
    run = replace(run, token=None, places=(), usage=run.usage + outcome.usage)
    note_news(planner, outcome.news_at)
    if outcome.progressed:
        run = replace(run, progressed_in=run.attempts)
    fails_to_stop = run.stop_requested_at and outcome.kind == "failed"
    if outcome.kind not in _UNFINISHED and not fails_to_stop:
        run = replace(run, cleans_up=any(wait.cleans_up for wait in outcome.waits))
    if planner.action.tears_down and outcome.kind == "suspended":
        end(planner, run, "cancelled", outcome)
    elif run.stop_requested_at and not any(wait.cleans_up for wait in outcome.waits):
        end(planner, run, "cancelled", replace(outcome, error=run.stop_reason))
    elif outcome.kind == "suspended":
        _suspend(planner, run, outcome)
    elif outcome.kind == "succeeded":
        end(planner, run, "succeeded", outcome)
    elif outcome.kind == "over_quota":
        _turn_away(planner, run, outcome, at)
    elif outcome.kind == "postponed":
        planner.replace_run(replace(run, until=at + (outcome.after or timedelta(0))))
    elif outcome.kind == "timed_out" and planner.action.ends_by(run) <= at:
        _out_of_time(planner, run, outcome)
    else:
        _retry_or_end(planner, run, outcome, at)


def _turn_away(planner: Planner, run: LiveRun, outcome: Outcome, at: datetime) -> None:
    """A run with saved steps does not come here, so any wait of its was only for room."""
    never_fits = run.trigger == "event" and outcome.is_too_large
    # Given back, a single event that never fits would hold up all those behind it.
    if run.errors or run.usage.model_calls or (never_fits and len(run.events) == 1):
        _retry_or_end(planner, run, replace(outcome, kind="failed"), at)
        return
    run = replace(run, attempts=0, started_at=None, delay_seconds=None, ends_by=None)
    refuse(planner, run, Refusal("quota", clip(outcome.error or "", MAX_ERROR_BYTES)))
    if never_fits and (inbox := planner.action.inbox):
        inbox = replace(inbox, most=len(run.events) // 2, look_at=planner.now)
        planner.action = replace(planner.action, inbox=inbox)


def _retry_or_end(planner: Planner, run: LiveRun, outcome: Outcome, at: datetime) -> None:
    error = clip(outcome.error or outcome.kind, MAX_ERROR_BYTES)
    errors = [*run.errors, AttemptError(attempt=run.attempts, at=at, error=error)]
    # A run that makes progress may have thousands. The first and the latest say the most.
    del errors[1 : 1 - MAX_ATTEMPTS]
    run = replace(run, errors=tuple(errors))
    status: RunStatus = "timed_out" if outcome.kind == "timed_out" else "failed"
    if outcome.kind == "failed" or planner.action.is_last_attempt(run):
        end(planner, run, status, replace(outcome, error=error))
        return
    growth = _BACK_OFF_FACTOR ** max(run.attempts_without_progress - 1, 0)
    back_off = planner.action.schedule.retry_delay * growth
    wait = min(max(back_off, outcome.after or back_off), LONGEST_RETRY_DELAY)
    until = min(at + wait, planner.action.ends_by(run))
    planner.replace_run(replace(run, until=until, logged=0))
    if not (run.dry_run or planner.action.lane):
        planner.set_last_run(run, status, {"errors": [error]})


def _track_health(planner: Planner, run: LiveRun, status: RunStatus, error: str | None) -> None:
    if status == "succeeded":
        planner.action = replace(planner.action, failures_in_a_row=0)
        note_success(planner, run)
    elif status in FAILURES:
        failures = planner.action.failures_in_a_row + 1
        planner.action = replace(planner.action, failures_in_a_row=failures)
        cause = _NOT_STOPPED if planner.action.tears_down else ""
        planner.set_health("failing", f"failed: {cause}{error}")
        _pause_after_failures(planner, failures)


def _pause_after_failures(planner: Planner, failures: int) -> None:
    action = planner.action
    limit = action.schedule.pause_after_failures
    if limit and failures >= limit and not any(each.by == AUTOMATIC for each in action.pauses):
        reason = f"{failures} failures in a row" if failures > 1 else "it failed"
        pause = Pause(start=planner.now, reason=reason, by=AUTOMATIC)
        planner.action = replace(action, pauses=(*action.pauses, pause))
        planner.notify(f"is paused until someone resumes it: {reason}")


def _suspend(planner: Planner, run: LiveRun, outcome: Outcome) -> None:
    """Leave a run pending until the first of its waits ends. It uses no attempt."""
    waits, ends_by = outcome.waits, outcome.ends_by or planner.action.ends_by(run)
    run = replace(
        run,
        ends_by=ends_by,
        until=min(min(map(resumes_at, waits), default=planner.now), ends_by),
        waiting_for=shown(waits),
        cleans_up=any(wait.cleans_up for wait in waits),
        logged=outcome.logged,
    )
    # The last child may have ended while the handler was unwinding.
    tallies = filter(None, (run.batches.get(wait.batch) for wait in waits))
    is_over = any(tally.have_ended for tally in tallies)
    goes_on = outcome.after is not None or run.stop_requested_at or is_over
    if not run.stop_requested_at:
        run = tell_of_questions(planner, run, waits, are_all=not goes_on)
    planner.replace_run(ready(run, planner.now) if goes_on else run)
    if run.errors and not run.dry_run and planner.action.last_run_status in FAILURES:
        # The action shows its latest attempt, which is no longer the one that failed.
        planner.set_last_run(run, "pending", None)


def ready(run: LiveRun, now: datetime) -> LiveRun:
    return replace(run, until=min(run.until, now), waiting_for=None)


def may_await(run: LiveRun, event: WaitingFor) -> bool:
    """Whether a signal or an answer could end one of a run's waits. Only one is kept in view."""
    wait = run.waiting_for
    if wait is None:
        return False
    names = ("kind", "name", "approval_id")
    return bool(wait.others) or all(getattr(wait, n) == getattr(event, n) for n in names)


def resumes_at(wait: Wait) -> datetime:
    return wait.shown.next_look_at or wait.shown.until or NEVER


def shown(waits: Sequence[Wait]) -> WaitingFor | None:
    """An approval before all else, since someone has to act on it."""
    if not waits:
        return None
    first = min(waits, key=lambda wait: (wait.shown.kind != "approval", resumes_at(wait)))
    return first.shown.model_copy(update={"others": len(waits) - 1})


def set_cleans_up(action: Action, run_id: str, attempt: int, value: bool, now: datetime) -> Plan:
    """Note whether a running attempt has work elsewhere that is to be stopped if the run ends."""
    planner = settle(action, now)
    for run in planner.action.active:
        if run.token and (run.id, run.attempts) == (run_id, attempt) and run.cleans_up != value:
            planner.replace_run(replace(run, cleans_up=value))
    return planner.plan()


def teardown_of(plan: Plan) -> Action:
    """What stops the work that the plan's abandoned runs had started elsewhere.

    It is an unlisted action with no slots and no history, whose active runs are copies of them. It
    outlives a deleted action and holds up no new run, yet it is woken, leased and retried as any
    action is. Each handler is replayed as far as its open polls, which call their `on_cancel`.
    With nothing left to do, the teardown is deleted.
    """
    action, ended = plan.action, plan.abandoned
    schedule = action.schedule.model_copy(update=_TEARDOWN_POLICIES)
    teardown = Action(
        user=action.user,
        id=f"{action.home.id}{UNLISTED}{ended[0].id}",
        tears_down=action.home.id,
        incarnation=action.incarnation,
        definition=action.definition.model_copy(update={"schedule": schedule, "pool": None}),
        origin=action.origin,
        named_grant=action.named_grant,
        created_at=action.created_at,
        anchor=action.anchor,
        last_success=action.last_success,
        active=tuple(map(_to_stop, ended)),
    )
    return replace(teardown, wake_at=min(run.until for run in teardown.active))


def is_teardown(action_id: str) -> bool:
    return UNLISTED in action_id


def _to_stop(run: LiveRun) -> LiveRun:
    """The run, ready for an attempt after its last, so that the log goes on where it ended."""
    now = run.until.replace(microsecond=0)
    return replace(
        run,
        token=None,
        # A handler that is still running may yet start the work, until its worker kills it.
        until=now + KILL_BEFORE_LEASE_ENDS if run.token else now,
        ends_by=now + _TEARDOWN_LIFETIME,
        errors=(AttemptError(attempt=run.attempts, at=now, error="the run has ended"),),
        progressed_in=run.attempts,
        stop_requested_at=None,
        waiting_for=None,
        questions=(),
        cleans_up=False,
        logged=0,
        places=(),
        in_line_since=None,
        batches={},
    )
