"""Defining pools, and showing who holds their permits and who waits."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

from rota.contract import stack as verbs
from rota.contract.stack import MAX_WAITERS_COUNTED, MAX_WAITERS_SHOWN, PoolStatus
from rota.contract.verbs import Deleted, Page
from rota.core.entities.budget import USERS_OWN, Pool
from rota.core.errors import Conflict, Invalid, NotFound, choices
from rota.core.ids import UNLISTED, Caller
from rota.operations.calls import Call
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.pools import PermitHolder, PoolItems, Waiter, partition_of

RunT = TypeVar("RunT", PermitHolder, Waiter)

MAX_ACTIONS_NAMED = 20


def list_pools(call: Call, request: verbs.ListPools) -> Page[PoolStatus]:
    pools = call.actions.pools(call.caller, call.place(request))
    return call.page_by_id(request, (_status(call, pool) for pool in pools))


def get_pool(call: Call, request: verbs.GetPool) -> PoolStatus:
    pool = PoolItems(call.records).find(request.id)
    if pool is None or not (call.caller.is_operator or pool.serves(call.user)):
        raise _unknown(call, request.id)
    return _status(call, pool)


def create_pool(call: Call, request: verbs.CreatePool) -> PoolStatus:
    pool = request.body

    def created(old: Pool | None) -> Pool:
        if old not in (None, pool):
            message = f"pool {pool.id!r} exists, with another definition; PUT replaces it"
            raise Conflict(message, field="id", code="pool_exists")
        call.status = 200 if old else 201
        return pool

    return _status(call, change_pool(call, pool.id, created))


def put_pool(call: Call, request: verbs.PutPool) -> PoolStatus:
    if request.body.id not in (None, request.id):
        raise Invalid.at("id", "is not the one in the path")
    pool = Pool(**dict(request.body) | {"id": request.id})
    return _status(call, change_pool(call, pool.id, lambda _: pool))


def patch_pool(call: Call, request: verbs.PatchPool) -> PoolStatus:
    def patched(old: Pool | None) -> Pool:
        if old is None:
            raise NotFound("pool", request.id)
        if request.body.get("id", old.id) != old.id:
            raise Invalid.at("id", "cannot be changed")
        return Pool.read({k: v for k, v in (old.written() | request.body).items() if v is not None})

    return _status(call, change_pool(call, request.id, patched))


def delete_pool(call: Call, request: verbs.DeletePool) -> Deleted:
    """An action that comes to name it meanwhile does not run, so a race lifts no limit."""
    if not call.records.item(keys.pool(request.id)):
        raise _unknown(call, request.id)
    if names := list(islice(_actions_in(call, request.id), MAX_ACTIONS_NAMED + 1)):
        named = ", ".join(names[:MAX_ACTIONS_NAMED])
        more = " and more" if names[MAX_ACTIONS_NAMED:] else ""
        raise Conflict(
            f"pool {request.id!r} is in use by {named}{more}; first take them out of it, or "
            "delete them",
            code="pool_in_use",
        )
    call.records.save(Delete(keys.pool(request.id)))
    return Deleted(id=request.id)


def change_pool(call: Call, pool_id: str, change: Callable[[Pool | None], Pool]) -> Pool:
    """Store what `change` makes of a pool, and fill any new room."""
    _, pool = call.rewrite(keys.pool(pool_id), Pool, change)
    call.admission.admit(pool=pool_id)
    return pool


def leave_pools(call: Call) -> None:
    """Take a user whose actions are gone out of every pool, and off its list."""
    items, user = PoolItems(call.records), call.user

    def without(pool: Pool | None) -> Pool:
        if pool is None:
            raise NotFound("pool", "")
        users = pool.users and [each for each in pool.users if each != user]
        return pool.model_copy(update={"users": users})

    items.forget(partition_of(USERS_OWN, user), user)
    for pool in items.all():
        items.forget(keys.pool_partition(pool.id), user)
        with suppress(NotFound):
            change_pool(call, pool.id, without)


def _unknown(call: Call, pool_id: str) -> NotFound:
    known = (pool.id for pool in call.actions.pools(call.caller))
    return NotFound("pool", pool_id, choices(pool_id, known))


def _actions_in(call: Call, pool_id: str) -> Iterator[str]:
    """Disabled ones too, which would have no pool once they were enabled."""
    for user in call.users.ids():
        for action in call.reader.readable_actions(user, call.reader.entries(user)):
            if action.definition.pool == pool_id:
                yield f"{action.id} (user {user})"


def _status(call: Call, pool: Pool) -> PoolStatus:
    items, partition, caller = PoolItems(call.records), keys.pool_partition(pool.id), call.caller
    holders = sorted((h for h, _ in items.occupancy(partition).held), key=lambda h: h.since)
    waiting = list(islice(items.waiting(partition), MAX_WAITERS_COUNTED))
    return PoolStatus(
        **dict(pool) | ({} if caller.is_operator else {"users": None}),
        running=len(holders),
        waiting=len(waiting),
        holders=[verbs.PoolRun(**_about(each)) for each in _seen_by(caller, holders)],
        waiters=[
            verbs.WaitingRun(**_about(each), priority=each.priority)
            for each in islice(_by_turns(_seen_by(caller, waiting)), MAX_WAITERS_SHOWN)
        ],
    )


def _seen_by(caller: Caller, runs: Iterable[RunT]) -> list[RunT]:
    return [each for each in runs if caller.is_operator or each.user == caller.user]


def _about(run: PermitHolder | Waiter) -> dict[str, Any]:
    return {
        "user_id": run.user,
        "action_id": run.action_id.partition(UNLISTED)[0],
        "run_id": run.run_id,
        "since": run.since,
    }


def _by_turns(waiting: Iterable[Waiter]) -> Iterator[Waiter]:
    by_user: dict[str, list[Waiter]] = {}
    for waiter in sorted(waiting, key=lambda waiter: waiter.order):
        by_user.setdefault(waiter.user, []).append(waiter)
    return filter(None, chain.from_iterable(zip_longest(*by_user.values())))
