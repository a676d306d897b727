"""Actions, agents and grants as replies show them."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from rota.core import plan as plans
from rota.core.edits.submission import submitted
from rota.core.entities.action import STATUS_MARKS, Action, Backfill, Counters, Health, State
from rota.core.entities.agent import Agent, AgentDefinition
from rota.core.entities.budget import BudgetLeft
from rota.core.entities.definition import Priority
from rota.core.entities.grant import Grant, Refusal
from rota.core.entities.run import RunStatus, WaitingFor
from rota.core.payloads import JsonObject
from rota.core.plan.starts import stale_since
from rota.core.values import Model, Time

_STATUS_OF_MARK = {mark: status for status, mark in STATUS_MARKS.items()}


class CountersView(Model):
    succeeded: int
    failed: int
    skipped: int
    tokens: int


class PauseView(Model):
    start: Time = Field(alias="from")
    until: Time | None
    reason: str
    by: str
    group: str | None


class BackfillView(Model):
    id: str
    start: Time = Field(alias="from")
    end: Time = Field(alias="to")
    force: bool
    status: Literal["running", "done", "cancelled"]
    total: int = Field(description="The slots that it had to run.")
    succeeded: int
    failed: int = Field(description="Those that ended in any other way.")

    @classmethod
    def of(cls, backfill: Backfill, *, is_running: bool) -> Self:
        return cls(
            id=backfill.id,
            start=backfill.start,
            end=backfill.end,
            force=backfill.force,
            status="cancelled" if backfill.cancelled else "running" if is_running else "done",
            total=backfill.total,
            succeeded=backfill.succeeded,
            failed=backfill.failed,
        )


class ActionView(Model):
    id: str
    user_id: str
    agent_id: str | None
    title: str
    description: str
    priority: Priority | None
    pool: str | None = None
    task_type: Literal["scheduled"]
    state: State
    task_config: JsonObject
    notify: list[JsonObject]
    schedule_text: str
    timezone: str
    next_run_at: Time | None
    last_run_at: Time | None
    last_run_status: RunStatus | None
    last_run_result: Any
    grant_id: str
    project: str | None
    file: str | None
    created_at: Time
    health: Health
    pauses: list[PauseView]
    active_runs: list[str]
    waiting_runs: int
    waiting_for: WaitingFor | None = Field(None, description="Of one run; an approval first.")
    backfill: BackfillView | None
    counters: CountersView
    recent: list[RunStatus] = Field(description="The statuses of the latest rows, oldest first.")
    stale_since: Time | None = Field(None, description="If it is overdue, and not running.")
    obstacle: str | None = Field(None, description="Why it cannot run. Only a GET looks for one.")
    warnings: list[str] = Field([], description="What it still needs, in the reply to a change.")

    @classmethod
    def of(cls, stored: Action, now: datetime, refusal: Refusal | None = None) -> Self:
        action = plans.as_of(stored, now).action
        backfill, live = action.backfill, plans.live_rows(action)
        waits = [row.waiting_for for row in live if row.waiting_for]
        return cls(
            **submitted(action.definition, with_defaults=True),
            id=action.id,
            user_id=action.user,
            state=action.state(now),
            schedule_text=action.timetable.describe(),
            timezone=action.schedule.rule.timezone,
            next_run_at=action.next_run_at(now),
            last_run_at=action.last_run_at,
            last_run_status=action.last_run_status,
            last_run_result=_result(action.last_run_result),
            grant_id=action.grant_id,
            project=action.origin.project,
            file=action.origin.file,
            created_at=action.created_at,
            health=action.health,
            pauses=[PauseView(**asdict(pause)) for pause in action.pauses],
            active_runs=[run.id for run in action.active],
            waiting_runs=sum(row.count for row in live) - len(action.active),
            waiting_for=min(waits, key=lambda wait: wait.kind != "approval", default=None),
            backfill=BackfillView.of(backfill, is_running=plans.is_backfilling(action))
            if backfill
            else None,
            counters=counters_view(action.counters),
            recent=[_STATUS_OF_MARK[mark] for mark in action.recent],
            stale_since=stale_since(stored, now),
            obstacle=refusal.detail if refusal else None,
        )


def counters_view(counters: Counters) -> CountersView:
    return CountersView.model_validate(counters, from_attributes=True)


def _result(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError:
        # Someone has edited the attribute in the table.
        return text


class AgentView(AgentDefinition):
    project: str | None
    file: str | None
    created_at: Time | None
    counters: CountersView | None = Field(description="Of its actions together; null in a list.")
    budget_left: BudgetLeft | None = Field(None, description="Null in a list.")

    @classmethod
    def of(
        cls, agent: Agent, counters: Counters | None = None, left: BudgetLeft | None = None
    ) -> Self:
        return cls(
            **dict(agent.definition.as_shown()),
            budget_left=left,
            project=agent.origin.project,
            file=agent.origin.file,
            created_at=agent.created_at,
            counters=counters_view(counters) if counters else None,
        )


class GrantView(Grant):
    status: Literal["active", "revoked", "expired"]

    @classmethod
    def of(cls, grant: Grant, now: datetime) -> Self:
        return cls(**dict(grant), status=grant.status_at(now))


class Deleted(Model):
    id: str
    deleted: bool = Field(True, description="If false, there is more to delete: ask again.")
