"""What a handler knows and can do. The manual lists which of it is public."""

import logging
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any

from rota.core.entities.agent import Agent
from rota.core.entities.draft import Feedback
from rota.core.entities.job import Job
from rota.core.ids import digest
from rota.core.payloads import JsonObject, to_json
from rota.ports.host import Host
from rota.ports.workspace import Workspace
from rota.sdk.signals import Fail

MAX_FEEDBACK = 200


class RunLog(logging.LoggerAdapter[logging.Logger]):
    """A logger whose tail is kept on the run. Calling it logs at INFO."""

    def __call__(self, message: object, *args: object) -> None:
        self.info(message, *args)


class Context:
    """One attempt at a run, from the inside."""

    def __init__(self, job: Job, host: Host) -> None:
        self.job = job
        self.host = host
        self.action_id: str = job.action_id
        self.run_id: str = job.run_id
        self.agent: Agent | None = job.agent
        self.input: JsonObject = job.input
        self.slot: datetime = job.slot
        self.attempt: int = job.attempt
        self.idempotency_key: str = job.idempotency_key
        self.deadline: datetime = job.deadline
        self.dry_run: bool = job.dry_run
        self.log = RunLog(logging.getLogger("rota.run"))

    @cached_property
    def feedback(self) -> list[Feedback]:
        """The owner's latest reviews of the agent's drafts, newest first."""
        return list(islice(self.workspace.feedback(), MAX_FEEDBACK)) if self.agent else []

    @cached_property
    def previous_result(self) -> Any:
        """What the action's last successful run returned, or None."""
        return self.host.previous_result()

    @property
    def cancelled(self) -> bool:
        """True once the run has been asked to stop. It is killed ten seconds after that."""
        return self.host.stop_requested()

    def create_action(self, action: JsonObject) -> str:
        """Create an action, given as for `POST /actions`, under this run's grant; return its id."""
        derived_id = digest(self.idempotency_key, to_json(action), length=16)
        return self.host.create_action({"id": derived_id, **action})

    def trigger(self, action_id: str, input: JsonObject | None = None) -> str:
        """Trigger an action and return the run's id. The same call in a retry starts no other."""
        return self.host.trigger(action_id, input, digest(self.idempotency_key, to_json(input)))

    @property
    def owner(self) -> Agent:
        """The agent, for a handler that cannot work without one."""
        if self.agent is None:
            raise Fail(f"the {self.job.handler} handler needs an agent")
        return self.agent

    @cached_property
    def workspace(self) -> Workspace:
        return self.host.workspace(self.owner.id)

    def now(self) -> datetime:
        return self.host.clock.now()

    def seconds_left(self) -> float:
        return (self.deadline - self.now()).total_seconds()
