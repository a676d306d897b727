"""Routes about the stack as a whole, most of them for its operators."""

from dataclasses import astuple, replace
from typing import Annotated

from pydantic import Field, TypeAdapter

from rota.api.openapi import document
from rota.api.paging import LONGEST_PLACE, MAX_PAGE_ITEMS, PageQuery, foreign_cursor, page, place_of
from rota.api.routing import MAX_BULK_BODY_BYTES, RouteCall, route
from rota.contract.runs import Failure
from rota.contract.stack import Exported, HealthReply, ImportReply, UserView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.budget import Quota
from rota.core.payloads import JsonObject, to_json
from rota.core.values import Model, UserId
from rota.operations.transfer import ExportPosition
from rota.ports.store import FORMAT

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=LONGEST_PLACE)]
_ExportPlace = tuple[UserId | None, _KeyPart, _KeyPart]


class ImportRequest(Model):
    items: list[Exported] = Field(max_length=MAX_PAGE_ITEMS)
    dry_run: bool = False


@route("GET", "/health")
def health(call: RouteCall) -> HealthReply:
    """Say whether the executor is ticking."""
    found = call.operations.heartbeat.health(call.now())
    return HealthReply(
        status=found.status,
        last_tick_at=found.ticked_at,
        ahead_until=found.ahead_until,
        format=FORMAT,
    )


@route("GET", "/openapi.json")
def openapi(call: RouteCall) -> JsonObject:
    """Get this document."""
    return document()


@route("GET", "/limits")
def own_limits(call: RouteCall) -> Quota:
    """Get the user's limits."""
    return call.operations.users.limits(call.user, has_token=not call.caller.is_operator)


@route("GET", "/failures", for_operators=True)
def list_failures(call: RouteCall, query: PageQuery) -> Page[Failure]:
    """List the failed runs of all users in the last two weeks, the latest first."""
    failures = call.operations.history.failures(place_of(call, query))
    placed = ((name, Failure(**dict(run), user_id=user)) for name, user, run in failures)
    return page(call, query, placed)


@route("GET", "/users", for_operators=True)
def list_users(call: RouteCall, query: PageQuery) -> Page[UserView]:
    """List the users who have anything stored."""
    users = call.operations.users.ids(place_of(call, query))
    return page(call, query, ((user, UserView(id=user)) for user in users))


@route("GET", "/users/{user}/limits", for_operators=True)
def get_limits(call: RouteCall, user: str) -> Quota:
    """Get a user's limits."""
    return call.operations.users.limits(user)


@route("PUT", "/users/{user}/limits", for_operators=True)
def set_limits(call: RouteCall, user: str, body: Quota) -> Quota:
    """Replace a user's limits. Those left out are the stack's."""
    return call.operations.pools.set_limits(user, body)


@route("PATCH", "/users/{user}/limits", for_operators=True)
def patch_limits(call: RouteCall, user: str, body: Quota) -> Quota:
    """Change the limits given. One that is null goes back to the stack's."""
    return call.operations.pools.set_limits(user, body, keep_others=True)


@route("DELETE", "/users/{user}", 200, 202, for_operators=True)
def delete_user(call: RouteCall, user: str) -> Deleted:
    """Delete a user with all their data. On 202, ask again."""
    is_done = call.operations.deletion.delete_user(replace(call.caller, user=user))
    call.status = 200 if is_done else 202
    return Deleted(id=user, deleted=is_done)


@route("GET", "/export", for_operators=True)
def export(call: RouteCall, query: PageQuery) -> Page[Exported]:
    """List every stored item of every user, for `POST /import`."""
    after = place_of(call, query, longest=3 * LONGEST_PLACE)
    try:
        place = ExportPosition(*TypeAdapter(_ExportPlace).validate_json(after)) if after else None
    except ValueError:
        raise foreign_cursor() from None
    items = call.operations.exporter.items(place)
    return page(call, query, ((to_json(astuple(at)), item) for at, item in items))


@route("POST", "/import", for_operators=True, max_body_bytes=MAX_BULK_BODY_BYTES)
def import_items(call: RouteCall, body: ImportRequest) -> ImportReply:
    """Add exported items, in the order of their export. Nothing is overwritten."""
    added = call.operations.importer.add(call.caller, body.items, dry_run=body.dry_run)
    return ImportReply(added=added, kept=len(body.items) - added)
