"""Letting runs into pools: an arrival if nobody is queued, and the next waiter as permits free up.

Whoever frees a permit checks the queue after their commit, and whoever joins the queue checks the
permits after theirs. Of two that race, at least one sees the other, so no permit is left idle.

A pool with a rate also hands out turns: permits that last until their runs start, as many as the
rate allows now. While it allows none, one waiter is set to check at the moment when it next does.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import groupby, islice

from rota.core.entities.action import Action, LiveRun, Permit
from rota.core.entities.budget import (
    USERS_OWN,
    Pool,
    is_own,
    named_by,
    pool_refusal,
    projects_own,
    turns_of,
)
from rota.core.errors import NotFound, RotaError, Unreadable
from rota.core.ids import ActionRef
from rota.core.limits import REQUEST_BUDGET
from rota.core.plan import pools as plans
from rota.core.plan.planner import Plan
from rota.core.plan.pools import NO_POOL, PoolOffer, free_permit, next_user
from rota.storage import keys
from rota.storage.ledger import Decision, Ledger
from rota.storage.pools import (
    PermitHolder,
    PoolItems,
    Queued,
    StartLog,
    Waiter,
    holdings,
    partition_of,
    user_digest,
    waiters,
)
from rota.storage.records import Records
from rota.storage.users import Quotas, Users
from rota.timing import parse_rate

# The most users among whom one permit is awarded. The next award goes on from its winner.
MAX_RIVALS = 50

# The heads of each user's groups of waiters.
Rivals = dict[str, list[Queued]]

# How many of a pool's holders a waiter checks at each of its own checks.
_AUDITED = 3

log = logging.getLogger("rota")


class Vacancies:
    """The free permits, and who is owed them. It reads each item once, so it serves one try."""

    def __init__(self, records: Records, users: Users) -> None:
        self._records = records
        self._users = users
        self._items = PoolItems(records)
        self.pool = cache(self._items.find)
        self._occupancy = cache(self._items.occupancy)
        self.starts = cache(self._starts)

    def sizes(
        self, user: str, project: str | None, named: str | None, quotas: Quotas
    ) -> dict[str, int]:
        """The pools in which a run needs a permit. Its claim refuses one that is missing."""
        pool = self.pool(named) if named else None
        sizes = {
            **(self._own_sizes(pool) if pool and pool.serves(user) else {}),
            USERS_OWN: quotas.user.max_concurrent_runs,
            projects_own(project): quotas.project.max_concurrent_runs,
        }
        return {name: size for name, size in sizes.items() if size is not None}

    def offer(self, user: str, sizes: Mapping[str, int]) -> PoolOffer:
        free = []
        for name, size in sizes.items():
            held = self._occupancy(partition_of(name, user)).held
            taken = {holder.place.number for holder, _ in held if holder.place.pool == name}
            if not (permit := free_permit(name, size, taken, int(self._records.new_token(), 16))):
                return PoolOffer(tuple(sizes), in_the_way=name)
            free.append(permit)
        return PoolOffer(tuple(sizes), tuple(free))

    def next_waiter(
        self, pool: str | None, user: str | None
    ) -> tuple[Queued, tuple[Permit, ...]] | None:
        """Of a pool's queue and a user's, the first waiter for whom all of its pools have room."""
        own = list(self._items.heads(partition_of(USERS_OWN, user))) if user else []
        if pool and self._has_room(pool):
            held = self._occupancy(keys.pool_partition(pool)).held
            under_way = Counter(holder.user for holder, _ in held)
            for rivals in self._rivals(pool, under_way):
                # The user's own permit may be owed to a run of theirs that is not in this pool.
                rivals |= {user: own} if user in rivals and own else {}
                if found := self._fairest(rivals, under_way):
                    return found
        return self._fairest({user: own}, {}) if user and own else None

    def _has_room(self, name: str) -> bool:
        sizes = self._own_sizes(pool).items() if (pool := self.pool(name)) else ()
        return all(len(self._occupancy(keys.pool_partition(n)).held) < size for n, size in sizes)

    def _own_sizes(self, pool: Pool) -> dict[str, int]:
        starts = self.starts(pool.id)
        return {pool.id: pool.size} | ({turns_of(pool.id): starts.room} if starts else {})

    def _starts(self, name: str) -> StartLog | None:
        pool = self.pool(name)
        return StartLog(self._records, name, parse_rate(pool.rate)) if pool and pool.rate else None

    def _rivals(self, pool: str, under_way: Mapping[str, int]) -> Iterator[Rivals]:
        """The waiting users in batches, in each of which the longest unserved come first.

        A batch ends at a user with nothing under way and no recent turn, whom nobody can beat.
        """
        partition = keys.pool_partition(pool)
        turns = self._occupancy(partition).turns
        served = {digest: turn for turn, digest in enumerate(turns)}

        def in_turn(rivals: Rivals) -> Rivals:
            return dict(
                sorted(rivals.items(), key=lambda each: served.get(user_digest(each[0]), -1))
            )

        heads = self._items.heads(partition, after=turns[-1] if turns else None)
        batch: Rivals = {}
        for user, own in groupby(heads, lambda head: head.waiter.user):
            batch[user] = list(own)
            if len(batch) == MAX_RIVALS or not (under_way.get(user) or user_digest(user) in served):
                yield in_turn(batch)
                batch = {}
        if batch:
            yield in_turn(batch)

    def _fairest(
        self, rivals: Rivals, under_way: Mapping[str, int]
    ) -> tuple[Queued, tuple[Permit, ...]] | None:
        users = self._users
        owners = {(each.user, each.project) for heads in rivals.values() for each, _ in heads}
        wanted = {key for owner in owners for key in users.quota_keys(*owner)}
        items = self._records.store.get(sorted(wanted))
        weights = {user: users.quotas_in(items, user, None).weight for user in rivals}
        while user := next_user(rivals, under_way, weights):
            for head in sorted(rivals.pop(user), key=lambda head: head.waiter.order):
                waiter = head.waiter
                quotas = users.quotas_in(items, user, waiter.project)
                offer = self.offer(user, self.sizes(user, waiter.project, waiter.pool, quotas))
                if offer.in_the_way is None:
                    return head, offer.free
        return None


class Admission:
    def __init__(self, ledger: Ledger, users: Users) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._users = users
        self._items = PoolItems(ledger.records)

    def offer_for(self, action: Action, quotas: Quotas) -> tuple[PoolOffer, StartLog | None]:
        """With the log in which to count a start. For an action in no pool, this reads nothing."""
        user, named = action.user, action.definition.pool
        is_capped = quotas.user.max_concurrent_runs or quotas.project.max_concurrent_runs
        if action.tears_down or not (named or is_capped):
            return NO_POOL, None
        vacancies = Vacancies(self._records, self._users)
        if named and (refusal := pool_refusal(named, vacancies.pool(named), user)):
            return PoolOffer(refusal=refusal), None
        sizes = vacancies.sizes(user, action.origin.project, named, quotas)
        starts = vacancies.starts(named) if named else None
        nothing = PoolOffer(tuple(sizes), is_shut=starts is not None and not starts.room)
        is_handed = any(run.token is None and nothing.held_by(run) for run in action.active)
        if is_handed or nothing.is_shut:
            return nothing, starts
        offer = vacancies.offer(user, sizes)
        for permit in offer.free:
            if self._items.has_waiters(partition_of(permit.pool, user)):
                return replace(nothing, in_the_way=permit.pool), starts
        return offer, starts

    def follow(self, before: Action | None, after: Action) -> None:
        """Do what a commit to an action calls for."""
        held, holds = holdings(before), holdings(after)
        was, now_is = waiters(before), waiters(after)
        if not (held or holds or was or now_is):
            return
        joined = {
            key: each
            for key, each in now_is.items()
            if key not in was or was[key].looks_at < each.looks_at
        }
        stirred = {named_by(permit.pool) for permit in held if permit not in holds}
        stirred |= {each.pool or USERS_OWN for each in joined.values()}
        # One that gave up its wait may have been the one to check when the rate allows a start.
        waiting = {run.id for run in after.active if run.in_line_since or run.places}
        stirred |= {each.pool for each in was.values() if each.pool and each.run_id not in waiting}
        with _outlasting_failure():
            for permit in holds.keys() - held.keys():
                if permit.pool == after.definition.pool:
                    self._items.note_turn(permit.pool, after.user)
            # One that was queued already has woken by itself, so something may be amiss.
            if audited := {key.partition for key in joined if key in was}:
                turns = keys.pool_partition(turns_of(after.definition.pool))
                for partition in sorted({*audited, turns}):
                    self._audit(partition)
        self._admit_to(stirred, after.user)

    def release(self, user: str, run: LiveRun) -> None:
        """Free the permits of an attempt that was ended by force, now that its handler has."""
        with _outlasting_failure():
            for partition in sorted({partition_of(permit.pool, user) for permit in run.places}):
                held = self._items.occupancy(partition).held
                self._items.clear([item for holder, item in held if holder.stopping == run.token])
        self._admit_to({permit.pool for permit in run.places}, user)

    def admit(self, *, pool: str | None = None, user: str | None = None) -> None:
        """Hand out the permits that waiters in a pool's queue, or a user's, can have.

        Those for whom there is no time find theirs when they next check.
        """
        clock = self._records.clock
        stop_at = clock.now() + REQUEST_BUDGET
        with _outlasting_failure():
            while self._admit_next(pool, user):
                if clock.now() > stop_at:
                    return

    def ahead_of(self, action: Action) -> list[ActionRef]:
        """The actions that hold the permits for which this one's runs wait, or are next in line."""
        ahead: list[PermitHolder | Waiter] = []
        for name in sorted({key.partition for key in waiters(action)}):
            ahead += [holder for holder, _ in self._items.occupancy(name).held]
            ahead += islice(self._items.waiting(name), 1)
        return [ActionRef(each.user, each.action_id) for each in ahead]

    def _admit_to(self, pools: set[str], user: str) -> None:
        named = sorted(pool for pool in pools if not is_own(pool))
        owner = user if any(map(is_own, pools)) else None
        for pool in named:
            self.admit(pool=pool, user=owner)
        if owner and not named:
            self.admit(user=owner)

    def _admit_next(self, pool: str | None, user: str | None) -> bool:
        for _ in self._records.races():
            vacancies = Vacancies(self._records, self._users)
            if (found := vacancies.next_waiter(pool, user)) is None:
                if pool and (starts := vacancies.starts(pool)) and not starts.room:
                    return self._await_rate(pool, starts.opens_at)
                return False
            if self._hand_over(*found):
                return True
        return False

    def _await_rate(self, pool: str, opens_at: datetime) -> bool:
        """Have the first waiter check at that time. Say whether it turned out to have gone."""
        head = next(self._items.heads(keys.pool_partition(pool)), None)
        if head is None or head.waiter.looks_at <= opens_at:
            return False
        wanted = head.waiter.run_id
        return self._change(head, lambda a, now: plans.recheck_by(a, wanted, opens_at, now)) is None

    def _hand_over(self, head: Queued, permits: tuple[Permit, ...]) -> bool:
        """Say whether the waiter has left the queue, or a rival got in the way."""
        tried = False

        def once(action: Action, now: datetime) -> Plan:
            nonlocal tried
            # After a lost race the permits may be gone, so the choice is made afresh.
            plan = Plan(action) if tried else plans.admit(action, head.waiter.run_id, permits, now)
            tried = True
            return plan

        return self._change(head, once) is not False

    def _change(self, head: Queued, plan: Callable[[Action, datetime], Plan]) -> bool | None:
        """Whether a plan changed a waiter's action; None if it is no longer queued."""
        waiter = head.waiter

        def decide(action: Action, now: datetime) -> Decision:
            if head.item.key not in waiters(action):
                raise NotFound("run", waiter.run_id)
            return Decision(plan(action, now))

        try:
            return self._ledger.change(ActionRef(waiter.user, waiter.action_id), decide).changed
        except (NotFound, Unreadable):
            # As a rule a rival has admitted it. If not, this must not hold up those behind it.
            self._items.clear([head.item])
            return None

    def _audit(self, partition: str) -> None:
        """Free the permits whose actions were damaged, or deleted behind Rota's back."""
        held = [each for each in self._items.occupancy(partition).held if not each.holder.stopping]
        first = int(self._records.new_token(), 16) % (len(held) or 1)
        sample = (held[first:] + held[:first])[:_AUDITED]
        self._items.clear([item for holder, item in sample if not self._holds(holder)])

    def _holds(self, holder: PermitHolder) -> bool:
        try:
            loaded = self._ledger.find(ActionRef(holder.user, holder.action_id))
        except Unreadable as error:
            return error.code == "newer_format"
        return loaded is not None and holder.place in holdings(loaded.action)


@contextmanager
def _outlasting_failure() -> Iterator[None]:
    """The commit that called for this stands, and a waiter's next check does what is left."""
    try:
        yield
    except RotaError as error:
        log.warning("a pool's waiters were not served", extra={"error": error.message})
