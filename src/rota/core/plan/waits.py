"""A run that has given up its worker: what it shows, who is told, and when it goes on."""

import shlex
from collections.abc import Sequence
from datetime import datetime

from rota.core.copying import replace
from rota.core.entities.action import NEVER, LiveRun
from rota.core.entities.caller import DEFAULT_USER
from rota.core.entities.run import FAILURES, Outcome, Wait, WaitingFor
from rota.core.plan.planner import Planner
from rota.timing import format_time

_QUESTIONS_TOLD = 3


def suspend(planner: Planner, run: LiveRun, outcome: Outcome) -> None:
    """Leave a run pending until the first of its waits ends. It uses no attempt."""
    waits, ends_by = outcome.waits, outcome.ends_by or planner.action.ends_by(run)
    untold = new_approvals(run, waits)
    run = replace(
        run,
        ends_by=ends_by,
        until=min(min(map(resumes_at, waits), default=planner.now), ends_by),
        waiting_for=shown(waits),
        cleans_up=any(wait.cleans_up for wait in waits),
        told=max((wait.order for wait in untold), default=run.told),
        logged=outcome.logged,
    )
    goes_on = outcome.after is not None or run.stop_requested_at
    planner.replace_run(ready(run, planner.now) if goes_on else run)
    if run.errors and not run.dry_run and planner.action.last_run_status in FAILURES:
        # The action shows its latest attempt, which is no longer the one that failed.
        planner.set_last_run(run, "pending", None)
    if untold and not run.stop_requested_at:
        _tell(planner, run, [wait.shown for wait in untold])


def new_approvals(run: LiveRun, waits: Sequence[Wait]) -> list[Wait]:
    return [wait for wait in waits if wait.shown.kind == "approval" and wait.order > run.told]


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


def user_option(user: str) -> str:
    return "" if user == DEFAULT_USER else f" --user {shlex.quote(user)}"


def how_to_answer(approval_id: str | None, user: str) -> str:
    which = f"{approval_id}{user_option(user)}"
    return f"with: rota approve {which}, or: rota reject {which}"


def _tell(planner: Planner, run: LiveRun, asked: Sequence[WaitingFor]) -> None:
    told, user = asked[:_QUESTIONS_TOLD], planner.action.user
    lines = [
        f"asks: {' '.join((each.question or '').split())}\n"
        f"Answer by {format_time(each.until or NEVER)}, {how_to_answer(each.approval_id, user)}"
        for each in told
    ]
    if more := len(asked) - len(told):
        lines.append(f"has {more:,} more questions; see: rota approvals{user_option(user)}")
    data = {"runId": run.id, "approvalIds": [each.approval_id for each in told]}
    planner.notify("\nIt also ".join(lines), headline="needs approval", data=data)
