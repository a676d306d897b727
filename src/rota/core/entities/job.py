"""One attempt at a run: all that a handler's process is told."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rota.core.entities.agent import Agent
from rota.core.entities.definition import Expectations
from rota.core.entities.event import StoredEvent
from rota.core.entities.run import Trigger
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject


@dataclass(frozen=True, kw_only=True)
class Job:
    user: str
    action_id: str
    run_id: str
    handler: str
    config: JsonObject
    input: Any
    agent: Agent | None
    trigger: Trigger
    slot: datetime
    attempt: int
    last_attempt: bool
    idempotency_key: str
    # Of the first attempt, so that ids made from it are the same in a retry.
    started_at: datetime
    deadline: datetime
    # Of the whole run, by its `max_duration`.
    ends_by: datetime
    grant_id: str
    expect: Expectations | None = None
    # The schedule's, for a time that names none.
    timezone: str = "UTC"
    events: tuple[StoredEvent, ...] = ()
    project: str | None = None
    # The only folder from which files may be read as sources.
    folder: str | None = None
    depth: int = 0
    dry_run: bool = False
    checkpoint: JsonObject | None = None
    previous_run_id: str | None = None
    # Set if the run may have saved steps. Their idempotency keys are made from it.
    step_keys: str | None = None
    began_in_format_2: bool = False
    # The run was cancelled while it waited, and is resumed only to stop what it had started.
    stopping: bool = False
    # Of a child: its lane's id, and the idempotency key of the run whose budget it shares.
    lane: str | None = None
    budget_key: str | None = None
    # If the run is traced, the ids of its trace and of this attempt's span.
    trace: tuple[int, int] | None = None

    @property
    def ref(self) -> ActionRef:
        return ActionRef(self.user, self.action_id)

    @property
    def holder(self) -> ActionRef:
        """The item in which its run is live."""
        return ActionRef(self.user, self.lane or self.action_id)
