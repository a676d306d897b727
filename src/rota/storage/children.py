"""Where child runs are stored: under their action, beside their steps and logs.

A child is a row that is queued. The commit that gives it to a lane moves that row to its own key,
with the lane's id beside it, and the commit that ends the child writes over it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from rota.core.entities.run import Run
from rota.core.ids import UNLISTED, ActionRef, parent_run
from rota.ports.store import Item, Key, Write
from rota.storage import keys
from rota.storage.records import Records, decode

LANE = "lane"

_READ_AT_ONCE = 100


class ChildItems:
    def __init__(self, records: Records, ref: ActionRef) -> None:
        self._records = records
        self._ref = ref

    def queued_key(self, child_id: str) -> Key:
        return keys.child(self._ref, keys.QUEUED, child_id)

    def queued(self, batch: str, most: int) -> list[Item]:
        partition, low = self.queued_key(f"{batch}.")
        return self._records.store.page(partition, low, low + keys.END, limit=most)

    def ended(self, batch: str) -> Iterator[Run]:
        """In the order of their items."""
        items = self._records.items(*keys.run(self._ref, f"{batch}."))
        return (row for row in self._records.values(items, Run) if row.finished_at)

    def find(self, ids: Iterable[str]) -> Iterator[tuple[Run, ActionRef | None]]:
        """Each one's row, with its lane if it is in one."""
        ids, records = iter(ids), self._records
        while some := list(islice(ids, _READ_AT_ONCE)):
            # In this order, one that is taken between the two reads is still found.
            queued = records.store.get([self.queued_key(each) for each in some])
            taken = records.store.get([keys.run(self._ref, each) for each in some])
            for each in some:
                if item := taken.get(keys.run(self._ref, each), queued.get(self.queued_key(each))):
                    yield from ((row, self._lane(item)) for row in records.values([item], Run))

    def cancel_queued(self, child_id: str, by: str) -> None:
        """It stays queued, for a lane to count."""
        records, key = self._records, self.queued_key(child_id)

        def decide() -> tuple[None, list[Write]]:
            if (item := records.item(key)) is None:
                return None, []
            row = decode(item, Run).cancelled(f"cancelled by {by}", records.clock.now())
            return None, [records.put(key, row, item.revision, expires_at=item.expires_at)]

        records.update(decide)

    def holder(self, run_id: str) -> ActionRef:
        """The action that holds a run if it is live, which for a child is its lane."""
        item = self._records.item(keys.run(self._ref, run_id)) if parent_run(run_id) else None
        return (item and self._lane(item)) or self._ref

    def _lane(self, item: Item) -> ActionRef | None:
        return ActionRef(self._ref.user, lane) if (lane := item.attributes.get(LANE)) else None


def lanes_of(records: Records, home: ActionRef, under: str) -> Iterator[ActionRef]:
    """The lanes of a batch, or of a run, at any depth."""
    return users_lanes(records, home.user, f"{home.id}{UNLISTED}{under}.")


def users_lanes(records: Records, user: str, prefix: str = "") -> Iterator[ActionRef]:
    listed = records.items(keys.user_partition(user), keys.LANE + prefix)
    return (ActionRef(user, item.key.sort.removeprefix(keys.LANE)) for item in listed)


def as_exported(item: Item) -> Item:
    """Lanes change too fast to be exported, so a child that is in one is queued again."""
    if LANE not in item.attributes:
        return item
    sort = keys.QUEUED + item.key.sort.removeprefix(keys.CHILD)
    return replace(item, key=Key(item.key.partition, sort))
