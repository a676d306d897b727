"""The executor's cursor, which is also the sign that it is alive. It needs no pydantic."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from secrets import token_hex

from rota.core.errors import Unreadable
from rota.core.limits import SILENT_EXECUTOR
from rota.ports.store import FORMAT, Due, Expect, Item, Key, Put, Store
from rota.storage import keys

log = logging.getLogger("rota")

_SILENCES_READ = 20


@dataclass(frozen=True)
class Cursor:
    # When the last tick that did all of its work began.
    ticked_at: datetime | None = None
    # For each shard of the due index, the entry through which wake-ups have been sent.
    positions: Mapping[int, Due] = field(default_factory=dict)
    expect: str | Expect = Expect.ABSENT


class Heartbeat:
    def __init__(self, store: Store, history: timedelta) -> None:
        self._store = store
        self._history = history

    def read(self) -> Cursor:
        item = self._store.get([keys.CURSOR]).get(keys.CURSOR)
        if item is None:
            return Cursor()
        if item.format > FORMAT:
            raise Unreadable("the executor's cursor is from a newer Rota; upgrade Rota")
        try:
            body = json.loads(item.body)
            positions = {
                int(shard): Due(datetime.fromisoformat(at), partition)
                for shard, (at, partition) in body["positions"].items()
            }
            ticked_at = body["ticked_at"] and datetime.fromisoformat(body["ticked_at"])
        except (ValueError, TypeError, LookupError, AttributeError):
            # Starting over costs only doubled wake-ups.
            log.error("the executor's cursor is unreadable, and will be replaced")
            return Cursor(expect=Expect.ANYTHING)
        return Cursor(ticked_at, positions, item.revision)

    def write(
        self, before: Cursor, ticked_at: datetime | None, positions: Mapping[int, Due]
    ) -> None:
        """Move the cursor, unless another tick has: that one's is as good."""
        body = {"ticked_at": ticked_at, "positions": positions}
        writes = [Put(_item(keys.CURSOR, body), before.expect)]
        start = before.ticked_at
        if start and ticked_at and ticked_at - start > SILENT_EXECUTOR:
            key = Key(keys.EXECUTOR, keys.SILENCE + ticked_at.isoformat(timespec="seconds"))
            silence = _item(key, {"start": start, "end": ticked_at}, ticked_at + self._history)
            writes.append(Put(silence))
        self._store.commit(writes)

    def beat(self, now: datetime) -> None:
        """For an executor that runs the actions itself, and so sends nothing."""
        cursor = self.read()
        self.write(cursor, now, cursor.positions)

    def silences(self, since: datetime) -> Iterator[tuple[datetime, datetime]]:
        """The first few times in which no executor ran, of those that ended after `since`."""
        low = keys.SILENCE + since.isoformat(timespec="seconds")
        items = self._store.page(keys.EXECUTOR, low, keys.SILENCE + keys.END, limit=_SILENCES_READ)
        for item in items:
            try:
                body = json.loads(item.body)
                yield datetime.fromisoformat(body["start"]), datetime.fromisoformat(body["end"])
            except (ValueError, TypeError, LookupError):
                log.error("item %s / %s is unreadable", *item.key)


def _item(key: Key, body: object, expires_at: datetime | None = None) -> Item:
    text = json.dumps(body, default=datetime.isoformat, separators=(",", ":"))
    return Item(key, text, token_hex(8), expires_at=expires_at)
