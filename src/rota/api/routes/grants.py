from rota.api.paging import PageQuery, page, place_of
from rota.api.routes.controls import When
from rota.api.routing import RouteCall, route
from rota.contract.stack import GrantView
from rota.contract.verbs import Deleted, Page
from rota.core.entities.grant import Scopes
from rota.core.values import Id, Line, Model


class GrantRequest(Model):
    id: Id | None = None
    scopes: Scopes
    expires_at: When | None = None
    description: Line = ""


@route("POST", "/grants", 201, 200)
def create_grant(call: RouteCall, body: GrantRequest) -> GrantView:
    """Create a grant, with scopes `run:*`, `run:<type>` or `run:<type>:<action id>`."""
    grant, is_new = call.operations.grants.create(
        call.caller, body.id, body.scopes, body.expires_at, body.description
    )
    call.status = 201 if is_new else 200
    return GrantView.of(grant, call.now())


@route("GET", "/grants")
def list_grants(call: RouteCall, query: PageQuery) -> Page[GrantView]:
    """List grants by id."""
    grants = call.operations.grants.all(call.user, place_of(call, query))
    return page(call, query, ((grant.id, GrantView.of(grant, call.now())) for grant in grants))


@route("GET", "/grants/{grant_id}")
def get_grant(call: RouteCall, grant_id: str) -> GrantView:
    """Get a grant."""
    return GrantView.of(call.operations.grants.get(call.user, grant_id), call.now())


@route("POST", "/grants/{grant_id}/revoke")
def revoke_grant(call: RouteCall, grant_id: str) -> GrantView:
    """Revoke a grant for good. No further attempt starts under it, and its waiting runs fail."""
    grant = call.operations.grants.revoke(call.caller, grant_id)
    call.operations.durable.refuse_waiting(call.user, grant_id, grant)
    return GrantView.of(grant, call.now())


@route("DELETE", "/grants/{grant_id}")
def delete_grant(call: RouteCall, grant_id: str) -> Deleted:
    """Delete a grant. Its actions' slots are skipped until they are moved to another."""
    call.operations.grants.delete(call.user, grant_id)
    call.operations.durable.refuse_waiting(call.user, grant_id, None)
    return Deleted(id=grant_id)
