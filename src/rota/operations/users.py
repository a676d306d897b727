"""A user's secrets, and deleting an agent or a user with all of their data."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain

from rota.core.entities.action import Action
from rota.core.entities.run import FAILURES, Run
from rota.core.errors import Conflict, Invalid, NotFound, OverQuota
from rota.core.ids import ActionRef, Caller
from rota.core.limits import KB, REQUEST_BUDGET
from rota.core.secrets import SecretRef
from rota.operations.actions import Actions
from rota.operations.agents import Agents
from rota.operations.pools import Pools
from rota.ports.host import SecretStore
from rota.ports.store import Delete, Item
from rota.storage import keys, ledger
from rota.storage.actions import ActionReader, action_of, deletion, users_lanes
from rota.storage.children import Lanes
from rota.storage.ledger import failure_key
from rota.storage.records import Records, batches
from rota.storage.users import Users

# What Parameter Store's free tier holds in one parameter.
MAX_SECRET_BYTES = 4 * KB
# That tier has 10,000 parameters for a whole account, which no one user may use up.
MAX_SECRETS = 100

# A worker notices within this that its action is gone, and kills the handler.
_HANDLERS_END = timedelta(seconds=3)
# A teardown that is this late has no worker coming for it.
_UNATTENDED = timedelta(seconds=20)
# The items of a user's own partition through which the other partitions are found.
_LISTINGS = (keys.ENTRY, keys.AGENT, keys.FORMER_AGENT)


@dataclass
class UserSecrets:
    # Opened at first use: most requests, and most runs, touch no secret.
    store: Callable[[], SecretStore]
    users: Users

    def put(self, user: str, name: str, value: str) -> None:
        """No refusal repeats the value."""
        _check(name, value)
        names = self.names(user)
        if name not in names and len(names) >= MAX_SECRETS:
            raise OverQuota(f"a user may have {MAX_SECRETS} secrets; delete one first")
        self.users.register(user)
        self.store().put(user, name, value)

    def names(self, user: str) -> list[str]:
        return self.store().names(user)

    def delete(self, user: str, name: str) -> None:
        if not (_is_name(name) and self.store().delete(user, name)):
            raise NotFound("secret", name[:200])

    def delete_all(self, user: str) -> bool:
        """Whether there were any."""
        return self.store().delete(user, *self.names(user)) > 0


def _check(name: str, value: str) -> None:
    if not _is_name(name):
        rule = "up to 100 letters and digits, in words joined by one of _ . -, such as openai-key"
        raise Invalid.at("name", f"should be {rule}")
    if not value.strip():
        raise Invalid.at("value", "is empty")
    if len(value.encode()) > MAX_SECRET_BYTES:
        raise Invalid.at("value", f"is over the limit of {MAX_SECRET_BYTES:,} bytes")


def _is_name(name: str) -> bool:
    try:
        return SecretRef.read({"secret": name}).secret == name
    except Invalid:
        return False


@dataclass
class Deletion:
    """Each method says whether it finished. If it did not, calling it again goes on."""

    records: Records
    reader: ActionReader
    agents: Agents
    actions: Actions
    secrets: UserSecrets
    pools: Pools
    lanes: Lanes

    def delete_agent(self, user: str, agent_id: str) -> bool:
        stop_at = self.records.clock.now() + REQUEST_BUDGET
        self.agents.remove(user, agent_id)
        items = self.records.items(keys.agent_partition(user, agent_id), "")
        return self._delete(user, items, stop_at)

    def delete_user(self, caller: Caller) -> bool:
        records, user = self.records, caller.user
        stop_at = records.clock.now() + REQUEST_BUDGET
        if not records.store.get([keys.user(user)]):
            # An operator may have made secrets for them by hand.
            if self.secrets.delete_all(user):
                return True
            raise NotFound("user", user)
        if not (self._delete_actions(caller, stop_at) and self._await_teardowns(user, stop_at)):
            return False
        own = keys.user_partition(user)
        for kind in _LISTINGS:
            for listing in records.items(own, kind):
                listed = records.items(_listed_by(user, kind, listing), "")
                if not all(self._delete(user, items, stop_at) for items in (listed, [listing])):
                    return False
        rest = (item for item in records.items(own, "") if not item.key.sort.startswith(_LISTINGS))
        # What the user has made in the meantime is still listed, for the next step to find.
        if not self._delete(user, rest, stop_at) or any(records.items(own, "")):
            return False
        self.secrets.delete_all(user)
        self.pools.forget(user)
        records.save(Delete(keys.user(user)))
        records.store.scrub()
        return True

    def _delete_actions(self, caller: Caller, stop_at: datetime) -> bool:
        clock, entries = self.records.clock, list(self.reader.entries(caller.user))
        # What a handler wrote after the user was gone could never be found again.
        was_running = self.actions.has_deleted_within(caller.user, _HANDLERS_END) or any(
            action.active for action in self.reader.readable_actions(caller.user, entries)
        )
        for entry in entries:
            if clock.now() > stop_at:
                return False
            with suppress(NotFound):
                self.actions.delete(caller, entry.id)
        if was_running:
            clock.sleep(_HANDLERS_END.total_seconds())
        return True

    def _await_teardowns(self, user: str, stop_at: datetime) -> bool:
        """They need the user's steps and secrets, to stop what the deleted runs had started."""
        clock = self.records.clock
        while left := self._still_at_work(user):
            if left.wake_at and clock.now() - left.wake_at > _UNATTENDED:
                raise Conflict(
                    f"action {left.home.id!r} is deleted, but no worker has yet stopped what "
                    "its run started; on one machine, run `rota tick`; then delete the user again",
                    code="still_stopping",
                )
            if clock.now() > stop_at:
                return False
            clock.sleep(1)
        return True

    def _still_at_work(self, user: str) -> Action | None:
        """A teardown, or a lane whose child has yet to stop."""
        records = self.records
        self.lanes.stop(users_lanes(records, user))
        items = filter(None, (records.item(keys.action(ref)) for ref in users_lanes(records, user)))
        return next(chain(map(action_of, items), ledger.teardowns_of(records, user)), None)

    def _delete(self, user: str, items: Iterable[Item], stop_at: datetime) -> bool:
        records = self.records
        for batch in batches(items):
            if records.clock.now() > stop_at:
                return False
            rows = records.values(
                (each for each in batch if each.key.sort.startswith(keys.RUN)), Run
            )
            records.save(
                *(Delete(failure_key(user, row)) for row in rows if row.status in FAILURES)
            )
            records.save(*map(deletion, batch))
        return True


def _listed_by(user: str, kind: str, listing: Item) -> str:
    name = listing.key.sort.removeprefix(kind)
    if kind == keys.ENTRY:
        return keys.action_partition(ActionRef(user, name))
    return keys.agent_partition(user, name)
