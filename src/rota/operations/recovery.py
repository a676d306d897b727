"""A store as a whole: its health, export and import, and rewinding a look into the future.

An export has every stored item, in a form that either store takes beside what it has.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import filterfalse, islice
from typing import Annotated, NamedTuple, cast

from pydantic import Field, TypeAdapter

from rota.contract.stack import (
    Exported,
    ExportItems,
    GetHealth,
    HealthReply,
    ImportItems,
    ImportReply,
)
from rota.contract.verbs import Page
from rota.core.entities.action import Action, Entry
from rota.core.entities.agent import Draft, Feedback
from rota.core.entities.run import Run
from rota.core.errors import Invalid, NotFound, Problem, Unreadable
from rota.core.ids import ActionRef, Caller
from rota.core.limits import KB
from rota.core.payloads import to_json
from rota.core.plan.children import without_lanes
from rota.core.plan.pools import without_permits
from rota.core.plan.recovery import cut_short, decides_a_slot, is_ahead, restore, rewind
from rota.core.values import UserId
from rota.operations.calls import LONGEST_PLACE, Call, Operations, foreign_cursor
from rota.ports.store import FORMAT, Delete, Expect, Item, Key, Put, Write
from rota.storage import keys
from rota.storage.actions import action_item, action_of
from rota.storage.children import as_exported
from rota.storage.events import has_been_run
from rota.storage.ledger import Decision, Ledger
from rota.storage.pools import STARTS, PoolItems
from rota.storage.records import ADDED, batches
from rota.timing import format_duration

# An item's attributes, each with its field in an export.
_ATTRIBUTES = {"lastRunAt": "last_run_at", "lastRunResult": "last_run_result", ADDED: "added"}

_MAX_ITEM_BYTES = 390 * KB
# How far back, past triggered runs, a deleted action's last slot is looked for.
_ROWS_SEARCHED = 1000

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=LONGEST_PLACE)]


def health(call: Call, request: GetHealth) -> HealthReply:
    found = call.heartbeat.health(call.now())
    return HealthReply(
        status=found.status,
        last_tick_at=found.ticked_at,
        ahead_until=found.ahead_until,
        format=FORMAT,
    )


def _exported(item: Item) -> Exported:
    return Exported(
        partition=item.key.partition,
        sort=item.key.sort,
        format=item.format,
        body=item.body,
        wake_at=item.wake_at,
        expires_at=item.expires_at,
        tally=item.tally,
        **{field: item.attributes.get(name) for name, field in _ATTRIBUTES.items()},
    )


def _imported(exported: Exported, revision: str) -> Item:
    beside = {name: getattr(exported, field) for name, field in _ATTRIBUTES.items()}
    return Item(
        Key(exported.partition, exported.sort),
        exported.body,
        revision,
        wake_at=exported.wake_at,
        expires_at=exported.expires_at,
        attributes={name: text for name, text in beside.items() if text is not None},
        tally=exported.tally,
        format=exported.format,
    )


class _Position(NamedTuple):
    """Where an export stopped. With no user, it is among the items that belong to none."""

    user: UserId | None
    partition: _KeyPart
    sort: _KeyPart


def export(call: Call, request: ExportItems) -> Page[Exported]:
    """Grants and agents come before actions, so that an import cut short skips no slot."""
    records, place = call.records, call.place(request, longest=3 * LONGEST_PLACE)
    try:
        after = TypeAdapter(_Position).validate_json(place) if place else None
    except ValueError:
        raise foreign_cursor() from None

    def placed() -> Iterator[tuple[str, Exported]]:
        for user, partition in _partitions(call, after):
            low = after.sort if after and after.partition == partition else ""
            for item in filter(records.is_live, records.items(partition, "", low=low)):
                if not _is_workers_own(item.key, user):
                    yield to_json([user, *item.key]), _exported(as_exported(item))

    return call.page(request, placed(), is_costly=True)


def _partitions(call: Call, after: _Position | None) -> Iterator[tuple[str | None, str]]:
    if after is None or after.user is None:
        shared = [
            keys.USERS,
            keys.POOLS,
            keys.EXECUTOR,
            *map(keys.failure_partition, range(keys.FAILURE_SHARDS)),
            *PoolItems(call.records).start_logs(),
        ]
        start = shared.index(after.partition) if after and after.partition in shared else 0
        yield from ((None, partition) for partition in shared[start:])
    else:
        # A user's partitions come in descending order.
        rest = (each for each in call.reader.partitions(after.user) if each <= after.partition)
        yield from ((after.user, partition) for partition in rest)
    for user in call.users.ids(after.user if after else None):
        yield from ((user, partition) for partition in call.reader.partitions(user))


def _is_workers_own(key: Key, user: str | None) -> bool:
    """The cursor, lanes and permits mean nothing in another store."""
    if key.partition.startswith(keys.pool_partition("")):
        return not key.sort.startswith(STARTS)
    return key == keys.CURSOR or bool(user and key.sort.startswith(keys.LANE))


def import_items(call: Call, request: ImportItems) -> ImportReply:
    exported, dry_run = cast(list[Exported], request.items), request.dry_run
    items = {(item := _imported(each, call.records.new_token())).key: item for each in exported}
    actions = _checked_actions(call, list(items.values()))
    of_actions = {key.partition for key in actions}
    others = [item for item in items.values() if item.key not in actions]

    def is_history(item: Item) -> bool:
        return item.key.partition in of_actions and not item.key.sort.startswith(keys.ACCEPTED)

    # An action needs its grant, agent and events at once, and must not meet its own history.
    added = _add_all(call, filterfalse(is_history, others), dry_run)
    for key, action in actions.items():
        decide = partial(_action_writes, call, action, items[key], dry_run)
        if restored := call.records.update(decide):
            added += 1
            if not dry_run:
                call.ledger.wake_up(restored, None)
    added += _add_all(call, filter(is_history, others), dry_run)
    return ImportReply(added=added, kept=len(exported) - added)


def _add_all(call: Call, items: Iterable[Item], dry_run: bool) -> int:
    def decide(batch: list[Item]) -> tuple[int, list[Write]]:
        stored = call.records.store.get([item.key for item in batch])
        lacking = [item for item in batch if _lacks(call, item, stored.get(item.key))]
        puts = [_put(call, item, stored.get(item.key)) for item in lacking]
        return len(puts), [] if dry_run else puts

    return sum(call.records.update(partial(decide, batch)) for batch in batches(items))


def _lacks(call: Call, item: Item, stored: Item | None) -> bool:
    records = call.records
    if stored is None:
        return not (_is_superseded_review(call, item) or has_been_run(records, item))
    if stored.format > FORMAT or not records.is_live(item):
        return False
    # DynamoDB holds an expired item for days.
    return not records.is_live(stored) or bool(_listed(call, item) and not _listed(call, stored))


def _put(call: Call, item: Item, stored: Item | None) -> Write:
    if entry := _listed(call, item):
        # An action is listed only by its own commit, or an import cut short would leave an
        # entry that `apply` takes for the action. Until then this lets its history be found.
        expires_at = call.now() + call.ledger.history
        unlisted = Entry.of_deleted(entry.id)
        return call.records.put(item.key, unlisted, _expect(stored), expires_at=expires_at)
    return Put(item, _expect(stored))


def _listed(call: Call, item: Item | None) -> Entry | None:
    """The entry that an item is, unless it is a deleted action's."""
    if item is None or not item.key.sort.startswith(keys.ENTRY):
        return None
    return next((e for e in call.records.values([item], Entry) if not e.deleted), None)


def _is_superseded_review(call: Call, item: Item) -> bool:
    """A draft has one review, and a later one removed this from the store."""
    is_review = item.key.sort.startswith(keys.FEEDBACK)
    for review in call.records.values([item] * is_review, Feedback):
        key = Key(item.key.partition, keys.DRAFT + review.draft_id)
        for draft in call.records.values(call.records.store.get([key]).values(), Draft):
            return draft.review is None or Feedback.of(draft, draft.review) != review
    return False


def _action_writes(
    call: Call, action: Action, item: Item, dry_run: bool
) -> tuple[Action | None, list[Write]]:
    """The action as it is added, if it is, and the writes that add and list it."""
    records, entry_key = call.records, keys.of_user(action.user, keys.ENTRY, action.id)
    stored = records.store.get([item.key, entry_key])
    if dry_run:
        return None if item.key in stored else action, []

    def entry_of(listed: Action) -> Write:
        return records.put(entry_key, Entry.of(listed), _expect(stored.get(entry_key)))

    if item.key in stored:
        # The first release's import could leave an action running but not listed.
        if _listed(call, stored.get(entry_key)):
            return None, []
        return None, [entry_of(each) for each in records.values([stored[item.key]], Action)]
    writes, exported = [entry_of(action)], action
    if any(records.items(item.key.partition, keys.CHANGE)):
        owner = replace(call.caller, user=action.user)
        writes.append(call.ledger.change_record(owner, action.id, "created", "by an import"))
        action = restore(action, _rows_since(call, action), records.clock.now()).action
    action = without_lanes(without_permits(action, records.clock.now()), records.clock.now())
    if action is not exported:
        item = action_item(action, item.revision)
    return action, [Put(item, Expect.ABSENT), *writes]


def _rows_since(call: Call, action: Action) -> list[Run]:
    """What the store knows of the action's work since its export, as `restore` takes it."""
    ref, records = action.ref, call.records
    runs = (*action.active, *action.triggered, *action.later)
    live = [keys.of_action(ref, keys.RUN, run.id) for run in runs]
    latest = islice(call.reader.rows(ref), _ROWS_SEARCHED)
    return [
        *records.values(records.store.get(live).values(), Run),
        *islice(filter(partial(decides_a_slot, action), latest), 1),
    ]


def _checked_actions(call: Call, items: Sequence[Item]) -> dict[Key, Action]:
    actions, problems = {}, []
    for index, item in enumerate(items):
        try:
            if action := _check(call, item):
                actions[item.key] = action
        except Unreadable as error:
            problems.append(Problem(("items", index), error.message, error.code))
    if problems:
        raise Invalid(*problems)
    return actions


def _check(call: Call, item: Item) -> Action | None:
    if item.format > FORMAT:
        raise Unreadable(
            f"has format {item.format}, from a newer Rota; upgrade this one",
            code="newer_format",
        )
    if len("".join([item.body, *item.attributes.values()]).encode()) > _MAX_ITEM_BYTES:
        raise Unreadable(f"is larger than {_MAX_ITEM_BYTES:,} bytes")
    if item.key != keys.action(keys.action_ref(item.key.partition)):
        if item.wake_at is not None:
            raise Unreadable("has a wake time, but is not an action")
        return None
    action = action_of(item)
    if action.schedule.timeout > call.actions.longest_timeout:
        longest = format_duration(call.actions.longest_timeout)
        raise Unreadable(f"action {action.id!r} has a timeout above {longest}; shorten it first")
    return action


def _expect(stored: Item | None) -> str | Expect:
    return stored.revision if stored else Expect.ABSENT


def rewind_all(operations: Operations, by: str, *, dry_run: bool = False) -> list[Action]:
    """Rewind every user's actions that are ahead, and give those that this changed."""
    reader, ledger = operations.reader, operations.ledger
    changed = []
    for user in operations.users.ids():
        for action in reader.readable_actions(user, reader.entries(user)):
            if is_ahead(action, ledger.records.clock.now()):
                with suppress(NotFound):
                    changed.append(_rewind(ledger, action, Caller(user, by), dry_run))
    if not dry_run:
        # Last, so that health objects for as long as anything is left to do.
        operations.heartbeat.rewind(ledger.records.clock.now())
    return list(filter(None, changed))


def _rewind(ledger: Ledger, found: Action, caller: Caller, dry_run: bool) -> Action | None:
    records, ref = ledger.records, found.ref
    rows: list[tuple[Item, Run]] = []

    def decide(action: Action, now: datetime) -> Decision:
        rows[:] = _rows_from(ledger, ref, now.replace(microsecond=0))
        plan = rewind(action, [row for _, row in rows], caller.name, now)
        record = ledger.change_record(caller, ref.id, "edited", "rewound")
        return Decision(plan, [] if plan.action is action else [record])

    if dry_run:
        action = decide(found, records.clock.now()).plan.action
        return None if action is found else action
    committed = ledger.change(ref, decide)
    for item, row in rows:
        if not row.attempts:
            # A slot that has been decided anew meanwhile keeps its new row.
            rest = cut_short(found, row, records.clock.now())
            put = rest and records.put(item.key, rest, item.revision, expires_at=item.expires_at)
            records.store.commit([put or Delete(item.key, item.revision)])
    return committed.plan.action if committed.changed else None


def _rows_from(ledger: Ledger, ref: ActionRef, since: datetime) -> Iterator[tuple[Item, Run]]:
    for item in ledger.records.items(keys.action_partition(ref), keys.RUN, backwards=True):
        for row in ledger.records.values([item], Run):
            if row.trigger == "schedule":
                if (row.last_slot or row.slot) < since:
                    return
                yield item, row
