"""The spans of a run, its attempts and its waits, as the commit that ends each one finds them.

A run may last for weeks and meet many processes, so its ids are digests that any can work out.
No span has an error's text, a question or an input, since any of them may quote a prompt.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from rota.core.entities.action import Action, LiveRun, OpenSpan
from rota.core.entities.run import FAILURES, Run
from rota.core.ids import digest, parent_run, root_run
from rota.core.plan.planner import Plan
from rota.core.values import replace

Attributes = Mapping[str, Any]


class Span(NamedTuple):
    """One that has ended. Times are in nanoseconds, and the root's parent is 0."""

    name: str
    trace_id: int
    id: int
    parent: int
    start: int
    end: int
    attributes: Attributes
    has_failed: bool = False
    kind: str = "INTERNAL"
    # The name and version of the library that made it.
    scope: Sequence[str] = ("rota", "")
    # Each with its name, time and attributes; and each with its two ids and attributes.
    events: Sequence[tuple[str, int, Attributes]] = ()
    links: Sequence[tuple[int, int, Attributes]] = ()


def traced(before: Action, plan: Plan, now: datetime) -> tuple[Plan, list[Span]]:
    """The plan with each run's open span noted on it, and the spans that it ends."""
    if plan.action is before or before.tears_down:
        return plan, []
    active = {run.id: replace(run, span=_open_span(run, now)) for run in plan.action.active}
    rows, spans = {row.id: row for row in plan.rows}, []
    for run in before.active:
        after, row = active.get(run.id), rows.get(run.id)
        if run.span and run.span != (after and after.span):
            spans.append(_part(before, run, run.span, after, row, now))
        if run.span and row and not after:
            spans.append(_whole(before, row, run.span.run_since, now))
    action = replace(plan.action, active=tuple(active.values()))
    return replace(plan, action=action, start=plan.start and active[plan.start.id]), spans


def ids_of(action: Action, run_id: str, part: OpenSpan | None = None) -> tuple[int, int]:
    """Of a run's trace, which is its parent's if it has one, and of its span or a part's."""
    trace = digest("trace", *action.home, root_run(run_id))
    within = (part.name, _nanoseconds(part.since)) if part else ()
    return int(trace, 16), int(digest(trace, run_id, *within, length=16), 16)


def _open_span(run: LiveRun, now: datetime) -> OpenSpan | None:
    span = run.span
    if run.token:
        name = f"attempt {run.attempts}"
    elif run.waiting_for:
        name = f"wait {run.waiting_for.kind}"
    elif span and span.name.startswith("attempt"):
        name = "wait retry" if run.failed_attempts == run.attempts else "wait worker"
    else:
        # A wait lasts until a worker comes, as whoever answers it may not be tracing.
        return span
    if span and span.name == name:
        return span
    return OpenSpan(name, now, span.run_since if span else run.started_at or now)


def _part(
    action: Action,
    run: LiveRun,
    part: OpenSpan,
    after: LiveRun | None,
    row: Run | None,
    now: datetime,
) -> Span:
    attributes: dict[str, Any] = {"rota.attempt": run.attempts}
    if run.waiting_for and run.waiting_for.name:
        attributes["rota.wait.name"] = run.waiting_for.name
    if run.token and after and after.failed_attempts == run.attempts:
        attributes["error.type"] = "try_again"
    elif row and row.status in FAILURES:
        attributes["error.type"] = row.status
    ids, (_, root) = ids_of(action, run.id, part), ids_of(action, run.id)
    times = _nanoseconds(part.since), _nanoseconds(now)
    return Span(part.name, *ids, root, *times, attributes, "error.type" in attributes)


def _whole(action: Action, row: Run, since: datetime, now: datetime) -> Span:
    has_failed = row.status in FAILURES
    known = {
        "rota.user": action.user,
        "rota.action.id": action.home.id,
        "rota.agent.id": row.agent_id,
        "rota.run.id": row.id,
        "rota.run.trigger": row.trigger,
        "rota.run.status": row.status,
        "rota.run.attempts": row.attempts,
        "rota.run.delay_seconds": row.delay_seconds,
        "rota.run.usd": float(row.usage.usd),
        "error.type": row.status if has_failed else None,
    }
    attributes = {name: value for name, value in known.items() if value is not None}
    times = _nanoseconds(since), _nanoseconds(now)
    name, above = f"run {action.id}", 0
    if parent := parent_run(row.id):
        name, above = f"child {action.definition.handler}", ids_of(action, parent)[1]
    return Span(name, *ids_of(action, row.id), above, *times, attributes, has_failed)


def _nanoseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000
