"""An action's events: each waits as an item, and moves into the history when its run has ended."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from heapq import merge

from rota.core.entities.action import Action
from rota.core.entities.event import MAX_WAITING_EVENTS, StoredEvent, first_batch
from rota.core.errors import OverQuota, Unreadable
from rota.core.ids import base32, digest, time_prefix
from rota.core.limits import LONGEST_RUN
from rota.core.plan.starts import WaitingEvents, hook_of
from rota.ports.store import MAX_WRITES, Add, Delete, Item, Key, Put, Write
from rota.storage import keys
from rota.storage.records import Records, batches

# Each takes two writes, and their count one.
_MOVED_AT_ONCE = (MAX_WRITES - 1) // 2
# An event may be large, and often one is all that is wanted.
_FIRST_PAGE = 4


class Events:
    def __init__(self, records: Records, action: Action, history: timedelta) -> None:
        self._records = records
        self._action = action
        self._history = history
        self._partition = keys.action_partition(action.home)
        # How many wait. It is added to outside any transaction, so that senders never conflict;
        # what a crash then leaves over is dropped with the last event.
        self._count = keys.of_action(action.home, keys.ACCEPTED, action.incarnation)
        self._waiting = f"{self._count.sort}#"

    def add(self, event: StoredEvent, delivery: str) -> list[Key]:
        """Store an event, unless its delivery was seen. Gives the keys that this may have made."""
        records, now = self._records, event.received_at
        name = digest(self._action.incarnation, "event", delivery)
        receipt = keys.of_action(self._action.home, keys.RECEIPT, name)
        if records.value(receipt, dict) is not None:
            return []
        place = 0 if event.is_filtered else records.update(self._count_in)
        # The place orders those of one millisecond.
        event = replace(event, id=time_prefix(now) + base32(place, 3) + event.id)
        if event.is_filtered:
            put = self.kept(replace(event, body=b"", headers={}), now + self._history)
        else:
            put = records.put(self._key(event.id), event, expires_at=self._longest_wait())

        def decide() -> tuple[list[Key], list[Write]]:
            seen = records.read(receipt, dict)
            if seen.value is not None:
                return [], []
            writes = [records.put(receipt, {}, seen.expect, expires_at=now + self._history), put]
            return [receipt, put.key, self._count], list(writes)

        return records.update(decide)

    def waiting(self) -> WaitingEvents:
        self.put_away()
        action = self._action
        taken = {name for run in action.active for name in run.events}
        newest = next(self._read(self._waiting, backwards=True), None)
        if newest is None:
            self._records.save(Delete(self._count))
            return WaitingEvents()
        free = (event for event in self._read(self._waiting) if event.id not in taken)
        most = min(hook_of(action).max_events, action.inbox.most if action.inbox else 1)
        return WaitingEvents(first_batch(free, most), newest.received_at)

    def put_away(self) -> None:
        """Move the events of ended runs into the history. Doing so twice does no harm."""
        for run_id, names in self._action.inbox.done.items() if self._action.inbox else ():
            for start in range(0, len(names), _MOVED_AT_ONCE):
                self._records.update(partial(self._move, names[start:][:_MOVED_AT_ONCE], run_id))

    def of_run(self, names: Sequence[str]) -> list[StoredEvent]:
        # In this order, one that moves between the two reads is still found.
        found = {event.id: event for event in self._get(map(self._key, names))}
        kept = (self._kept_key(name) for name in names if name not in found)
        found |= {event.id: event for event in self._get(kept)}
        if len(found) < len(names):
            raise Unreadable("the run's events have expired", code="events_expired")
        return [found[name] for name in names]

    def keep(self, names: Sequence[str], until: datetime) -> None:
        """Keep an ended run's events for longer, for its rerun."""
        self.put_away()
        for batch in batches(self.kept(event, until).item for event in self.of_run(names)):
            self._records.save(*map(Put, batch))

    def kept(self, event: StoredEvent, until: datetime) -> Put:
        return self._records.put(self._kept_key(event.id), event, expires_at=until)

    def latest(self) -> Iterator[StoredEvent]:
        """Newest first, each with the run that has it."""
        action = self._action
        runs = {run.id: run.events for run in action.active if run.trigger == "event"}
        runs |= action.inbox.done if action.inbox else {}
        takers = {name: run_id for run_id, names in runs.items() for name in names}
        both = (self._read(kind, backwards=True) for kind in (self._waiting, keys.EVENT))
        for event in merge(*both, key=lambda event: event.id, reverse=True):
            yield replace(event, run_id=event.run_id or takers.get(event.id))

    def _count_in(self) -> tuple[int, list[Write]]:
        item = self._records.item(self._count)
        if (count := max(0, item.tally) if item else 0) >= MAX_WAITING_EVENTS:
            message = f"{MAX_WAITING_EVENTS:,} events are waiting, which is the limit"
            raise OverQuota(message, code="too_many_events")
        return count, [Add(self._count, 1, MAX_WAITING_EVENTS, self._longest_wait())]

    def _move(self, names: Sequence[str], run_id: str) -> tuple[None, list[Write]]:
        records, writes = self._records, list[Write]()
        items = records.store.get([self._key(name) for name in names])
        for item in items.values():
            writes.append(Delete(item.key, item.revision))
            for event in records.values([item], StoredEvent):
                until = records.clock.now() + self._history
                writes.append(self.kept(replace(event, run_id=run_id), until))
        return None, writes and [*writes, Add(self._count, -len(items), None, self._longest_wait())]

    def _longest_wait(self) -> datetime:
        return self._records.clock.now() + LONGEST_RUN + self._history

    def _read(self, kind: str, *, backwards: bool = False) -> Iterator[StoredEvent]:
        records = self._records
        items = records.items(self._partition, kind, backwards=backwards, first_page=_FIRST_PAGE)
        return records.values(items, StoredEvent)

    def _get(self, wanted: Iterable[Key]) -> Iterator[StoredEvent]:
        items = self._records.store.get(listed) if (listed := list(wanted)) else {}
        return self._records.values(items.values(), StoredEvent)

    def _key(self, name: str) -> Key:
        return Key(self._partition, self._waiting + name)

    def _kept_key(self, name: str) -> Key:
        return Key(self._partition, keys.EVENT + name)


def has_been_run(records: Records, item: Item) -> bool:
    """Whether an exported item is a waiting event that has since moved into the history."""
    kept = Key(item.key.partition, keys.EVENT + item.key.sort.rpartition("#")[2])
    return item.key.sort.startswith(keys.ACCEPTED) and records.item(kept) is not None
