"""Which format a value needs. An item is stamped with the lowest that can hold it.

A worker of the first release refuses an item of format 2, but would silently drop a field that it
does not know from an action of format 1. So what format 1 can hold is written down here, for good.
A class or a field that is not listed is format 2's, with nothing to enter. A new *value* of a
listed field must be entered in `_NEW_VALUES`; the classes in `_SHARED` can take none.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel

from rota.core.entities import action, agent, channel, draft, entry, run
from rota.core.entities.budget import Budget
from rota.core.entities.definition import Definition
from rota.core.entities.grant import Grant
from rota.core.entities.quota import Quota
from rota.core.entities.schedule import Schedule
from rota.core.secrets import SecretRef
from rota.timing import Cron, Manual, Rule

Path = tuple[str, ...]

_FORMAT_1: dict[type, str] = {
    action.Action: """user id incarnation definition origin named_grant depth created_at anchor
        next_slot last_slot active triggered waiting backlog backfill stretch pauses health notices
        failures_in_a_row counters recent last_success last_run_status last_run_at last_run_result
        wake_at""",
    action.LiveRun: """id slot trigger catching_up input depth dry_run attempts started_at
        delay_seconds token until stop_requested_at stop_reason errors checkpoint usage""",
    action.Backfill: "id start end force remaining total succeeded failed cancelled",
    action.Counters: "succeeded failed skipped tokens",
    action.Notice: "id health text at due_at tries sent",
    action.Pause: "start until reason by group",
    action.SkippedRange: "first last count reason",
    action.Span: "rule timezone anchor first last",
    Definition: "handler config schedule terse agent_id title description priority notify",
    Schedule: """cron every at timezone enabled jitter overlap_policy start_at end_at input catch_up
        catch_up_window timeout max_attempts retry_delay pause_after_failures""",
    run.Run: """id action_id agent_id trigger slot last_slot status reason count attempts started_at
        finished_at delay_seconds duration_seconds retry_at result error attempt_errors detail
        blocked_by input dry_run usage log""",
    run.AttemptError: "attempt at error",
    run.Usage: "input_tokens output_tokens model_calls",
    agent.Agent: """id name goal instructions status sources model budget created_at applied_status
        origin""",
    Budget: "per_run per_day per_month",
    agent.ModelChoice: "provider name url api_key",
    agent.Origin: "project file folder",
    agent.Search: "search api_key url",
    channel.EmailChannel: "email",
    channel.SlackChannel: "slack",
    channel.WebhookChannel: "webhook signing_secret",
    draft.Delivery: "channel delivered error",
    draft.Document: """id agent_id type title content action_id run_id created_at period_start
        period_end deliveries""",
    draft.Draft: """id agent_id type title url summary score why status review source action_id
        run_id published_at created_at""",
    draft.Feedback: "draft_id title url summary score note at",
    draft.Review: "score note at",
    entry.Change: "at by kind detail",
    entry.Entry: "id handler agent_id origin named_grant enabled fingerprint deleted",
    Grant: "id scopes description expires_at created_at revoked_at revoked_by",
    Quota: "max_actions max_runs_per_day min_interval max_tokens_per_day",
    SecretRef: "secret",
}

# For a class, whether a value of it holds something in a field of format 1 that format 1 cannot.
_NEW_VALUES: dict[type, Callable[[Any], bool]] = {
    Schedule: lambda schedule: _is_new_rule(schedule.rule),
    agent.ModelChoice: lambda model: model.provider == "anthropic",
    entry.Change: lambda change: change.kind in ("answered", "signalled"),
    action.Span: lambda span: _is_new_rule(span.timetable.rule),
}

# An older Rota must go on reading these: without a row, its backfill would run the slot again, and
# every run reads its quotas. They keep format 1, and their new fields are stored beside the body.
_SHARED = (run.Run, Quota)

# Marks the attempts of workers that read format 2.
_CLAIM_PREFIX = "2."


def is_shared(value: object) -> bool:
    return isinstance(value, _SHARED)


def additions(value: object, path: Path = ()) -> list[Path]:
    """The places in a value that hold what format 1 cannot. Every write asks, so it is lean."""
    kind: type = type(value)
    if kind not in _FORMAT_1:
        if isinstance(value, tuple | list):
            return [place for each in value for place in additions(each, path)]
        return [path] if isinstance(value, BaseModel) or dataclasses.is_dataclass(value) else []
    if kind in _NEW_VALUES and _NEW_VALUES[kind](value):
        return [path]
    nested, defaults = _fields(kind)
    places = []
    for name in nested:
        if inner := getattr(value, name):
            places += additions(inner, (*path, name))
    for name, default in defaults.items():
        if getattr(value, name) != default:
            places.append((*path, name))
    return places


def claim_token(unique: str) -> str:
    return _CLAIM_PREFIX + unique


def has_older_worker(held: action.Action) -> bool:
    """Whether a worker that reads only format 1 has yet to write an outcome to the action."""
    return any(each.token and not each.token.startswith(_CLAIM_PREFIX) for each in held.active)


def _is_new_rule(rule: Rule) -> bool:
    return isinstance(rule, Manual) or (isinstance(rule, Cron) and rule.second > 0)


@cache
def _fields(kind: Any) -> tuple[list[str], dict[str, object]]:
    """A class's fields of format 1 that may hold other classes, and its new fields' defaults."""
    types: dict[str, object]
    defaults: dict[str, object]
    if issubclass(kind, BaseModel):
        types = {name: each.annotation for name, each in kind.model_fields.items()}
        defaults = {
            name: each.get_default(call_default_factory=True)
            for name, each in kind.model_fields.items()
        }
    else:
        types = {each.name: each.type for each in dataclasses.fields(kind)}
        defaults = {
            each.name: each.default_factory() if callable(each.default_factory) else each.default
            for each in dataclasses.fields(kind)
        }
    old = _FORMAT_1[kind].split()
    nested = [name for name in old if _holds_a_class(types[name])]
    return nested, {name: default for name, default in defaults.items() if name not in old}


def _holds_a_class(annotation: object) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return True
    inner = getattr(annotation, "__args__", ())
    return dataclasses.is_dataclass(annotation) or any(map(_holds_a_class, inner))
