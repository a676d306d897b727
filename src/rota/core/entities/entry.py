"""What is kept about an action outside its own item, where no run has to write."""

from typing import Literal, Self

from pydantic import Field

from rota.core.entities.action import Action
from rota.core.entities.agent import Origin
from rota.core.entities.definition import fingerprint
from rota.core.values import Model, Time


class Entry(Model):
    """An action's line in its user's list: enough to filter on, and to see that it is in step."""

    id: str
    handler: str
    agent_id: str | None = None
    origin: Origin = Field(default_factory=Origin)
    named_grant: str | None = None
    enabled: bool
    fingerprint: str
    # A deleted action keeps its entry for as long as its history, so that both can be found.
    deleted: bool = False

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(
            id=action.id,
            handler=action.definition.handler,
            agent_id=action.definition.agent_id,
            origin=action.origin,
            named_grant=action.named_grant,
            enabled=action.schedule.enabled,
            fingerprint=fingerprint(action.definition),
            deleted=action.tears_down is not None,
        )

    @classmethod
    def of_deleted(cls, action_id: str) -> Self:
        return cls(id=action_id, handler="", enabled=False, fingerprint="", deleted=True)


ChangeKind = Literal[
    "created",
    "edited",
    "disabled",
    "enabled",
    "paused",
    "resumed",
    "triggered",
    "cancelled",
    "backfilled",
    "deleted",
    "chain_stopped",
    "answered",
    "signalled",
]


class Change(Model):
    """Who did what to an action, and when."""

    at: Time
    by: str
    kind: ChangeKind
    detail: str = ""
