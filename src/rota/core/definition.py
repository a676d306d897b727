"""What a user says that an action is, whether they say it in JSON or in YAML."""

import json
from typing import Annotated, Literal

from pydantic import Field

from rota.core.channel import Channels
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.schedule import Schedule
from rota.core.values import AnyCase, Model

Priority = Annotated[Literal["low", "medium", "normal", "high", "urgent", "critical"], AnyCase]


class Definition(Model):
    handler: str
    config: JsonObject = Field(default_factory=dict)
    schedule: Schedule
    # Whether the schedule was given as one string. Replies give it back the same way.
    terse: bool = False
    agent_id: str | None = None
    title: str = ""
    description: str = ""
    priority: Priority | None = None
    notify: Channels = Field(default_factory=list)

    def disabled(self) -> "Definition":
        schedule = self.schedule.model_copy(update={"enabled": False})
        return self.model_copy(update={"schedule": schedule, "terse": False})

    def written_schedule(self, *, with_defaults: bool) -> str | JsonObject:
        schedule = self.schedule
        if self.terse:
            return schedule.cron or schedule.every or schedule.at or ""
        return schedule.model_dump(
            mode="json", exclude_none=True, exclude_defaults=not with_defaults
        )


def fingerprint(*parts: Model | str | None) -> str:
    """Equal for equal content, whatever the order of keys. Unlike `==`, it tells 1 from true."""
    content = [
        part.model_dump(mode="json", exclude_defaults=True) if isinstance(part, Model) else part
        for part in parts
    ]
    return digest(json.dumps(content, sort_keys=True), length=16)
