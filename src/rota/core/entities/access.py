"""Who may do and see what: a user's grants, the AWS targets that an operator allows, and names.

An end user may learn that an operator did something, but never which one. Names are stored in
full, for operators to read, and masked on their way to an end user.
"""

import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

from pydantic import BaseModel, Field

from rota.core.ids import DEFAULT_USER
from rota.core.values import Id, Line, Model, Time, matching
from rota.timing import format_time

T = TypeVar("T")

GrantReason = Literal["grant_missing", "grant_revoked", "grant_expired", "grant_scope"]
SkipReason = Literal["overlap", "missed", "paused", "quota", "agent_inactive", GrantReason]

_SCOPE = matching(
    r"run:(\*|[A-Za-z0-9][A-Za-z0-9._:@-]{0,256})",
    "should be run:*, run:<type> or run:<type>:<action id>",
)
Scopes = Annotated[list[Annotated[str, _SCOPE]], Field(min_length=1, max_length=50)]

_HEAD = r"arn:aws[a-z-]*:{}:[a-z0-9-]+:[0-9]{{12}}"
# Either may end in a version or an alias.
FUNCTION = re.compile(_HEAD.format("lambda") + r":function:[\w.-]+(:[\w$.-]+)?", re.ASCII)
STATE_MACHINE = re.compile(_HEAD.format("states") + r":stateMachine:[^\s:*?]+(:[\w.-]+)?")

OPERATOR = "operator"
# Who answered an approval, if it was whoever held its link.
BY_LINK = "link"

# Any model's fields of these names hold who acted, or a sentence that may say so.
_NAMES = frozenset({"by", "revoked_by"})
_SENTENCES = frozenset({"detail", "error", "obstacle", "stop_reason"})
_NOT_A_PERSON = re.compile(rf"pause_after_failures|{BY_LINK}|run \S+ of \S+")
# Stored rows hold these words, so none may be removed.
_SAYS_WHO = re.compile(
    r"(^(?:paused|(?:its backfill was )?cancelled|the action was deleted) by "
    r"|\bgrant \S+ was revoked by )(.+?)(?=: | at \d{4}-|$)"
)


class Grant(Model):
    id: Id
    scopes: Scopes
    description: Line = ""
    expires_at: Time | None = None
    created_at: Time
    revoked_at: Time | None = None
    revoked_by: str | None = None

    def status_at(self, now: datetime) -> Literal["active", "revoked", "expired"]:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= now else "active"


class Refusal(NamedTuple):
    """Why something may not run."""

    reason: SkipReason
    detail: str


def narrowest_scope(handler: str, action_id: str) -> str:
    return f"run:{handler}:{action_id}"


def check_grant(
    grant_id: str, grant: Grant | None, handler: str, action_id: str, now: datetime
) -> Refusal | None:
    needed = narrowest_scope(handler, action_id)
    reason: GrantReason
    if grant is None:
        reason, cause = "grant_missing", "does not exist"
    elif grant.revoked_at is not None:
        by = f" by {grant.revoked_by}" if grant.revoked_by else ""
        reason, cause = "grant_revoked", f"was revoked{by} at {format_time(grant.revoked_at)}"
    elif grant.expires_at is not None and grant.expires_at <= now:
        reason, cause = "grant_expired", f"expired at {format_time(grant.expires_at)}"
    elif {"run:*", f"run:{handler}", needed}.isdisjoint(grant.scopes):
        reason, cause = "grant_scope", f"does not cover {needed}"
    else:
        return None
    return Refusal(reason, f"grant {grant_id} {cause}")


def region_of(arn: str) -> str:
    return arn.split(":")[3]


def unqualified(state_machine: str) -> str:
    return ":".join(state_machine.split(":")[:7])


def execution_arn(state_machine: str, name: str) -> str:
    """An execution's ARN names its state machine, without a version or an alias."""
    parts = state_machine.split(":")
    return ":".join([*parts[:5], "execution", parts[6], name])


def is_express(execution: str) -> bool:
    return execution.split(":")[5] == "express"


def is_allowed(arn: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(arn, pattern) for pattern in patterns)


def masked_name(name: str, user: str) -> str:
    """The default user is the operators' own, and sees every name."""
    return name if user in (name, DEFAULT_USER) or _NOT_A_PERSON.fullmatch(name) else OPERATOR


def masked_sentence(text: str, user: str) -> str:
    return _SAYS_WHO.sub(lambda match: match[1] + masked_name(match[2], user), text)


def masked(value: T, user: str) -> T:
    """A model, with all those inside it. A user's own data is in dicts, and is left alone."""
    if type(value) in (list, tuple):
        each = cast(list[Any], value)
        return cast(T, type(each)(masked(item, user) for item in each))
    if isinstance(value, BaseModel):
        return value.model_copy(update=_changes(value, type(value).model_fields, user))
    if is_dataclass(value) and not isinstance(value, type):
        changes = _changes(value, (field.name for field in fields(value)), user)
        return replace(value, **changes) if changes else value
    return value


def _changes(holder: object, names: Iterable[str], user: str) -> dict[str, Any]:
    held = {name: getattr(holder, name) for name in names}
    shown = {name: _masked_field(name, value, user) for name, value in held.items()}
    return {name: value for name, value in shown.items() if value != held[name]}


def _masked_field(name: str, value: object, user: str) -> object:
    match value:
        case str() if name in _NAMES:
            return masked_name(value, user)
        case str() if name in _SENTENCES:
            return masked_sentence(value, user)
        case {"errors": [str(error)], **rest} if name == "last_run_result" and not rest:
            return {"errors": [masked_sentence(error, user)]}
    return masked(value, user)
