"""What is kept about an action outside its own item, where no run has to write."""

from typing import Literal

from pydantic import Field

from rota.core.entities.agent import Origin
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
]


class Change(Model):
    """Who did what to an action, and when."""

    at: Time
    by: str
    kind: ChangeKind
    detail: str = ""
