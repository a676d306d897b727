"""Defining pools, and showing who holds their permits and who waits."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any, TypeVar

from rota.core.entities.budget import USERS_OWN, Pool, Quota
from rota.core.errors import Conflict, Invalid, NotFound, Problem, choices
from rota.core.ids import UNLISTED, Caller
from rota.core.payloads import JsonObject
from rota.ports.store import Delete, Write
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.pools import PermitHolder, PoolItems, Waiter, partition_of
from rota.storage.records import Records
from rota.storage.users import Users

if TYPE_CHECKING:
    from rota.contract.stack import PoolStatus

RunT = TypeVar("RunT", PermitHolder, Waiter)

MAX_ACTIONS_NAMED = 20


class Pools:
    def __init__(self, records: Records, users: Users, admission: Admission) -> None:
        self._users = users
        self._records = records
        self._admission = admission
        self._items = PoolItems(records)

    def all(self, caller: Caller, after: str | None = None) -> Iterator[Pool]:
        """To an end user, a pool that does not serve them does not exist."""
        pools = self._items.all(after)
        return (pool for pool in pools if caller.is_operator or pool.serves(caller.user))

    def get(self, caller: Caller, pool_id: str) -> Pool:
        pool = self._items.find(pool_id)
        if pool is None or not (caller.is_operator or pool.serves(caller.user)):
            raise NotFound("pool", pool_id, choices(pool_id, (p.id for p in self.all(caller))))
        return pool

    def require(self, caller: Caller, pool_id: str) -> None:
        """Refuse an action that names a pool which it cannot use."""
        pool = self._items.find(pool_id)
        if not (pool and pool.serves(caller.user)):
            raise Invalid(unusable_pool(caller.user, pool_id, list(self.all(caller))))

    def create(self, pool: Pool) -> bool:
        """Say whether it is new. The same again changes nothing."""

        def new(old: Pool | None) -> Pool:
            if old not in (None, pool):
                message = f"pool {pool.id!r} exists, with another definition; PUT replaces it"
                raise Conflict(message, field="id", code="pool_exists")
            return pool

        return self._change(pool.id, new) is None

    def put(self, pool: Pool) -> None:
        self._change(pool.id, lambda _: pool)

    def patch(self, pool_id: str, patch: JsonObject) -> None:
        def patched(old: Pool | None) -> Pool:
            if old is None:
                raise NotFound("pool", pool_id)
            if patch.get("id", pool_id) != pool_id:
                raise Invalid.at("id", "cannot be changed")
            return Pool.read({k: v for k, v in (old.written() | patch).items() if v is not None})

        self._change(pool_id, patched)

    def delete(self, caller: Caller, pool_id: str) -> None:
        """An action that comes to name it meanwhile does not run, so a race lifts no limit."""
        if not self._records.store.get([keys.pool(pool_id)]):
            self.get(caller, pool_id)
        if names := list(islice(self._actions_in(pool_id), MAX_ACTIONS_NAMED + 1)):
            named = ", ".join(names[:MAX_ACTIONS_NAMED])
            more = " and more" if names[MAX_ACTIONS_NAMED:] else ""
            raise Conflict(
                f"pool {pool_id!r} is in use by {named}{more}; first take them out of it, or "
                "delete them",
                code="pool_in_use",
            )
        self._records.save(Delete(keys.pool(pool_id)))

    def set_limits(self, user: str, quota: Quota, *, keep_others: bool = False) -> Quota:
        """Set a user's limits, and start the runs that they make room for."""
        in_force = self._users.set_quota(user, quota, keep_others=keep_others)
        self._admission.admit(user=user)
        return in_force

    def set_project_quota(self, caller: Caller, project: str, quota: Quota) -> None:
        self._users.set_project_quota(caller, project, quota)
        self._admission.admit(user=caller.user)

    def forget(self, user: str) -> None:
        """Take a user whose actions are gone out of every pool, and off its list."""

        def without(old: Pool | None) -> Pool | None:
            users = old and old.users and [each for each in old.users if each != user]
            return old and old.model_copy(update={"users": users})

        self._items.forget(partition_of(USERS_OWN, user), user)
        for pool in self._items.all():
            self._items.forget(keys.pool_partition(pool.id), user)
            self._change(pool.id, without)

    def status(self, caller: Caller, pool: Pool) -> "PoolStatus":
        from rota.contract import stack

        partition = keys.pool_partition(pool.id)
        holders = sorted(
            (h for h, _ in self._items.occupancy(partition).held), key=lambda h: h.since
        )
        waiting = list(islice(self._items.waiting(partition), stack.MAX_WAITERS_COUNTED))
        return stack.PoolStatus(
            **dict(pool) | ({} if caller.is_operator else {"users": None}),
            running=len(holders),
            waiting=len(waiting),
            holders=[stack.PoolRun(**_about(each)) for each in _seen_by(caller, holders)],
            waiters=[
                stack.WaitingRun(**_about(each), priority=each.priority)
                for each in islice(_by_turns(_seen_by(caller, waiting)), stack.MAX_WAITERS_SHOWN)
            ],
        )

    def _actions_in(self, pool_id: str) -> Iterator[str]:
        """Disabled ones too, which would have no pool once they were enabled."""
        reader = ActionReader(self._records)
        for user in self._users.ids():
            for action in reader.readable_actions(user, reader.entries(user)):
                if action.definition.pool == pool_id:
                    yield f"{action.id} (user {user})"

    def _change(self, pool_id: str, change: Callable[[Pool | None], Pool | None]) -> Pool | None:
        """Store what `change` makes of a pool, fill any new room, and give the pool as it was."""
        records, key = self._records, keys.pool(pool_id)

        def decide() -> tuple[Pool | None, list[Write]]:
            stored = records.read(key, Pool)
            new = change(stored.value)
            writes: list[Write] = [records.put(key, new, stored.expect)]
            return stored.value, [] if new == stored.value else writes

        old = records.update(decide)
        self._admission.admit(pool=pool_id)
        return old


def unusable_pool(user: str, pool_id: str, known: Iterable[Pool]) -> Problem:
    """`known` are the pools that the caller may hear of."""
    names = [pool.id for pool in known]
    if pool_id in names:
        message = f"pool {pool_id!r} does not serve user {user!r}; add them to its `users`"
        return Problem(("pool",), message, "pool_not_allowed")
    return Problem(
        ("pool",), f"unknown pool {pool_id!r}; {choices(pool_id, names)}", "unknown_pool"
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
