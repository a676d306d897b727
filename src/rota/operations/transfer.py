"""Export and import: every stored item, in a form that either store takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Annotated

from pydantic import Field

from rota.core.entities.action import Action
from rota.core.errors import Invalid, Problem, Unreadable
from rota.core.limits import KB
from rota.core.values import Model, Time
from rota.ports.store import FORMAT, Expect, Item, Key, Put, Write
from rota.storage import keys
from rota.storage.actions import ActionReader, action_of
from rota.storage.ledger import Ledger
from rota.storage.records import batches
from rota.storage.users import Users
from rota.timing import format_duration

_KeyPart = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=1000)]
_MAX_ITEM_BYTES = 390 * KB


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
        )

    def item(self, revision: str) -> Item:
        last_run = {"lastRunAt": self.last_run_at, "lastRunResult": self.last_run_result}
        return Item(
            Key(self.partition, self.sort),
            self.body,
            revision,
            wake_at=self.wake_at,
            expires_at=self.expires_at,
            attributes={name: text for name, text in last_run.items() if text is not None},
            tally=self.tally,
            format=self.format,
        )


@dataclass(frozen=True)
class Place:
    """Where an export stopped. With no user, it is among the items that belong to none."""

    user: str | None
    partition: str
    sort: str


class Transfer:
    def __init__(self, ledger: Ledger, users: Users, longest_timeout: timedelta) -> None:
        self._ledger = ledger
        self._records = ledger.records
        self._users = users
        self._longest_timeout = longest_timeout

    def export(self, after: Place | None) -> Iterator[tuple[Place, Exported]]:
        """Grants and agents come before actions, so that an import cut short skips no slot."""
        for user, partition in self._partitions(after):
            low = after.sort if after and after.partition == partition else ""
            for item in filter(self._records.is_live, self._records.items(partition, "", low=low)):
                # The cursor belongs to the executor of the store that it is in.
                if item.key != keys.CURSOR:
                    yield Place(user, partition, item.key.sort), Exported.of(item)

    def import_items(self, exported: Sequence[Exported], *, dry_run: bool = False) -> int:
        """Add the items that the store lacks, and say how many. Nothing is overwritten."""
        records = self._records
        items = {(item := each.item(records.new_token())).key: item for each in exported}
        actions = self._checked_actions(list(items.values()))

        def add(batch: list[Item]) -> tuple[list[Key], list[Write]]:
            present = records.store.get([item.key for item in batch])
            puts: list[Write] = [
                Put(each, Expect.ABSENT) for each in batch if each.key not in present
            ]
            return [put.key for put in puts], [] if dry_run else puts

        added = [
            key for batch in batches(items.values()) for key in records.update(partial(add, batch))
        ]
        for key in () if dry_run else added:
            if key in actions:
                self._ledger.wake_up(actions[key], None)
        return len(added)

    def _partitions(self, after: Place | None) -> Iterator[tuple[str | None, str]]:
        if after is None or after.user is None:
            shared = [
                keys.USERS,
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

    def _checked_actions(self, items: Sequence[Item]) -> dict[Key, Action]:
        actions, problems = {}, []
        for index, item in enumerate(items):
            try:
                if action := self._check(item):
                    actions[item.key] = action
            except Unreadable as error:
                problems.append(Problem(("items", index), error.message, error.code))
        if problems:
            raise Invalid(*problems)
        return actions

    def _check(self, item: Item) -> Action | None:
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
        if action.schedule.timeout > self._longest_timeout:
            longest = format_duration(self._longest_timeout)
            raise Unreadable(
                f"action {action.id!r} has a timeout above {longest}; shorten it first"
            )
        return action
