"""Searching the history for the slots that a backfill still has to run."""

from collections.abc import Iterator
from datetime import datetime

from rota.core.entities.action import Action, Span
from rota.core.ids import slot_prefix
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.ledger import ref_of
from rota.storage.records import Records


def next_backfill_slot(records: Records, action: Action) -> datetime | None:
    backfill = action.backfill
    if backfill is None or backfill.remaining is None:
        return None
    return next(slots_to_run(records, action, backfill.remaining, backfill.force), None)


def slots_to_run(records: Records, action: Action, span: Span, force: bool) -> Iterator[datetime]:
    low, high = slot_prefix(span.first), slot_prefix(span.last) + keys.END
    rows = (
        ()
        if force
        else ActionReader(records).rows(ref_of(action), low=low, high=high, backwards=False)
    )
    succeeded = (
        row.slot
        for row in rows
        if row.status == "succeeded"
        and (row.trigger != "manual" or (row.rerun_of and not row.dry_run))
    )
    done = next(succeeded, None)
    for slot in span.timetable.slots(span.first, span.last):
        while done is not None and done < slot:
            done = next(succeeded, None)
        if slot != done:
            yield slot
