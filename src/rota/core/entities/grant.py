"""Permission to run: a user's revocable grants, and the AWS targets that an operator allows."""

import re
from collections.abc import Iterable
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from rota.core.values import Id, Line, Model, Time, matching
from rota.timing import format_time

_SCOPE = matching(
    r"run:(\*|[A-Za-z0-9][A-Za-z0-9._:@-]{0,256})",
    "should be run:*, run:<type> or run:<type>:<action id>",
)
Scopes = Annotated[list[Annotated[str, _SCOPE]], Field(min_length=1, max_length=50)]

_HEAD = r"arn:aws[a-z-]*:{}:[a-z0-9-]+:[0-9]{{12}}"
# Either may end in a version or an alias.
FUNCTION = re.compile(_HEAD.format("lambda") + r":function:[\w.-]+(:[\w$.-]+)?", re.ASCII)
STATE_MACHINE = re.compile(_HEAD.format("states") + r":stateMachine:[^\s:*?]+(:[\w.-]+)?")


GrantReason = Literal["grant_missing", "grant_revoked", "grant_expired", "grant_scope"]


SkipReason = Literal["overlap", "missed", "paused", "quota", "agent_inactive", GrantReason]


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
