"""An action as a request or a handler gives it: its JSON shape, its times, and what that makes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from rota.core.entities.action import Action, Pause
from rota.core.entities.agent import Channels, Origin
from rota.core.entities.definition import (
    COMMON_KEYS,
    RULE_KEYS,
    Definition,
    Differences,
    Expectations,
    Priority,
    Schedule,
    block_of,
    differences,
)
from rota.core.entities.event import Hook
from rota.core.errors import MAX_PROBLEMS, Invalid, Keys, Problem, refused_at
from rota.core.limits import MAX_RESULT_BYTES
from rota.core.payloads import JsonObject, merge_patch, summary_json
from rota.core.secrets import hide, name_of
from rota.core.values import AnyCase, Id, Line, Model, Text, UserId, check_id, storable
from rota.timing import Once, TimingError, fix_time, is_relative, read_time

_BOUNDS = ("start_at", "startAt", "end_at", "endAt")

# Keys that only replies have. They are passed over, so that a reply can be submitted again.
_REPLY_ONLY = frozenset(
    {"nextRunAt", "scheduleText", "timezone", "lastRunStatus", "createdAt", "file", "health"}
    | {"pauses", "activeRuns", "waitingRuns", "backfill", "counters", "recent"}
    | {"trouble", "untold", "staleSince", "obstacle", "waitingFor", "hookUrl", "warnings"}
)
_PATCHABLE = ("agentId", "taskType", "taskConfig", *COMMON_KEYS)
_NOT_PATCHABLE = f"cannot be changed by PATCH, which takes {', '.join(_PATCHABLE)} and grantId"
_PATCH_HINTS = {
    "state": "is changed by /pause and /resume, or by taskConfig.schedule.enabled",
    "schedule": "belongs in taskConfig",
}
# Checks shared with YAML name fields as YAML does.
_JSON_PATHS: dict[str | int, tuple[str, ...]] = {
    "type": ("taskConfig", "scheduledType"),
    "config": ("taskConfig",),
    "schedule": ("taskConfig", "schedule"),
    "agent": ("agentId",),
    "grant": ("grantId",),
}

_ONLY_READ = ("title", "description", "last_run_result")
_CHANNEL_KEYS = ("slack", "webhook", "signing_secret")
_REFUSAL = (
    "holds the value of the secret {!r}, which is never stored; a secret can be passed on only "
    "as a whole value in the config, or as a channel's URL or signing secret"
)


class Submission(Model):
    id: Id | None = None
    user_id: UserId | None = Field(
        None, validation_alias=AliasChoices("userId", "user_id", "_userId")
    )
    agent_id: Id | None = None
    title: Line = ""
    description: Text = ""
    priority: Priority | None = None
    pool: Id | None = Field(None, description="Each of its runs needs a permit in this pool.")
    task_type: Id = Field("scheduled", description="The handler, if `scheduledType` is not given.")
    state: Annotated[Literal["scheduled", "open", "paused", "disabled"], AnyCase] = "scheduled"
    task_config: JsonObject = Field(
        description="`scheduledType` (the handler), `schedule`, and the handler's own keys.",
        examples=[{"scheduledType": "cleanup", "schedule": "daily"}],
    )
    notify: Channels = Field(default_factory=list)
    expect: Expectations | None = Field(
        None, description="What tells a good run from an empty one."
    )
    hook: Hook | None = Field(None, description="Events that are posted to it start runs.")
    grant_id: Id | None = None
    project: Id | None = None
    last_run_at: Annotated[str, Field(max_length=100)] | None = None
    last_run_result: Annotated[Any, storable(MAX_RESULT_BYTES)] = None

    @model_validator(mode="before")
    @classmethod
    def _given_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        passed_over = _REPLY_ONLY if "scheduleText" in value else frozenset()
        if passed_over and value.get("state") == "ended":
            passed_over |= {"state"}
        return {k: each for k, each in value.items() if each is not None and k not in passed_over}

    def last_run(self, now: datetime) -> datetime | None:
        text = self.last_run_at
        return None if text is None else requested_time("lastRunAt", text, now, looking_back=True)

    def definition(self, now: datetime) -> Definition:
        """`now` fixes any time that is in words."""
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
            schedule = Schedule.read(fixed_schedule(written, now))
        except Invalid as error:
            raise Invalid(*(_in_schedule(each, written) for each in error.problems)) from None
        definition = Definition.of(
            self,
            handler=handler,
            config=config,
            schedule=schedule,
            terse=isinstance(written, str),
            agent_id=self.agent_id,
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
    common = {key: getattr(definition, key) for key in COMMON_KEYS}
    for key in filter(common.get, ("notify", "hook", "expect")):
        common |= definition.model_dump(mode="json", include={key}, exclude_none=True)
    return {
        "agentId": definition.agent_id,
        **common,
        "taskType": "scheduled",
        "taskConfig": {
            "scheduledType": definition.handler,
            "schedule": definition.written_schedule(with_defaults=with_defaults),
            **definition.config,
        },
    }


def without_echoes(patch: JsonObject, reply: Callable[[], JsonObject]) -> JsonObject:
    """A reply sent back as a patch, less what it only repeats. `reply` gives the current one."""
    if "scheduleText" not in patch:
        return patch
    # These look like settings, so a change to one must be refused, not passed over.
    current, settings = reply(), {"state", "timezone", "project"}
    echoes = (_REPLY_ONLY - settings) | {"lastRunAt", "lastRunResult"}
    echoes |= {key for key in settings if patch.get(key) == current[key]}
    return {key: value for key, value in patch.items() if key not in echoes}


def split_patch(patch: JsonObject, action_id: str) -> tuple[JsonObject, str | None]:
    """A patch's edits to the definition, in camelCase, and the grant that it names."""
    edits = respelt(patch, dict.fromkeys((*_PATCHABLE, "grantId")))
    if edits.get("id") == action_id:
        del edits["id"]
    if fixed := [key for key in edits if key not in (*_PATCHABLE, "grantId")][:MAX_PROBLEMS]:
        raise Invalid(*(Problem((key,), _PATCH_HINTS.get(key, _NOT_PATCHABLE)) for key in fixed))
    if "grantId" not in edits:
        return edits, None
    try:
        grant_id = edits.pop("grantId")
        return edits, check_id(grant_id if isinstance(grant_id, str) else "")
    except ValueError:
        raise Invalid.at("grantId", "should be the id of a grant") from None


def patched(
    definition: Definition, edits: JsonObject, spell: Callable[[str, JsonObject], JsonObject]
) -> Submission:
    """Apply a merge patch. `spell` gives a handler's config the keys that it is stored with."""
    target, config = submitted(definition), edits.get("taskConfig")
    stored = target["taskConfig"]
    if isinstance(config, dict):
        config = respelt(spell(definition.handler, config), stored)
        if isinstance(config.get("schedule"), dict):
            stored["schedule"] = _block_under(stored["schedule"], config["schedule"])
            config["schedule"] = respelt(config["schedule"], stored["schedule"])
        edits = edits | {"taskConfig": config}
    if isinstance(edits.get("expect"), dict):
        edits = edits | {"expect": respelt(edits["expect"], target["expect"] or {})}
    if edits.get("taskType") not in (None, "scheduled"):
        del stored["scheduledType"]
    return Submission.read(merge_patch(target, edits))


def _block_under(schedule: str | JsonObject, patch: JsonObject) -> JsonObject:
    """The schedule as a block, without its rule if the patch brings another."""
    block = block_of(schedule) if isinstance(schedule, str) else schedule
    replaced = RULE_KEYS if any(patch.get(key) for key in RULE_KEYS) else ()
    return {key: value for key, value in block.items() if key not in replaced}


def respelt(patch: JsonObject, target: JsonObject) -> JsonObject:
    """The patch with its top keys in camelCase or snake_case, as the target has them."""
    spelling = {to_snake(key): key for key in target} | {key: key for key in target}
    spelt = {spelling.get(key) or spelling.get(to_snake(key), key): v for key, v in patch.items()}
    if len(spelt) < len(patch):
        raise Invalid.at("", "a key is given twice, in camelCase and in snake_case")
    return spelt


def without_secrets(action: JsonObject, revealed: Mapping[str, str]) -> JsonObject:
    """The action with `{secret: name}` for each whole value that may be one.

    Text that is only read has its secrets struck out. Anywhere else that would make an action
    which cannot work, so it is `Invalid`.
    """

    def require_none(value: object, path: Keys) -> None:
        for name, secret in revealed.items():
            if hide(value, [secret]) != value:
                raise Invalid(Problem(path, _REFUSAL.format(name)))

    def clean(value: Any, path: Keys) -> Any:
        if len(path) == 1 and to_snake(str(path[0])) in _ONLY_READ:
            return hide(value, revealed.values())
        if isinstance(value, dict):
            if value.keys() == {"secret"} and str(value["secret"]) in revealed:
                return value
            require_none(list(value), path)
            return {key: clean(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [clean(child, (*path, index)) for index, child in enumerate(value)]
        if _takes_a_secret(path) and (name := name_of(value, revealed)):
            return {"secret": name}
        require_none(value, path)
        return value

    cleaned: JsonObject = clean(action, ()) if revealed else action
    return cleaned


def _takes_a_secret(path: Keys) -> bool:
    match [to_snake(str(key)) for key in path]:
        case ["task_config", key, *_]:
            return key not in ("schedule", "scheduled_type")
        case ["notify", *_, key]:
            return key in _CHANNEL_KEYS
        case ["hook", "secret"]:
            return True
    return False


def requested_time(
    field: str,
    text: str,
    now: datetime,
    timezone: str = "UTC",
    *,
    end_of_day: bool = False,
    looking_back: bool = False,
) -> datetime:
    """As `read_time`, with a refusal that names the field."""
    with refused_at(field):
        return read_time(text, now, timezone, end_of_day=end_of_day, looking_back=looking_back)


def fixed_schedule(written: object, now: datetime) -> object:
    """A schedule with each time in words replaced by the time that it means now."""
    if isinstance(written, str):
        return _fixed("", written, now, "UTC") if is_relative(written) else written
    if not isinstance(written, dict):
        return written
    block: JsonObject = dict(written)
    texts = {key: value for key, value in block.items() if isinstance(value, str)}
    for key in texts.keys() & {"at", "cron"}:
        if key == "at" or is_relative(texts[key]):
            block[key] = _fixed(key, texts[key], now, texts.get("timezone", "UTC"))
    bounds = [key for key in _BOUNDS if key in texts]
    if any(_fixed(key, texts[key], now, "UTC") != texts[key] for key in bounds):
        # The rule may name its own zone.
        zone = Schedule.read(block | dict.fromkeys(bounds)).rule.timezone
        block |= {key: _fixed(key, texts[key], now, zone) for key in bounds}
    return block


def _fixed(key: str, text: str, now: datetime, zone: str) -> str:
    try:
        return fix_time(text, now, zone)
    except TimingError as error:
        field = "timezone" if error.code == "invalid_timezone" else key
        raise Invalid.at(field, str(error), error.code) from None


@dataclass(frozen=True, kw_only=True)
class ActionSpec:
    definition: Definition
    origin: Origin = field(default_factory=Origin)
    named_grant: str | None = None

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(
            definition=action.definition, origin=action.origin, named_grant=action.named_grant
        )

    @property
    def counts_toward(self) -> str | None:
        """The project toward whose quota the action counts."""
        return self.origin.project if self.definition.schedule.enabled else None

    def changes_from(self, old: "ActionSpec") -> Differences:
        changes = differences(old.definition, self.definition)
        if old.named_grant != self.named_grant:
            changes["grant"] = (old.named_grant, self.named_grant)
        return changes | differences(old.origin, self.origin)


@dataclass(frozen=True, kw_only=True)
class InitialState:
    """How a new action starts out."""

    paused_by: str | None = None
    last_run_at: datetime | None = None
    last_run_result: Any = None
    # How many handlers, each made to run by the one before, led to its creation.
    depth: int = 0
    # What its times in words counted from, and so when it was created.
    asked_at: datetime | None = None


def new_action(
    user: str,
    action_id: str,
    incarnation: str,
    spec: ActionSpec,
    start: InitialState,
    now: datetime,
) -> Action:
    second = now.replace(microsecond=0)
    action = Action(
        user=user,
        id=action_id,
        incarnation=incarnation,
        definition=spec.definition,
        origin=spec.origin,
        named_grant=spec.named_grant,
        depth=start.depth,
        created_at=second,
        anchor=second,
        last_run_at=start.last_run_at,
    )
    if start.last_run_result is not None:
        action = replace(action, last_run_result=summary_json(start.last_run_result))
    if start.paused_by is not None:
        pause = Pause(start=second, by=start.paused_by, reason="created paused")
        action = replace(action, pauses=(pause,))
    return action


def require_a_future(action: Action) -> None:
    """A file may outlive its schedule, but a request for one that is over is a mistake."""
    if not action.origin.file and action.state(action.created_at) == "ended":
        cause = "its time has passed" if isinstance(action.schedule.rule, Once) else "it has ended"
        raise Invalid.at("schedule", f"would never run: {cause}", "invalid_schedule")
