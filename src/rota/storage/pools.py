"""Pools, with an item for each permit that is held and each run that is queued for one.

A run's action says what the run holds and waits for. These items mirror that, and are written in
the action's own commit. So a permit lasts exactly as long as its attempt's lease, with no renewal
of its own, and the plan that ends a lost attempt frees it.

A pool's rate is kept by a log of its starts, each written in its claim's own commit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from rota.core.entities.action import Action, LiveRun, Permit
from rota.core.entities.budget import USERS_OWN, Pool, is_own, turns_of
from rota.core.entities.definition import Priority
from rota.core.ids import digest, slot_prefix, time_prefix
from rota.core.limits import END_AFTER_STOP
from rota.core.plan.planner import Plan, overdue_at
from rota.core.plan.pools import rank
from rota.core.values import replace
from rota.ports.store import Delete, Expect, Item, Key, Write
from rota.storage import keys
from rota.storage.records import Records
from rota.timing import Rate

# In a pool's partition. One query reads the last two.
_WAITER = "line#"
_HOLDER = "place#"
_TURNS = "turns"
_TURNS_REMEMBERED = 20
_TURNS_KEPT = timedelta(days=1)
_WAITERS_PAGE = 20
# Beside the turns at a pool's rate: the count of its starts and, by its number, each one's time.
STARTS = "begun"
# The most turns that are out at once. Their claims all meet at the count.
_MOST_TURNS = 10


@dataclass(frozen=True, kw_only=True)
class PermitHolder:
    user: str
    action_id: str
    run_id: str
    place: Permit
    since: datetime
    # Set once the attempt with this token has been ended by force, until its handler has stopped.
    stopping: str | None = None


@dataclass(frozen=True, kw_only=True)
class Waiter:
    user: str
    action_id: str
    run_id: str
    project: str | None
    pool: str | None
    priority: Priority | None
    slot: datetime
    since: datetime
    # When it next checks for itself. Each check rewrites the item, which prompts an audit.
    looks_at: datetime

    @property
    def order(self) -> str:
        """Among one user's waiters, the lowest goes first."""
        first = rank(self.priority) - rank("critical")
        return f"{first}{slot_prefix(self.slot)}{time_prefix(self.since)}"


class Held(NamedTuple):
    holder: PermitHolder
    item: Item


class Queued(NamedTuple):
    waiter: Waiter
    item: Item


class Occupancy(NamedTuple):
    held: list[Held]
    # The last users to be given a permit, the latest last, each as `user_digest` gives them.
    turns: list[str]


def user_digest(user: str) -> str:
    """Stands for a user where their id would outlive them."""
    return digest(user, length=20)


def partition_of(pool: str, user: str) -> str:
    """A user's own pools share one, and one queue."""
    return keys.pool_partition(USERS_OWN + user_digest(user) if is_own(pool) else pool)


def holdings(action: Action | None) -> dict[Permit, LiveRun]:
    return {permit: run for run in action.active for permit in run.places} if action else {}


def waiters(action: Action | None) -> dict[Key, Waiter]:
    """A run is in its user's queue as well as its pool's, since either may make room for it."""
    if action is None:
        return {}
    queued = (_waiter(action, run, run.in_line_since) for run in action.active if run.in_line_since)
    return {
        _waiter_key(waiter, pool): waiter
        for waiter in queued
        for pool in filter(None, (waiter.pool, USERS_OWN))
    }


def mirror(records: Records, before: Action | None, plan: Plan, deletes: bool) -> list[Write]:
    """The writes that keep permits and waiters in step with a plan."""
    was, now_is = waiters(before), waiters(plan.action)
    held, holds = holdings(before), holdings(plan.action)
    if not (was or now_is or held or holds):
        return []
    action, now, writes = plan.action, records.clock.now(), list[Write]()
    forced = {row.id for row in plan.rows if deletes or row.status == "terminated"}
    for permit, run in (held | holds).items():
        key = Key(partition_of(permit.pool, action.user), f"{_HOLDER}{permit.pool}#{permit.number}")
        holder = PermitHolder(
            user=action.user, action_id=action.id, run_id=run.id, place=permit, since=now
        )
        if permit not in held:
            writes.append(records.put(key, holder, Expect.ABSENT))
        elif permit in holds:
            continue
        elif run.token and run.id in forced and overdue_at(run) > now:
            # Its handler goes on until its worker notices, and then that frees the permit.
            stopping = replace(holder, stopping=run.token)
            writes.append(records.put(key, stopping, expires_at=now + END_AFTER_STOP))
        else:
            writes.append(Delete(key))
    writes += [Delete(key) for key in was if key not in now_is]
    writes += [records.put(key, each) for key, each in now_is.items() if was.get(key) != each]
    return writes


class StartLog:
    """A pool's starts as they were read. Each must be a whole window after the `most`th before."""

    def __init__(self, records: Records, pool: str, rate: Rate) -> None:
        self._records, self._window = records, rate.window
        self._partition = keys.pool_partition(turns_of(pool))
        counted = records.read(Key(self._partition, STARTS), int)
        self._count, self._expect = counted.value or 0, counted.expect
        first = self._count - rate.most
        wanted = [self._key(first + turn) for turn in range(min(rate.most, _MOST_TURNS))]
        items, now = records.store.get(wanted), records.clock.now()
        began = (records.stored(items.get(key), datetime).value for key in wanted)
        opening = [time + rate.window if time else now for time in began]
        # When the next start is allowed, and how many are allowed now.
        self.opens_at = opening[0]
        self.room = len(list(takewhile(lambda time: time <= now, opening)))

    def one_more(self, now: datetime) -> list[Write]:
        """They fail if a rival has started meanwhile."""
        put, ends = self._records.put, now + self._window
        counter = Key(self._partition, STARTS)
        return [
            put(counter, self._count + 1, self._expect, expires_at=ends + _TURNS_KEPT),
            put(self._key(self._count), now, expires_at=ends),
        ]

    def _key(self, number: int) -> Key:
        return Key(self._partition, f"{STARTS}#{number}")


class PoolItems:
    def __init__(self, records: Records) -> None:
        self._records = records

    def find(self, pool: str) -> Pool | None:
        return self._records.value(keys.pool(pool), Pool)

    def all(self, after: str | None = None) -> Iterator[Pool]:
        return self._records.values(self._records.items(keys.POOLS, "", low=after or ""), Pool)

    def start_logs(self) -> list[str]:
        """The partitions that have the pools' logs of starts."""
        return [keys.pool_partition(turns_of(pool.id)) for pool in self.all() if pool.rate]

    def occupancy(self, partition: str) -> Occupancy:
        """A permit that has expired or is damaged is cleared away, so that it can be taken."""
        records, found = self._records, Occupancy([], [])
        for item in records.items(partition, "", low=_HOLDER):
            if item.key.sort == _TURNS:
                found.turns.extend(next(records.values([item], list), ()))
            elif holder := next(records.values([item], PermitHolder), None):
                found.held.append(Held(holder, item))
            else:
                self.clear([item])
        return found

    def clear(self, items: Sequence[Item]) -> None:
        """Delete each of these, unless it has been written again since it was read."""
        for item in items:
            self._records.store.commit([Delete(item.key, item.revision or Expect.ANYTHING)])

    def note_turn(self, pool: str, user: str) -> None:
        """Outside any run's commit, where rivals would conflict: it only settles ties."""
        records, own = self._records, user_digest(user)
        key = Key(keys.pool_partition(pool), _TURNS)
        turns: list[str] = next(records.values(records.store.get([key]).values(), list), [])
        if turns[-1:] != [own]:
            turns = [*(each for each in turns if each != own), own][-_TURNS_REMEMBERED:]
            expires_at = records.clock.now() + _TURNS_KEPT
            records.store.commit([records.put(key, turns, expires_at=expires_at)])

    def forget(self, partition: str, user: str) -> None:
        self.clear([item for holder, item in self.occupancy(partition).held if holder.user == user])
        self.clear(list(self._records.items(partition, f"{_WAITER}{user_digest(user)}#")))
        # They only settle ties, so the others' can go too.
        turns = self._records.store.get([Key(partition, _TURNS)]).values()
        self.clear([item for item in turns if user_digest(user) in item.body])

    def has_waiters(self, partition: str) -> bool:
        return bool(self._records.store.page(partition, _WAITER, _WAITER + keys.END, limit=1))

    def waiting(self, partition: str) -> Iterator[Waiter]:
        return self._records.values(self._records.items(partition, _WAITER), Waiter)

    def heads(self, partition: str, after: str | None = None) -> Iterator[Queued]:
        """The first of each group of waiters that need the same pools, user by user.

        It goes once round the users, from past the one whose digest is `after`, and reads at most
        a page of any group: the cost does not grow with the length of the queue.
        """
        turn = f"{_WAITER}{after}{keys.END}" if after else _WAITER
        yield from self._heads(partition, turn, _WAITER + keys.END)
        if after:
            yield from self._heads(partition, _WAITER, turn)

    def _heads(self, partition: str, low: str, high: str) -> Iterator[Queued]:
        records = self._records
        while True:
            page = records.store.page(partition, low, high, limit=_WAITERS_PAGE)
            for _, group in groupby(page, _group_of):
                readable = (
                    Queued(waiter, item)
                    for item in group
                    for waiter in records.values([item], Waiter)
                )
                yield from islice(readable, 1)
            if len(page) < _WAITERS_PAGE:
                return
            low = _group_of(page[-1]) + keys.END


def _waiter(action: Action, run: LiveRun, since: datetime) -> Waiter:
    return Waiter(
        user=action.user,
        action_id=action.id,
        run_id=run.id,
        project=action.origin.project,
        pool=action.definition.pool,
        # A cancelled run goes on only to stop what it had started elsewhere.
        priority="critical" if run.stop_requested_at else action.definition.priority,
        slot=run.slot,
        since=since,
        looks_at=run.until,
    )


def _waiter_key(waiter: Waiter, pool: str) -> Key:
    group = digest(waiter.project or "", waiter.pool or "", length=12)
    name = waiter.order + digest(waiter.action_id, waiter.run_id, length=16)
    return Key(
        partition_of(pool, waiter.user), f"{_WAITER}{user_digest(waiter.user)}#{group}#{name}"
    )


def _group_of(item: Item) -> str:
    return item.key.sort.rpartition("#")[0]
