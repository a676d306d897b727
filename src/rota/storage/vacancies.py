"""One look at the pools: which places are free, and whose turn it is to have them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby

from rota.core.entities.pool import USERS_OWN, Place, projects_own
from rota.core.plan.fairness import next_user
from rota.core.plan.pools import Room, free_place
from rota.storage import keys
from rota.storage.pools import InLine, PoolItems, mark_of, partition_of
from rota.storage.quotas import Quotas
from rota.storage.records import Records
from rota.storage.users import Users

# The most users among whom one place is awarded. The next award goes on from its winner.
MAX_RIVALS = 50

# The heads of each user's groups of waiters.
Rivals = dict[str, list[InLine]]


class Vacancies:
    """It reads each item once, so make a new one for each try at a commit."""

    def __init__(self, records: Records, users: Users) -> None:
        self._records = records
        self._users = users
        self._items = PoolItems(records)
        self.pool = cache(self._items.find)
        self._occupancy = cache(self._items.occupancy)

    def sizes(
        self, user: str, project: str | None, named: str | None, quotas: Quotas
    ) -> dict[str, int]:
        """The pools in which a run needs a place. Its claim refuses one that is missing."""
        pool = self.pool(named) if named else None
        sizes = {
            named or "": pool.concurrency if pool and pool.serves(user) else None,
            USERS_OWN: quotas.user.max_concurrent_runs,
            projects_own(project): quotas.project.max_concurrent_runs,
        }
        return {name: size for name, size in sizes.items() if size}

    def room(self, user: str, sizes: Mapping[str, int]) -> Room:
        free = []
        for name, size in sizes.items():
            held = self._occupancy(partition_of(name, user)).held
            taken = {holder.place.number for holder, _ in held if holder.place.pool == name}
            if not (place := free_place(name, size, taken, int(self._records.new_token(), 16))):
                return Room(tuple(sizes), in_the_way=name)
            free.append(place)
        return Room(tuple(sizes), tuple(free))

    def next_in_line(
        self, pool: str | None, user: str | None
    ) -> tuple[InLine, tuple[Place, ...]] | None:
        """Of a pool's line and a user's, the first waiter for whom all of its pools have room."""
        own = list(self._items.heads(partition_of(USERS_OWN, user))) if user else []
        if pool and self._has_room(pool):
            held = self._occupancy(keys.pool_partition(pool)).held
            under_way = Counter(holder.user for holder, _ in held)
            for rivals in self._rivals(pool, under_way):
                # The user's own place may be owed to a run of theirs that is not in this pool.
                rivals |= {user: own} if user in rivals and own else {}
                if found := self._fairest(rivals, under_way):
                    return found
        return self._fairest({user: own}, {}) if user and own else None

    def _has_room(self, name: str) -> bool:
        pool = self.pool(name)
        return not pool or len(self._occupancy(keys.pool_partition(name)).held) < pool.concurrency

    def _rivals(self, pool: str, under_way: Mapping[str, int]) -> Iterator[Rivals]:
        """The waiting users in batches, in each of which the longest unserved come first.

        A batch ends at a user with nothing under way and no recent turn, whom nobody can beat.
        """
        partition = keys.pool_partition(pool)
        turns = self._occupancy(partition).turns
        served = {mark: turn for turn, mark in enumerate(turns)}

        def in_turn(rivals: Rivals) -> Rivals:
            return dict(sorted(rivals.items(), key=lambda each: served.get(mark_of(each[0]), -1)))

        heads = self._items.heads(partition, after=turns[-1] if turns else None)
        batch: Rivals = {}
        for user, own in groupby(heads, lambda head: head.waiter.user):
            batch[user] = list(own)
            if len(batch) == MAX_RIVALS or not (under_way.get(user) or mark_of(user) in served):
                yield in_turn(batch)
                batch = {}
        if batch:
            yield in_turn(batch)

    def _fairest(
        self, rivals: Rivals, under_way: Mapping[str, int]
    ) -> tuple[InLine, tuple[Place, ...]] | None:
        users = self._users
        owners = {(each.user, each.project) for heads in rivals.values() for each, _ in heads}
        wanted = {key for owner in owners for key in users.quota_keys(*owner)}
        items = self._records.store.get(sorted(wanted))
        weights = {user: users.quotas_in(items, user, None).weight for user in rivals}
        while user := next_user(rivals, under_way, weights):
            for head in sorted(rivals.pop(user), key=lambda head: head.waiter.order):
                waiter = head.waiter
                quotas = users.quotas_in(items, user, waiter.project)
                room = self.room(user, self.sizes(user, waiter.project, waiter.pool, quotas))
                if room.in_the_way is None:
                    return head, room.free
        return None
