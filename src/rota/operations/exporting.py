"""Export: every stored item, in a form that either store takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rota.core.values import Model, Time
from rota.ports.store import Item, Key
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.migrations import ADDED
from rota.storage.records import Records
from rota.storage.users import Users

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=1000)]


class Exported(Model):
    partition: _KeyPart
    sort: _KeyPart
    format: int = Field(ge=0, le=10**6)
    body: str
    wake_at: Time | None = None
    expires_at: Time | None = None
    last_run_at: str | None = None
    last_run_result: str | None = None
    tally: int = Field(0, ge=-(10**15), le=10**15)
    # Only what format 2 wrote has one.
    added: str | None = Field(None, exclude_if=lambda added: added is None)

    @classmethod
    def of(cls, item: Item) -> "Exported":
        return cls(
            partition=item.key.partition,
            sort=item.key.sort,
            format=item.format,
            body=item.body,
            wake_at=item.wake_at,
            expires_at=item.expires_at,
            last_run_at=item.attributes.get("lastRunAt"),
            last_run_result=item.attributes.get("lastRunResult"),
            tally=item.tally,
            added=item.attributes.get(ADDED),
        )

    def item(self, revision: str) -> Item:
        beside = {"lastRunAt": self.last_run_at, "lastRunResult": self.last_run_result}
        beside[ADDED] = self.added
        return Item(
            Key(self.partition, self.sort),
            self.body,
            revision,
            wake_at=self.wake_at,
            expires_at=self.expires_at,
            attributes={name: text for name, text in beside.items() if text is not None},
            tally=self.tally,
            format=self.format,
        )


@dataclass(frozen=True)
class Place:
    """Where an export stopped. With no user, it is among the items that belong to none."""

    user: str | None
    partition: str
    sort: str


class Exporter:
    def __init__(self, records: Records, users: Users) -> None:
        self._records = records
        self._users = users

    def items(self, after: Place | None) -> Iterator[tuple[Place, Exported]]:
        """Grants and agents come before actions, so that an import cut short skips no slot."""
        for user, partition in self._partitions(after):
            low = after.sort if after and after.partition == partition else ""
            for item in filter(self._records.is_live, self._records.items(partition, "", low=low)):
                # The cursor belongs to the executor of the store that it is in.
                if item.key != keys.CURSOR:
                    yield Place(user, partition, item.key.sort), Exported.of(item)

    def _partitions(self, after: Place | None) -> Iterator[tuple[str | None, str]]:
        if after is None or after.user is None:
            shared = [
                keys.USERS,
                keys.POOLS,
                keys.EXECUTOR,
                *map(keys.failure_partition, range(keys.FAILURE_SHARDS)),
            ]
            start = shared.index(after.partition) if after and after.partition in shared else 0
            yield from ((None, partition) for partition in shared[start:])
        reader = ActionReader(self._records)
        if after and after.user is not None:
            # A user's partitions come in descending order.
            rest = (each for each in reader.partitions(after.user) if each <= after.partition)
            yield from ((after.user, partition) for partition in rest)
        for user in self._users.ids(after.user if after else None):
            yield from ((user, partition) for partition in reader.partitions(user))
