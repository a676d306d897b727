"""What a user says that an action is, whether they say it in JSON or in YAML."""

from typing import Annotated, Literal

from pydantic import Field

from rota.core.entities.channel import Channels
from rota.core.entities.schedule import Schedule
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json
from rota.core.values import AnyCase, Model

Priority = Annotated[Literal["low", "medium", "normal", "high", "urgent", "critical"], AnyCase]
Differences = dict[str, tuple[object, object]]

_TERSE = "schedule as one string"
_SHOWN_AS = {"handler": "type", "agent_id": "agent", "terse": _TERSE}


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
    pool: str | None = None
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


def fingerprint(model: Model) -> str:
    return digest(canonical_json(model.model_dump(mode="json", exclude_defaults=True)), length=16)


def differences(old: Model, new: Model) -> Differences:
    """The old and new value of each field that differs, down to a schedule's or config's keys."""
    before, after = _flat(old), _flat(new)
    found: Differences = {
        name: (before.get(name), after.get(name))
        for name in before | after
        if (name in before) != (name in after)
        or canonical_json(before[name]) != canonical_json(after[name])
    }
    # The form of a schedule is worth a mention only when nothing else has changed.
    return {name: pair for name, pair in found.items() if name != _TERSE} or found


def _flat(model: Model) -> JsonObject:
    flat = {}
    for name, value in model.model_dump(mode="json", by_alias=False).items():
        shown = _SHOWN_AS.get(name, name)
        inner = {f"{shown}.{k}": v for k, v in value.items()} if isinstance(value, dict) else None
        flat.update({shown: value} if inner is None else inner)
    return flat
