"""The due actions that wait for a dispatcher's workers: in a fair order, and planned ahead."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from heapq import heappop, heappush, merge
from itertools import islice
from typing import NamedTuple

from rota.core.entities.agent import Agent
from rota.core.errors import Unreadable
from rota.core.ids import ActionRef
from rota.core.plan.planner import Plan
from rota.core.plan.pools import next_user, rank_in_dispatcher
from rota.ports.runtime import WakeUp
from rota.ports.store import Due, Item, Key, Store
from rota.storage import keys
from rota.storage.actions import action_of, rank_of
from rota.storage.ledger import Loaded

# New entries come at the index's end, but for one whose commit was slow. To find those, all of it
# is read again after this long for each that waits, which is about a hundred times the reading.
_REREAD_SECONDS = 0.0002
_BATCH = 100

HORIZON = timedelta(milliseconds=900)
# Planning so many takes less than this, so it never makes a run late.
_PLANNED_AT_ONCE = 25
SPARE = timedelta(milliseconds=30)
_MOST_KEPT = 2000


class PlannedStart(NamedTuple):
    """A claim that was planned before its slot, and is good from `since` until `until`."""

    plan: Plan
    agent: Agent | None
    # The revisions of its grant, agent and quotas.
    read: dict[Key, str | None]
    since: datetime
    until: datetime

    def stands_on(self, items: Mapping[Key, Item]) -> bool:
        return self.read == {
            key: items[key].revision if key in items else None for key in self.read
        }


class Foreseen(NamedTuple):
    loaded: Loaded
    start: PlannedStart | None


class LocalQueue:
    """The queue of a process that has a dispatcher: a wake-up only makes it read the index."""

    def __init__(self) -> None:
        self.woken = threading.Event()

    def send(self, wake_ups: Sequence[WakeUp], now: datetime) -> None:
        self.woken.set()


def due_entries(store: Store, after: Due | None, until: datetime) -> Iterator[Due]:
    return iter(merge(*(store.due(shard, after, until) for shard in range(store.shards))))


class ReadyActions:
    def __init__(
        self, store: Store, weight_of: Callable[[str], float], known: Mapping[ActionRef, Foreseen]
    ) -> None:
        """`known` holds actions that need not be read for their priority."""
        self._known = known
        self._store = store
        self._weight_of = weight_of
        # A heap for each user, with whoever has gone longest unserved first.
        self._waiting: OrderedDict[str, list[tuple[int, Due]]] = OrderedDict()
        self._partitions: set[str] = set()
        self._weights: dict[str, float] = {}
        self._served: list[str] = []
        self._last: Due | None = None
        self._reread_at = 0.0

    def __len__(self) -> int:
        return len(self._partitions)

    def refresh(self, now: datetime, is_passed_over: Callable[[ActionRef], bool]) -> None:
        """Take in what has fallen due."""
        is_whole = not self._partitions or time.monotonic() >= self._reread_at
        entries = list(due_entries(self._store, None if is_whole else self._last, now))
        new = (
            (due, ref)
            for due in entries
            if due.partition not in self._partitions
            and not is_passed_over(ref := keys.action_ref(due.partition))
        )
        while batch := list(islice(new, _BATCH)):
            self._add(batch)
        self._last = entries[-1] if entries else self._last
        if is_whole:
            self._reread_at = time.monotonic() + len(self) * _REREAD_SECONDS
            self._weights.clear()

    def take(self, count: int, under_way: Counter[str]) -> list[ActionRef]:
        """The next to start, given each user's runs under way."""
        # Whoever came while these users had workers goes before them, though those are free now.
        for user in filter(self._waiting.__contains__, self._served):
            self._waiting.move_to_end(user)
        taken = []
        for _ in range(min(count, len(self))):
            user = self._next_user(under_way)
            _, due = heappop(self._waiting[user])
            self._waiting.move_to_end(user)
            if not self._waiting[user]:
                del self._waiting[user]
            self._partitions.remove(due.partition)
            under_way[user] += 1
            taken.append(keys.action_ref(due.partition))
        self._served = [user for user in under_way if user in self._waiting]
        return taken

    def _add(self, batch: list[tuple[Due, ActionRef]]) -> None:
        has_rivals = len(self) + len(batch) > 1
        unknown = [keys.action(ref) for _, ref in batch if ref not in self._known]
        items = self._store.get(unknown) if has_rivals and unknown else {}
        for due, ref in batch:
            known, item = self._known.get(ref), items.get(keys.action(ref))
            rank = rank_in_dispatcher(known.loaded.action) if known else rank_of(item)
            heappush(self._waiting.setdefault(ref.user, []), (rank, due))
            self._partitions.add(due.partition)

    def _next_user(self, under_way: Counter[str]) -> str:
        if len(self._waiting) > 1:
            for user in under_way.keys() - self._weights.keys():
                self._weights[user] = 1
                # That user's claims will say what is wrong.
                with suppress(Unreadable):
                    self._weights[user] = self._weight_of(user)
        chosen = next_user(self._waiting, under_way, self._weights)
        assert chosen is not None
        return chosen


class ReadAhead:
    """The actions that are about to fall due, with their claims.

    One that has changed since only fails its claim's commit, and is read again.
    """

    def __init__(self, store: Store, plan: Callable[[Loaded], PlannedStart | None]) -> None:
        self.actions: dict[ActionRef, Foreseen] = {}
        self._plan = plan
        self._store = store
        self._last: Due | None = None

    def read_more(self, now: datetime) -> bool:
        """Read one batch of those due within the horizon, and say whether there were any."""
        if self._last is None or self._last.wake_at <= now:
            # Whatever is left was due, and was not ours to claim.
            self.actions.clear()
            self._last = keys.due_after(now)
        room = min(_PLANNED_AT_ONCE, _MOST_KEPT - len(self.actions))
        entries = list(islice(due_entries(self._store, self._last, now + HORIZON), room))
        refs = {keys.action(ref): ref for ref in (keys.action_ref(e.partition) for e in entries)}
        for key, item in self._store.get(list(refs)).items():
            # Its claim will say what is wrong.
            with suppress(Exception):
                loaded = Loaded(action_of(item), item.revision)
                self.actions[refs[key]] = Foreseen(loaded, self._plan(loaded))
        self._last = entries[-1] if entries else self._last
        return bool(entries)
