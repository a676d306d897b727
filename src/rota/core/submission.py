"""An action in its JSON shape: what `POST /actions` takes, and what `PATCH` changes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from rota.core.channel import Channels
from rota.core.definition import Definition, Priority
from rota.core.errors import Invalid, Problem
from rota.core.limits import MAX_RESULT_BYTES
from rota.core.payloads import JsonObject, merge_patch
from rota.core.schedule import RULE_KEYS, Schedule, block_of
from rota.core.values import AnyCase, Id, Line, Model, Text, Time, UserId, storable

# Keys that only replies have. They are passed over, so that a reply can be submitted again.
_REPLY_ONLY = frozenset(
    {"nextRunAt", "scheduleText", "timezone", "lastRunStatus", "createdAt", "file", "health"}
    | {"pauses", "activeRuns", "waitingRuns", "backfill", "counters", "recent"}
)
_PATCHABLE = ("agentId", "title", "description", "priority", "taskType", "taskConfig", "notify")
# Checks shared with YAML name fields as YAML does.
_JSON_PATHS: dict[str | int, tuple[str, ...]] = {
    "type": ("taskConfig", "scheduledType"),
    "config": ("taskConfig",),
    "schedule": ("taskConfig", "schedule"),
    "agent": ("agentId",),
    "grant": ("grantId",),
}


class Submission(Model):
    id: Id | None = None
    user_id: UserId | None = Field(
        None, validation_alias=AliasChoices("userId", "user_id", "_userId")
    )
    agent_id: Id | None = None
    title: Line = ""
    description: Text = ""
    priority: Priority | None = None
    task_type: Id = Field("scheduled", description="The handler, if `scheduledType` is not given.")
    state: Annotated[Literal["scheduled", "open", "paused", "disabled"], AnyCase] = "scheduled"
    task_config: JsonObject = Field(
        description="`scheduledType` (the handler), `schedule`, and the handler's own keys.",
        examples=[{"scheduledType": "cleanup", "schedule": "daily"}],
    )
    notify: Channels = Field(default_factory=list)
    grant_id: Id | None = None
    project: Id | None = None
    last_run_at: Time | None = None
    last_run_result: Annotated[Any, storable(MAX_RESULT_BYTES)] = None

    @model_validator(mode="before")
    @classmethod
    def _given_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        is_reply = "scheduleText" in value
        return {
            key: each
            for key, each in value.items()
            if each is not None and not (is_reply and key in _REPLY_ONLY)
        }

    def definition(self) -> Definition:
        config = dict(self.task_config)
        handler = config.pop("scheduledType", None) or config.pop("scheduled_type", None)
        if handler is None and self.task_type != "scheduled":
            handler = self.task_type
        written = config.pop("schedule", None)
        if not isinstance(handler, str):
            raise Invalid.at("type", "is required: the name of a handler", "unknown_handler")
        if written is None:
            raise Invalid.at("schedule", "is required", "invalid_schedule")
        try:
            schedule = Schedule.read(written)
        except Invalid as error:
            raise Invalid(*(_in_schedule(each, written) for each in error.problems)) from None
        definition = Definition(
            handler=handler,
            config=config,
            schedule=schedule,
            terse=isinstance(written, str),
            agent_id=self.agent_id,
            title=self.title,
            description=self.description,
            priority=self.priority,
            notify=self.notify,
        )
        return definition.disabled() if self.state == "disabled" else definition


def _in_schedule(problem: Problem, written: object) -> Problem:
    path = problem.path if isinstance(written, dict) else ()
    if isinstance(written, dict) and path and path[0] not in written:
        path = (to_camel(str(path[0])), *path[1:])
    return replace(problem, path=("schedule", *path))


@contextmanager
def json_field_names() -> Iterator[None]:
    """Have the problems raised within name fields as the JSON shape does."""
    try:
        yield
    except Invalid as error:
        raise Invalid(*map(_renamed, error.problems)) from None


def _renamed(problem: Problem) -> Problem:
    head = _JSON_PATHS.get(problem.path[0]) if problem.path else None
    return replace(problem, path=(*head, *problem.path[1:])) if head else problem


def submitted(definition: Definition, *, with_defaults: bool = False) -> JsonObject:
    """A definition in the JSON shape."""
    return {
        "agentId": definition.agent_id,
        "title": definition.title,
        "description": definition.description,
        "priority": definition.priority,
        "taskType": "scheduled",
        "taskConfig": {
            "scheduledType": definition.handler,
            "schedule": definition.written_schedule(with_defaults=with_defaults),
            **definition.config,
        },
        "notify": [each.model_dump(mode="json", exclude_none=True) for each in definition.notify],
    }


def patched(definition: Definition, patch: JsonObject) -> Submission:
    """Apply a JSON merge patch, whichever way its keys and the definition's are spelt."""
    target = submitted(definition)
    patch = respelt(patch, target)
    if fixed := [key for key in patch if key not in _PATCHABLE]:
        hint = f"cannot be changed by PATCH, which takes {', '.join(_PATCHABLE)} and grantId"
        raise Invalid(*(Problem((key,), hint) for key in fixed))
    if patch.get("taskType") not in (None, "scheduled"):
        del target["taskConfig"]["scheduledType"]
    if isinstance(patch.get("taskConfig"), dict):
        patch["taskConfig"] = config = respelt(patch["taskConfig"], target["taskConfig"])
        if isinstance(config.get("schedule"), dict):
            block = _block_under(target["taskConfig"]["schedule"], config["schedule"])
            target["taskConfig"]["schedule"] = block
            config["schedule"] = respelt(config["schedule"], block)
    return Submission.read(merge_patch(target, patch))


def _block_under(schedule: str | JsonObject, patch: JsonObject) -> JsonObject:
    """The schedule as a block, without its rule if the patch brings another."""
    block = block_of(schedule) if isinstance(schedule, str) else schedule
    replaced = RULE_KEYS if any(patch.get(key) for key in RULE_KEYS) else ()
    return {key: value for key, value in block.items() if key not in replaced}


def respelt(patch: JsonObject, target: JsonObject) -> JsonObject:
    """The patch with its top keys in camelCase or snake_case, as the target has them."""
    spelling = {to_snake(key): key for key in target} | {key: key for key in target}
    return {spelling.get(key) or spelling.get(to_snake(key), key): v for key, v in patch.items()}
