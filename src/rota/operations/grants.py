"""Making, revoking and deleting grants."""

from contextlib import suppress
from datetime import datetime

from rota.contract import stack as verbs
from rota.contract.stack import GrantView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.access import Grant, check_grant
from rota.core.entities.action import Action
from rota.core.errors import Conflict, Invalid, NotFound
from rota.core.ids import timed_id
from rota.core.plan import controls as plans
from rota.core.plan.planner import Plan
from rota.core.submission import requested_time
from rota.operations.calls import Call
from rota.ports.store import Write
from rota.storage import keys
from rota.storage.actions import deletion
from rota.storage.ledger import Decision


def create_grant(call: Call, request: verbs.CreateGrant) -> GrantView:
    """Asking again gives the same one, even if it is revoked or has expired."""
    now = call.now()

    def expiry(asked_at: datetime) -> datetime | None:
        when = request.expires_at
        return None if when is None else requested_time("expiresAt", str(when), asked_at)

    new = Grant(
        id=request.id or f"g-{timed_id(now, call.records.new_token())}",
        scopes=list(request.scopes),
        description=request.description or "",
        expires_at=expiry(now),
        created_at=now,
    )

    def created(old: Grant | None) -> Grant:
        # When it is sent again, "in 3 days" means what it meant the first time.
        if old and (set(old.scopes), old.expires_at) != (set(new.scopes), expiry(old.created_at)):
            message = f"grant {old.id!r} exists, with other terms"
            raise Conflict(message, field="id", code="grant_exists")
        return old or new

    def admit() -> list[Write]:
        if new.status_at(now) == "expired":
            raise Invalid.at("expiresAt", "is in the past")
        room = call.users.claim_item_quota(call.caller, keys.GRANT, new.id)
        call.users.register(call.user)
        return room

    old, grant = call.rewrite(keys.grant(call.user, new.id), Grant, created, if_new=admit)
    call.status = 200 if old else 201
    return GrantView.of(grant, now)


def list_grants(call: Call, request: verbs.ListGrants) -> Page[GrantView]:
    items = call.records.items(keys.user_partition(call.user), keys.GRANT, low=call.place(request))
    grants = call.records.values(items, Grant)
    return call.page_by_id(request, (GrantView.of(grant, call.now()) for grant in grants))


def get_grant(call: Call, request: verbs.GetGrant) -> GrantView:
    if grant := call.records.value(keys.grant(call.user, request.id), Grant):
        return GrantView.of(grant, call.now())
    raise NotFound("grant", request.id)


def revoke_grant(call: Call, request: verbs.RevokeGrant) -> GrantView:
    def revoked(grant: Grant | None) -> Grant:
        if grant is None:
            raise NotFound("grant", request.id)
        revocation = {"revoked_at": call.now(), "revoked_by": call.caller.name}
        return grant if grant.revoked_at else grant.model_copy(update=revocation)

    _, grant = call.rewrite(keys.grant(call.user, request.id), Grant, revoked)
    _refuse_waiting(call, request.id, grant)
    return GrantView.of(grant, call.now())


def delete_grant(call: Call, request: verbs.DeleteGrant) -> Deleted:
    if (item := call.records.item(keys.grant(call.user, request.id))) is None:
        raise NotFound("grant", request.id)
    call.records.save(deletion(item))
    _refuse_waiting(call, request.id, None)
    return Deleted(id=request.id)


def _refuse_waiting(call: Call, grant_id: str, grant: Grant | None) -> None:
    """End the runs that wait under a grant that has gone, which might else wait for months."""

    def decide(action: Action, now: datetime) -> Decision:
        refusal = check_grant(grant_id, grant, action.definition.handler, action.id, now)
        if refusal is None or action.grant_id != grant_id:
            return Decision(Plan(action))
        return Decision(plans.refuse_waiting(action, refusal, now))

    own, user = grant_id if grant_id.startswith("g-") else None, call.user
    entries = (each for each in call.reader.entries(user) if (each.named_grant or own) == grant_id)
    for action in call.reader.readable_actions(user, entries):
        if action.grant_id == grant_id and any(run.has_suspended for run in action.active):
            with suppress(NotFound):
                call.ledger.change(action.ref, decide)
