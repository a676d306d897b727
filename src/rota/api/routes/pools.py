from rota.api.paging import PageQuery, page, place_of
from rota.api.routing import RouteCall, route
from rota.contract.stack import PoolRequest, PoolStatus
from rota.contract.verbs import Deleted, Page
from rota.core.entities.budget import Pool
from rota.core.errors import Invalid
from rota.core.payloads import JsonObject


@route("GET", "/pools")
def list_pools(call: RouteCall, query: PageQuery) -> Page[PoolStatus]:
    """List the pools, with who holds their places and who waits."""
    pools = call.operations.pools
    found = pools.all(call.caller, place_of(call, query))
    return page(call, query, ((pool.id, pools.status(call.caller, pool)) for pool in found))


@route("POST", "/pools", 201, 200, for_operators=True)
def create_pool(call: RouteCall, body: Pool) -> PoolStatus:
    """Create a pool. The same request again changes nothing."""
    call.status = 201 if call.operations.pools.create(body) else 200
    return get_pool(call, body.id)


@route("GET", "/pools/{pool_id}")
def get_pool(call: RouteCall, pool_id: str) -> PoolStatus:
    """Get a pool, with who holds its places and who waits."""
    pools = call.operations.pools
    return pools.status(call.caller, pools.get(call.caller, pool_id))


@route("PUT", "/pools/{pool_id}", for_operators=True)
def put_pool(call: RouteCall, pool_id: str, body: PoolRequest) -> PoolStatus:
    """Create or replace a pool. Runs past a smaller size go on to their end."""
    if body.id not in (None, pool_id):
        raise Invalid.at("id", "is not the one in the path")
    call.operations.pools.put(Pool(**dict(body) | {"id": pool_id}))
    return get_pool(call, pool_id)


@route("PATCH", "/pools/{pool_id}", for_operators=True)
def patch_pool(call: RouteCall, pool_id: str, body: JsonObject) -> PoolStatus:
    """Change a pool's `concurrency`, `users` or `description`. Null resets the last two."""
    call.operations.pools.patch(pool_id, body)
    return get_pool(call, pool_id)


@route("DELETE", "/pools/{pool_id}", for_operators=True)
def delete_pool(call: RouteCall, pool_id: str) -> Deleted:
    """Delete a pool. While any user's action names it, this is refused with `pool_in_use`."""
    call.operations.pools.delete(call.caller, pool_id)
    return Deleted(id=pool_id, deleted=True)
