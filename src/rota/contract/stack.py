"""What a stack lets its users do (grants, secrets, pools, limits), and the stack as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from rota.contract.verbs import (
    MAX_BULK_BODY_BYTES,
    MAX_PAGE_ITEMS,
    ById,
    Deleted,
    Paged,
    Verb,
    When,
    read_as,
    verb,
)
from rota.core.entities.access import Grant, Scopes
from rota.core.entities.budget import Pool, PoolTerms, Quota
from rota.core.entities.definition import Priority
from rota.core.payloads import JsonObject
from rota.core.values import Id, Line, Model, Time

MAX_WAITERS_COUNTED = 10_000
MAX_WAITERS_SHOWN = 100

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=1000)]


class GrantView(Grant):
    status: Literal["active", "revoked", "expired"]

    @classmethod
    def of(cls, grant: Grant, now: datetime) -> Self:
        return cls(**dict(grant), status=grant.status_at(now))


@verb("POST", "/grants", 201, 200, body_name="GrantRequest", repeatable=lambda it: bool(it.id))
class CreateGrant(Verb[GrantView]):
    """Create a grant, with scopes `run:*`, `run:<type>` or `run:<type>:<action id>`."""

    id: Id | None = None
    _: KW_ONLY
    scopes: Annotated[Sequence[str], read_as(Scopes)]
    expires_at: When | None = None
    description: Annotated[str | None, read_as(Line), Field("")] = None


@verb("GET", "/grants")
class ListGrants(Paged[GrantView]):
    """List grants by id."""


@verb("GET", "/grants/{grant_id}")
class GetGrant(ById, Verb[GrantView]):
    """Get a grant."""


@verb("POST", "/grants/{grant_id}/revoke", repeatable=True)
class RevokeGrant(ById, Verb[GrantView]):
    """Revoke a grant for good. No further attempt starts under it, and its waiting runs fail."""


@verb("DELETE", "/grants/{grant_id}")
class DeleteGrant(ById, Verb[Deleted]):
    """Delete a grant. Its actions' slots are skipped until they are moved to another."""


class SecretView(Model):
    name: str


@verb("PUT", "/secrets/{secret}", body_name="SecretRequest")
class PutSecret(Verb[SecretView]):
    """Store or replace the value of `{secret: name}`. No route gives it back."""

    name: str
    value: Annotated[str, Field(repr=False, json_schema_extra={"writeOnly": True})]


@verb("GET", "/secrets")
class ListSecrets(Paged[SecretView]):
    """List the names of the user's secrets."""


@verb("DELETE", "/secrets/{secret}")
class DeleteSecret(Verb[Deleted]):
    """Delete a secret. Runs that name it fail until it is stored again."""

    name: str


class PoolRun(Model):
    user_id: str
    action_id: str
    run_id: str
    since: Time


class WaitingRun(PoolRun):
    priority: Priority | None


class PoolStatus(Pool):
    """An end user is shown the counts of all, and only their own runs."""

    running: int
    waiting: int = Field(description=f"Counted up to {MAX_WAITERS_COUNTED:,}.")
    holders: list[PoolRun]
    waiters: list[WaitingRun] = Field(
        description=f"At most {MAX_WAITERS_SHOWN}: each user's next, then each user's second..."
    )


@verb("GET", "/pools")
class ListPools(Paged[PoolStatus]):
    """List the pools, with who holds their permits and who waits."""


@verb("POST", "/pools", 201, 200, repeatable=True, for_operators=True)
class CreatePool(Verb[PoolStatus]):
    """Create a pool. The same request again changes nothing."""

    body: Pool


@verb("GET", "/pools/{pool_id}")
class GetPool(ById, Verb[PoolStatus]):
    """Get a pool, with who holds its permits and who waits."""


class PoolRequest(PoolTerms):
    id: Id | None = None


@verb("PUT", "/pools/{pool_id}", for_operators=True)
class PutPool(ById, Verb[PoolStatus]):
    """Create or replace a pool. Runs past a smaller size go on to their end."""

    body: PoolRequest


@verb("PATCH", "/pools/{pool_id}", for_operators=True)
class PatchPool(ById, Verb[PoolStatus]):
    """Change a pool's `concurrency`, `rate`, `users` or `description`. Null removes one."""

    body: JsonObject


@verb("DELETE", "/pools/{pool_id}", repeatable=True, for_operators=True)
class DeletePool(ById, Verb[Deleted]):
    """Delete a pool. While any user's action names it, this is refused with `pool_in_use`."""


class UserView(Model):
    id: str


@verb("GET", "/users", for_operators=True)
class ListUsers(Paged[UserView]):
    """List the users who have anything stored."""


@verb("GET", "/limits")
class GetOwnLimits(Verb[Quota]):
    """Get the user's limits."""


@verb("GET", "/users/{user}/limits", for_operators=True)
class GetLimits(Verb[Quota]):
    """Get a user's limits."""

    user: str


@verb("PUT", "/users/{user}/limits", for_operators=True)
class SetLimits(Verb[Quota]):
    """Replace a user's limits. Those left out are the stack's."""

    user: str
    body: Quota


@verb("PATCH", "/users/{user}/limits", for_operators=True)
class PatchLimits(Verb[Quota]):
    """Change the limits given. One that is null goes back to the stack's."""

    user: str
    body: Quota


@verb("DELETE", "/users/{user}", 200, 202, repeatable=True, for_operators=True)
class DeleteUser(Verb[Deleted]):
    """Delete a user with all their data. On 202, ask again."""

    user: str


class HealthReply(Model):
    status: Literal["ok", "silent", "ahead"] = Field(
        description="`silent`: no tick for three minutes. `ahead`: a tick used up future slots."
    )
    last_tick_at: Time | None
    ahead_until: Time | None = Field(None, exclude_if=lambda time: time is None)
    format: int = Field(description="The format of stored data that this Rota writes.")


@verb("GET", "/health")
class GetHealth(Verb[HealthReply]):
    """Say whether the executor is ticking."""


@verb("GET", "/openapi.json")
class GetOpenApi(Verb[JsonObject]):
    """Get this document."""


class Exported(Model):
    partition: _KeyPart
    sort: _KeyPart
    format: int = Field(ge=0, le=10**6)
    body: str
    wake_at: Time | None = None
    expires_at: Time | None = None
    last_run_at: str | None = None
    last_run_result: str | None = None
    tally: int = Field(0, ge=-(10**15), le=10**15)
    # Only what format 2 wrote has one.
    added: str | None = Field(None, exclude_if=lambda added: added is None)


@verb("GET", "/export", for_operators=True)
class ExportItems(Paged[Exported]):
    """List every stored item of every user, for `POST /import`."""


class ImportReply(Model):
    added: int
    kept: int = Field(description="Items that were there already, and are left as they were.")


@verb(
    "POST",
    "/import",
    body_name="ImportRequest",
    repeatable=True,
    for_operators=True,
    max_body_bytes=MAX_BULK_BODY_BYTES,
)
class ImportItems(Verb[ImportReply]):
    """Add exported items, in the order of their export. Nothing is overwritten."""

    items: Annotated[
        Sequence[Exported | Mapping[str, Any]],
        read_as(list[Exported]),
        Field(max_length=MAX_PAGE_ITEMS),
    ]
    _: KW_ONLY
    dry_run: bool = False
