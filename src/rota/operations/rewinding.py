"""The way back after a tick whose clock was ahead."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from rota.core.entities.action import Action
from rota.core.entities.caller import Caller
from rota.core.entities.run import Run
from rota.core.errors import NotFound
from rota.core.ids import ActionRef
from rota.core.plan.rewinding import cut_short, is_ahead, rewind
from rota.operations.assembly import Operations
from rota.ports.store import Delete, Item
from rota.storage import keys
from rota.storage.ledger import Decision, Ledger, ref_of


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
    records, ref = ledger.records, ref_of(found)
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
