"""Actions as items; and reading a user's actions, their rows and the slots left to backfill."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from heapq import merge
from itertools import groupby, islice
from typing import Any

from rota.core.entities.access import Grant, Refusal
from rota.core.entities.action import Action, Entry, Lane, SlotSpan
from rota.core.entities.agent import Agent
from rota.core.entities.budget import Pool, pool_refusal
from rota.core.entities.run import Run
from rota.core.errors import NotFound, Unreadable
from rota.core.ids import UNLISTED, ActionRef, slot_prefix
from rota.core.payloads import to_json
from rota.core.plan.planner import live_rows
from rota.core.plan.pools import rank, rank_in_dispatcher
from rota.core.plan.slots import as_of
from rota.core.plan.starts import refusal_of
from rota.core.values import replace
from rota.ports.store import FORMAT, Delete, Item, Key
from rota.storage import keys
from rota.storage.records import FIRST_PAGE, Records, decode, encode
from rota.timing import format_time

_BATCH = 100


def action_item(action: Action, revision: str) -> Item:
    """The last run is kept once, beside the body, where users' own tools expect to find it."""
    attributes = {}
    if action.last_run_at is not None:
        attributes["lastRunAt"] = format_time(action.last_run_at)
    if action.last_run_result is not None:
        attributes["lastRunResult"] = action.last_run_result
    body = encode(replace(action, wake_at=None, last_run_at=None, last_run_result=None))
    key = keys.action(action.ref)
    return Item(key, body, revision, wake_at=action.wake_at, attributes=attributes)


def action_of(item: Item) -> Action:
    action = decode(item, Action)
    try:
        last_run_at = item.attributes.get("lastRunAt")
        return replace(
            action,
            wake_at=item.wake_at,
            last_run_at=datetime.fromisoformat(last_run_at) if last_run_at else None,
            last_run_result=item.attributes.get("lastRunResult"),
        )
    except ValueError as error:
        raise Unreadable(f"action {to_json(action.id)} is unreadable: {error}") from None


def rank_of(item: Item | None) -> int:
    """Most actions have neither a priority nor a permit, and are not decoded to find that out."""
    with suppress(Unreadable):
        if item and ('"priority"' in item.body or '"places"' in item.body):
            return rank_in_dispatcher(action_of(item))
    return rank(None)


def deletion(item: Item) -> Delete:
    """A damaged item can be deleted, but one that only a newer Rota understands is left alone."""
    if item.format > FORMAT:
        message = f"item {' / '.join(item.key)} is from a newer Rota; upgrade Rota to delete it"
        raise Unreadable(message, code="newer_format")
    return Delete(item.key)


class ActionReader:
    def __init__(self, records: Records) -> None:
        self._records = records

    def entries(self, user: str, after: str | None = None) -> Iterator[Entry]:
        """Those of the actions that exist, by id."""
        items = self._records.items(keys.user_partition(user), keys.ENTRY, low=after or "")
        return (entry for entry in self._records.values(items, Entry) if not entry.deleted)

    def entry(self, ref: ActionRef) -> Entry:
        entry = self._records.value(keys.entry(ref), Entry)
        if entry is None or entry.deleted:
            raise NotFound("action", ref.id)
        return entry

    def actions(self, user: str, entries: Iterable[Entry]) -> Iterator[Action | Unreadable]:
        """The action of each entry, or what is wrong with it, with the id as `field`."""
        entries = iter(entries)
        while batch := [ActionRef(user, entry.id) for entry in islice(entries, _BATCH)]:
            items = self._records.store.get([keys.action(ref) for ref in batch])
            for ref in batch:
                try:
                    if item := items.get(keys.action(ref)):
                        yield action_of(item)
                except Unreadable as error:
                    yield Unreadable(error.message, field=ref.id, code=error.code)

    def readable_actions(self, user: str, entries: Iterable[Entry]) -> Iterator[Action]:
        return (each for each in self.actions(user, entries) if isinstance(each, Action))

    def partitions(self, user: str) -> list[str]:
        """Every partition that holds data of the user's, those of deleted things included."""
        own = keys.user_partition(user)

        def names(kind: str) -> list[str]:
            return [item.key.sort.removeprefix(kind) for item in self._records.items(own, kind)]

        agents = {*names(keys.AGENT), *names(keys.FORMER_AGENT)}
        return [
            own,
            *(keys.agent_partition(user, name) for name in sorted(agents, reverse=True)),
            *(keys.action_partition(ActionRef(user, name)) for name in names(keys.ENTRY)[::-1]),
        ]

    def refusals(self, actions: Sequence[Action]) -> list[Refusal | None]:
        """For each action, why its grant, its agent or its pool would not let it run now."""
        records = self._records
        grants = [keys.grant(each.user, each.grant_id) for each in actions]
        owners = ((each.user, each.definition.agent_id) for each in actions)
        agents = [keys.agent(user, name) if name else None for user, name in owners]
        pools = [keys.pool(name) if (name := each.definition.pool) else None for each in actions]
        wanted = sorted({*grants, *filter(None, [*agents, *pools])})
        items = records.store.get(wanted) if actions else {}

        decoded: dict[Key | None, Any] = {}

        def read(key: Key | None, kind: type) -> Any:
            if key and key in items:
                decoded[key] = next(records.values([items.pop(key)], kind), None)
            return decoded.get(key)

        return [
            refusal_of(action, read(grant, Grant), read(agent, Agent), records.clock.now())
            or pool_refusal(action.definition.pool, read(pool, Pool), action.user)
            for action, grant, agent, pool in zip(actions, grants, agents, pools, strict=True)
        ]

    def with_refusals(
        self, user: str, entries: Iterable[Entry]
    ) -> Iterator[tuple[Action | Unreadable, Refusal | None]]:
        actions = self.actions(user, entries)
        while batch := list(islice(actions, _BATCH)):
            refusals = iter(self.refusals([each for each in batch if isinstance(each, Action)]))
            for each in batch:
                yield each, next(refusals) if isinstance(each, Action) else None

    def rows(
        self,
        ref: ActionRef,
        *,
        low: str = "",
        high: str = keys.END,
        backwards: bool = True,
        first_page: int = FIRST_PAGE,
    ) -> Iterator[Run]:
        """Ended runs and ranges of skipped slots whose ids are between `low` and `high`."""
        partition = keys.action_partition(ref)
        items = self._records.items(
            partition, keys.RUN, low=low, high=high, backwards=backwards, first_page=first_page
        )
        return self._records.values(items, Run)

    def runs(
        self, ref: ActionRef, action: Action | None, before: str, first_page: int = FIRST_PAGE
    ) -> Iterator[Run]:
        """Newest slot first: the stored rows, and the runs that live in the action as yet."""
        live = [run for run in self.unwritten(action) if run.id < before] if action else []
        stored = self.rows(ref, high=before, first_page=first_page)
        # A range that has grown since it was written is in both; the live one comes first.
        return (next(same) for _, same in groupby(merge(live, stored, key=_id, reverse=True), _id))

    def unwritten(self, action: Action) -> list[Run]:
        plan = as_of(action, self._records.clock.now())
        rows = {row.id: row for row in (*plan.rows, *live_rows(plan.action))}
        for run in plan.action.active:
            for lane in self._lanes(action.home, run.batches):
                rows[run.id] = rows[run.id].with_children(lane.ended, lane.usage)
        return sorted(rows.values(), key=_id, reverse=True)

    def _lanes(self, home: ActionRef, batches: Collection[str]) -> Iterator[Lane]:
        """They have counts that they have yet to report."""
        records = self._records
        refs = [ref for batch in batches for ref in lanes_of(records, home, batch)]
        items = records.store.get(list(map(keys.action, refs))).values() if refs else ()
        lanes = (action.lane for action in records.values(items, Action))
        return (lane for lane in lanes if lane and lane.batch in batches)


def _id(run: Run) -> str:
    return run.id


def lanes_of(records: Records, home: ActionRef, under: str) -> Iterator[ActionRef]:
    """The lanes of a batch, or of a run, at any depth."""
    return users_lanes(records, home.user, f"{home.id}{UNLISTED}{under}.")


def users_lanes(records: Records, user: str, prefix: str = "") -> Iterator[ActionRef]:
    listed = records.items(keys.user_partition(user), keys.LANE + prefix)
    return (ActionRef(user, item.key.sort.removeprefix(keys.LANE)) for item in listed)


def next_backfill_slot(records: Records, action: Action) -> datetime | None:
    backfill = action.backfill
    if backfill is None or backfill.remaining is None:
        return None
    return next(slots_to_run(records, action, backfill.remaining, backfill.force), None)


def slots_to_run(
    records: Records, action: Action, span: SlotSpan, force: bool
) -> Iterator[datetime]:
    low, high = slot_prefix(span.first), slot_prefix(span.last) + keys.END
    reader = ActionReader(records)
    rows = () if force else reader.rows(action.ref, low=low, high=high, backwards=False)
    succeeded = (
        row.slot
        for row in rows
        if row.status == "succeeded"
        and not row.events
        and (row.trigger != "manual" or (row.rerun_of and not row.dry_run))
    )
    done = next(succeeded, None)
    for slot in span.timetable.slots(span.first, span.last):
        while done is not None and done < slot:
            done = next(succeeded, None)
        if slot != done:
            yield slot
