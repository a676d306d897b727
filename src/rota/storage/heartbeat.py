"""The executor's cursor, which is also the sign that it is alive. It needs no pydantic."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Literal

from rota.core.errors import Unreadable
from rota.core.limits import SILENT_EXECUTOR
from rota.ports.store import FORMAT, Delete, Due, Expect, Item, Key, Put, Store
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
    # How many workers the wake-ups of the last tick keep busy, at a guess.
    busy: int = 0


@dataclass(frozen=True)
class ExecutorHealth:
    status: Literal["ok", "silent", "ahead"]
    ticked_at: datetime | None
    # The time that a tick's clock showed, if that is still to come.
    ahead_until: datetime | None


@dataclass(frozen=True)
class Heartbeat:
    store: Store
    history: timedelta

    def read(self) -> Cursor:
        item = self.store.get([keys.CURSOR]).get(keys.CURSOR)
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
            busy = int(body.get("busy", 0))
        except (ValueError, TypeError, LookupError, AttributeError):
            # Starting over costs only doubled wake-ups.
            log.error("the executor's cursor is unreadable, and will be replaced")
            return Cursor(expect=Expect.ANYTHING)
        return Cursor(ticked_at, positions, item.revision, busy)

    def write(
        self,
        before: Cursor,
        ticked_at: datetime | None,
        positions: Mapping[int, Due],
        busy: int = 0,
    ) -> None:
        """Move the cursor, unless another tick has: that one's is as good."""
        body = {"ticked_at": ticked_at, "positions": positions, "busy": busy}
        writes = [Put(_item(keys.CURSOR, body), before.expect)]
        start = before.ticked_at
        if start and ticked_at and abs(ticked_at - start) > SILENT_EXECUTOR:
            # A clock that goes back leaves a silence of no length, to show how far it had come.
            end = max(start, ticked_at)
            key = Key(keys.EXECUTOR, _silence_name(end) + ("#back" if end == start else ""))
            writes.append(Put(_item(key, {"start": start, "end": end}, end + self.history)))
        self.store.commit(writes)

    def beat(self, now: datetime) -> None:
        """For an executor that runs the actions itself, and so sends nothing."""
        cursor = self.read()
        self.write(cursor, now, cursor.positions)

    def health(self, now: datetime) -> ExecutorHealth:
        ticked_at, soon = self.read().ticked_at, now + SILENT_EXECUTOR
        latest = max([ticked_at or now, *(end for _, end in self._spans(soon))])
        if latest > soon:
            return ExecutorHealth("ahead", ticked_at, latest)
        is_ticking = ticked_at is not None and now - ticked_at <= SILENT_EXECUTOR
        return ExecutorHealth("ok" if is_ticking else "silent", ticked_at, None)

    def rewind(self, now: datetime) -> None:
        """Forget the ticks that are dated after `now`."""
        cursor = self.read()
        if cursor.ticked_at and cursor.ticked_at > now:
            last = max((start for start, _ in self._spans(now) if start <= now), default=None)
            self.store.commit([Put(_item(keys.CURSOR, {"ticked_at": last, "positions": {}}))])
        while items := self._silences(now):
            if not self.store.commit([Delete(item.key) for item in items]):
                raise Unreadable("the executor's records are from a newer Rota; upgrade Rota")

    def silences(self, since: datetime) -> Iterator[tuple[datetime, datetime]]:
        """The first few times in which no executor ran, of those that ended after `since`."""
        return ((start, end) for start, end in self._spans(since) if start < end)

    def _spans(self, since: datetime) -> Iterator[tuple[datetime, datetime]]:
        for item in self._silences(since):
            try:
                body = json.loads(item.body)
                yield datetime.fromisoformat(body["start"]), datetime.fromisoformat(body["end"])
            except (ValueError, TypeError, LookupError):
                log.error("item %s / %s is unreadable", *item.key)

    def _silences(self, since: datetime) -> list[Item]:
        low, high = _silence_name(since), keys.SILENCE + keys.END
        return self.store.page(keys.EXECUTOR, low, high, limit=_SILENCES_READ)


def _silence_name(end: datetime) -> str:
    return keys.SILENCE + end.isoformat(timespec="seconds")


def _item(key: Key, body: object, expires_at: datetime | None = None) -> Item:
    text = json.dumps(body, default=datetime.isoformat, separators=(",", ":"))
    return Item(key, text, token_hex(8), expires_at=expires_at)
