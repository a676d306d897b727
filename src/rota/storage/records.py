"""Typed values in the store: encoding, earlier formats, expiry and paging."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from rota.core.errors import Conflict, Unavailable, Unreadable
from rota.core.payloads import JsonObject, merge_patch, to_json
from rota.core.values import STORED
from rota.ports.runtime import Clock
from rota.ports.store import FORMAT, MAX_WRITES, Expect, Item, Key, Put, Store, Write
from rota.storage import keys

# Format 2 kept the new fields of runs and quotas in this attribute, beside a body of format 1.
ADDED = "added"

T = TypeVar("T")

# Each lost race means that a rival has committed, so only a crowd can use these up.
MAX_RACES = 40
_BATCH_BYTES = 1024 * 1024
FIRST_PAGE = 50
_LARGEST_PAGE = 500

log = logging.getLogger("rota")


@dataclass(frozen=True, slots=True)
class Stored(Generic[T]):
    """What a key held, if anything, and how a commit can require that it still does."""

    value: T | None
    expect: str | Expect


@dataclass
class Records:
    store: Store
    clock: Clock
    new_token: Callable[[], str]

    def item(self, key: Key) -> Item | None:
        return self.store.get([key]).get(key)

    def read(self, key: Key, kind: type[T]) -> Stored[T]:
        return self.stored(self.item(key), kind)

    def value(self, key: Key, kind: type[T]) -> T | None:
        return self.read(key, kind).value

    def stored(self, item: Item | None, kind: type[T]) -> Stored[T]:
        if item is None:
            return Stored(None, Expect.ABSENT)
        return Stored(decode(item, kind) if self.is_live(item) else None, item.revision)

    def is_live(self, item: Item) -> bool:
        return item.expires_at is None or item.expires_at > self.clock.now()

    def items(
        self,
        partition: str,
        kind: str,
        *,
        low: str = "",
        high: str = keys.END,
        backwards: bool = False,
        first_page: int = FIRST_PAGE,
    ) -> Iterator[Item]:
        """Items whose names, after the prefix `kind`, are strictly between `low` and `high`."""
        bounds, limit = [kind + low, kind + high], first_page
        while bounds[0] < bounds[1]:
            page = self.store.page(partition, *bounds, limit=limit, backwards=backwards)
            yield from (item for item in page if item.key.sort not in bounds)
            if len(page) < limit:
                return
            bounds[backwards] = page[-1].key.sort
            limit = min(4 * limit, _LARGEST_PAGE)

    def values(self, items: Iterable[Item], kind: type[T]) -> Iterator[T]:
        """Decode items, passing over the expired and reporting the unreadable."""
        for item in filter(self.is_live, items):
            try:
                yield decode(item, kind)
            except Unreadable as error:
                log.error(error.message)

    def put(
        self,
        key: Key,
        value: object,
        expect: str | Expect = Expect.ANYTHING,
        *,
        expires_at: datetime | None = None,
    ) -> Put:
        return Put(Item(key, encode(value), self.new_token(), expires_at=expires_at), expect)

    def update(self, decide: Callable[[], tuple[T, Sequence[Write]]]) -> T:
        """Commit what `decide` reads and decides, asking it again after each lost race."""
        for _ in self.races():
            result, writes = decide()
            if not writes or self.store.commit(writes):
                return result
        raise busy()

    def save(self, *writes: Write) -> None:
        """Commit writes that expect nothing."""
        self.update(lambda: (None, writes))

    def patiently(self, work: Callable[[], T], waits: Sequence[float]) -> T:
        """Try again while the store fails, after each of these waits in seconds."""
        for seconds in waits:
            try:
                return work()
            except Unavailable:
                self.clock.sleep(seconds)
        return work()

    def races(self) -> Iterator[int]:
        """Tries at a commit. After the first few, each waits a little, to thin out a crowd."""
        for race in range(MAX_RACES):
            if race > 2:
                self.clock.sleep(int(self.new_token(), 16) % (10 * race) / 1000)
            yield race


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Items in groups that each fit in one commit."""
    batch: list[Item] = []
    size = 0
    for item in items:
        if len(batch) == MAX_WRITES or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item.body.encode())
    if batch:
        yield batch


def busy() -> Conflict:
    return Conflict("too many changes are being made to this at once; try again", code="busy")


_adapter: Callable[..., TypeAdapter[Any]] = cache(TypeAdapter)


def encode(value: object) -> str:
    """Defaults are left out, so changing one is a change of format."""
    adapter = _adapter(type(value))
    return adapter.dump_json(value, exclude_defaults=True, by_alias=False, context=STORED).decode()


def decode(item: Item, kind: type[T]) -> T:
    where = f"item {item.key.partition} / {item.key.sort}"
    if item.format > FORMAT:
        raise Unreadable(
            f"{where} has format {item.format}, from a newer Rota than this one, which reads "
            f"format {FORMAT}; upgrade Rota",
            code="newer_format",
        )
    try:
        value: T = _adapter(kind).validate_json(_current_body(item))
    except (json.JSONDecodeError, TypeError, KeyError, AttributeError) as error:
        raise Unreadable(f"{where} is unreadable: {error}") from None
    except OverflowError:
        raise Unreadable(f"{where} is unreadable: it has a time out of range") from None
    except ValidationError as error:
        cause = error.errors()[0]
        at = ".".join(map(str, cause["loc"])) or "body"
        raise Unreadable(f"{where} is unreadable: {at}: {cause['msg']}") from None
    return value


def _current_body(item: Item) -> str:
    """The item's body in the current format. The item itself changes when it is next written."""
    is_action, is_kept = item.key.sort == keys.ACTION, item.key.sort.startswith(keys.KEPT)
    if item.format == FORMAT or not (is_action or is_kept or ADDED in item.attributes):
        return item.body
    body = merge_patch(json.loads(item.body), json.loads(item.attributes.get(ADDED, "{}")))
    if is_action:
        body["definition"].pop("newer_built_in", None)
        _rename_secret(body["definition"])
        for run in (*body.get("active", ()), *body.get("triggered", ())):
            run["began_in_format_2"] = bool(run.get("attempts") or run.get("rerun_of"))
            if (wait := run.get("waiting_for") or {}).get("approval_id"):
                # Its notice had no link, so a reminder is due at once.
                asked = {"id": wait["approval_id"], "remind_at": run["started_at"]}
                run["questions"] = [asked | {"until": wait["until"]}]
    elif is_kept:
        _rename_secret(body)
    return to_json(body)


def _rename_secret(holder: JsonObject) -> None:
    """A webhook's signing secret could be called `secret`, in a definition or a run's copy."""
    config = holder.get("config", {})
    if holder["handler"] == "webhook" and "secret" in config:
        config["signingSecret"] = config.pop("secret")
