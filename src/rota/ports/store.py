"""The store: items by key, items by due time, and guarded commits. It decides nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import NamedTuple, Protocol

# The format that this Rota writes. It reads every earlier one, and leaves a later one alone.
FORMAT = 3
MAX_WRITES = 100


class Key(NamedTuple):
    partition: str
    sort: str


@dataclass(frozen=True, slots=True)
class Item:
    key: Key
    body: str  # JSON text, so that users' floats, nesting and empty values survive DynamoDB
    revision: str
    wake_at: datetime | None = None
    # The store may keep an item for days past this; readers must check.
    expires_at: datetime | None = None
    # Text kept beside the body, under its own name, for those who read the table directly.
    attributes: Mapping[str, str] = field(default_factory=dict)
    tally: int = 0
    # 0 if the item is so damaged that it has none.
    format: int = FORMAT


class Expect(Enum):
    ABSENT = "absent"
    ANYTHING = "anything"


@dataclass(frozen=True, slots=True)
class Put:
    item: Item
    expect: str | Expect = Expect.ANYTHING  # text is a revision

    @property
    def key(self) -> Key:
        return self.item.key


@dataclass(frozen=True, slots=True)
class Delete:
    key: Key
    expect: str | Expect = Expect.ANYTHING


@dataclass(frozen=True, slots=True)
class Add:
    """Adds to an item's tally, and expects that this does not take it past `ceiling`."""

    key: Key
    amount: int
    ceiling: int | None
    expires_at: datetime


Write = Put | Delete | Add


class Due(NamedTuple):
    """An entry of the due index. It is a hint: the index may lag behind its item."""

    wake_at: datetime
    partition: str


class Store(Protocol):
    """Every method raises `Unavailable` when the database fails."""

    @property
    def shards(self) -> int:
        """How many parts the due index has."""

    def get(self, keys: Sequence[Key]) -> dict[Key, Item]:
        """Those that exist, read consistently."""

    def page(
        self, partition: str, low: str, high: str, *, limit: int, backwards: bool = False
    ) -> list[Item]:
        """Items with `low <= sort <= high`, read consistently; under `limit` only at the end."""

    def due(
        self, shard: int, after: Due | None, until: datetime, *, page_size: int = 500
    ) -> Iterator[Due]:
        """A shard's entries past `after`, through `until`, in order; fetched as they are used."""

    def commit(self, writes: Sequence[Write]) -> bool:
        """Make all of the writes, or none if an expectation fails or a rival commit wins."""

    def scrub(self) -> None:
        """Leave no copy of a deleted item in the store's own files, as far as it can."""
