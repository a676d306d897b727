"""Child runs: their rows, and the lanes that run them and report to their parents.

A child is a row that is queued, under its action. The commit that gives it to a lane moves that row
to its own key, with the lane's id beside it, and the commit that ends the child writes over it.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice

from rota.core.entities.action import Action, Lane
from rota.core.entities.run import Children, Run
from rota.core.errors import NotFound, RotaError
from rota.core.ids import ActionRef, child_id, parent_run
from rota.core.limits import REQUEST_BUDGET
from rota.core.plan import children as plans
from rota.core.plan.planner import Plan
from rota.ports.store import Delete, Expect, Item, Key, Put, Write
from rota.storage import keys
from rota.storage.actions import action_of, lanes_of
from rota.storage.ledger import Decision, Ledger, Loaded
from rota.storage.records import Records, busy, decode

LANE = "lane"

_READ_AT_ONCE = 100

# A lane whose own next child has gone draws one of so many, so that rivals seldom meet.
_DRAWN_FROM = 10

log = logging.getLogger("rota")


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


def as_exported(item: Item) -> Item:
    """Lanes change too fast to be exported, so a child that is in one is queued again."""
    if LANE not in item.attributes:
        return item
    sort = keys.QUEUED + item.key.sort.removeprefix(keys.CHILD)
    return replace(item, key=Key(item.key.partition, sort))


class Lanes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records

    def start(self, lane: Action) -> None:
        """Unless it exists. One too many does no harm, since each child is taken only once."""
        decision = Decision(Plan(lane), [self._records.put(_listing(lane), {})])
        for _ in self._records.races():
            if self._ledger.commit(decision, None, self._records.new_token()):
                return
            if self._ledger.find(lane.ref):
                return
        raise busy()

    def decide(
        self, action: Action, lane: Lane, now: datetime, wake: Callable[[Action, Action], Decision]
    ) -> Decision:
        """A lane's wake-up. `wake` gets it with a child, and the action whose grant that has."""
        items, own = ChildItems(self._records, action.home), child_id(lane.batch, lane.next_index)
        above = [keys.action(action.home), keys.action(ActionRef(action.user, lane.parent))]
        wanted = [] if action.active else [items.queued_key(own), keys.run(action.home, own)]
        found = self._records.store.get([*above, *wanted])
        read = {key: action_of(found[key]) for key in found.keys() & above}
        home, parent = read.get(above[0], action), read.get(above[1])
        is_stopping = any(child.stop_requested_at for child in action.active)
        if not (is_stopping or lane.batch in plans.wanted_batches(parent)) or lane.is_spent:
            return Decision(plans.stop_lane(action, now))
        if action.active:
            return wake(action, home)
        if (queued := found.get(wanted[0]) or self._draw(items, lane)) is None:
            return Decision(plans.stop_lane(action, now))
        row = decode(queued, Run)
        key, taking = keys.run(action.home, row.id), Delete(queued.key, queued.revision)
        if key in (found if row.id == own else self._records.store.get([key])):
            # An import has brought back what was taken after its export.
            return Decision(Plan(action), [taking])
        action = plans.with_child(action, lane, row, int(row.id.rpartition(".")[2]), now)
        if row.status == "cancelled":
            decision = Decision(plans.stop_child(action, row.error or "", now).plan())
        else:
            decision = wake(action, home)
        writes: list[Write] = [*decision.writes, taking]
        if decision.plan.action.active:
            running = row.model_copy(update={"status": "running"})
            taken = self._records.put(key, running, expires_at=queued.expires_at).item
            writes.append(Put(replace(taken, attributes={LANE: action.id}), Expect.ABSENT))
        return replace(decision, writes=writes)

    def follow(self, before: Action | None, after: Action) -> None:
        """Do what a commit calls for. What is left undone, each lane finds when it next wakes."""
        try:
            for batch in sorted(plans.wanted_batches(before) - plans.wanted_batches(after)):
                self.stop(lanes_of(self._records, after.home, batch))
            if after.lane and after.lane.is_spent:
                self._retire(after.ref)
        except RotaError as error:
            log.warning("a lane of child runs was not seen to", extra={"error": error.message})

    def stop(self, lanes: Iterable[ActionRef]) -> None:
        """As many as there is time for."""
        clock = self._records.clock
        stop_at = clock.now() + REQUEST_BUDGET
        for ref in lanes:
            if clock.now() <= stop_at:
                with suppress(NotFound):
                    self._ledger.change(ref, lambda lane, now: Decision(plans.stop_lane(lane, now)))

    def stop_if_orphaned(self, action: Action, lane: Lane) -> None:
        parent = self._ledger.find(ActionRef(action.user, lane.parent))
        if lane.batch not in plans.wanted_batches(parent.action if parent else None):
            self.stop(lanes_of(self._records, action.home, lane.batch))

    def _draw(self, items: ChildItems, lane: Lane) -> Item | None:
        queued = items.queued(lane.batch, min(lane.stride, _DRAWN_FROM))
        return queued[int(self._records.new_token(), 16) % len(queued)] if queued else None

    def _retire(self, ref: ActionRef) -> None:
        for _ in self._records.races():
            loaded = self._ledger.find(ref)
            lane = loaded.action.lane if loaded else None
            if not (loaded and lane and lane.is_spent) or self._report(loaded, lane):
                return

    def _report(self, spent: Loaded, lane: Lane) -> bool:
        """In one commit with the lane's deletion, so exactly once.

        A parent that has ended gets it in its row, and passes the usage on to its own parent.
        """
        records, home = self._records, spent.action.home
        writes: list[Write] = [
            Delete(keys.action(spent.action.ref), spent.revision),
            Delete(_listing(spent.action)),
        ]
        run_id, ended = parent_run(child_id(lane.batch, 0)), lane.ended
        while run_id and lane.ended != Children():
            holder = self._ledger.find(ChildItems(records, home).holder(run_id))
            if holder and (run := holder.action.live(run_id)):
                plan = plans.report(holder.action, run, spent.action, lane, records.clock.now())
                return self._ledger.commit(Decision(plan, writes), holder, records.new_token())
            item = records.item(keys.run(home, run_id))
            if item and (row := decode(item, Run)).finished_at:
                row = row.with_children(ended, lane.usage)
                writes.append(records.put(item.key, row, item.revision, expires_at=item.expires_at))
            run_id, ended = parent_run(run_id), Children()
        return records.store.commit(writes)


def _listing(lane: Action) -> Key:
    return keys.of_user(lane.user, keys.LANE, lane.id)
