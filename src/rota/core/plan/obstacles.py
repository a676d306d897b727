"""What keeps an action from running: a refusal, or a scheduler that has not come to it."""

from datetime import datetime

from rota.core.entities.action import Action
from rota.core.entities.agent import Agent
from rota.core.entities.grant import Grant, Refusal, check_grant
from rota.core.limits import SILENT_EXECUTOR


def refusal_of(
    action: Action, grant: Grant | None, agent: Agent | None, now: datetime
) -> Refusal | None:
    if action.tears_down:
        # Work that was rightly started may always be stopped.
        return None
    definition = action.definition
    if refusal := check_grant(action.grant_id, grant, definition.handler, action.id, now):
        return refusal
    if definition.agent_id is not None and not (agent and agent.status == "active"):
        cause = "is paused" if agent else "does not exist"
        return Refusal("agent_inactive", f"agent {definition.agent_id} {cause}")
    return None


def stale_since(action: Action, now: datetime) -> datetime | None:
    """When an action that is overdue, and not running, should have been woken."""
    if action.wake_at is None or now - action.wake_at <= SILENT_EXECUTOR:
        return None
    if any(run.token and run.until > now for run in action.active):
        return None
    # A paused action wakes only to skip its slots, unless it has a run to start or go on with.
    is_idle = action.state(now) == "paused" and not (action.active or action.triggered)
    return None if is_idle else action.wake_at
