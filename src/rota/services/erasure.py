"""Deleting an agent or a user with all of their data, in steps that each fit in a request."""

from contextlib import suppress
from datetime import datetime, timedelta

from rota.core.errors import NotFound
from rota.core.run import FAILURES, Run
from rota.ports.store import Delete
from rota.services import keys
from rota.services.actions import Actions
from rota.services.agents import Agents
from rota.services.caller import Caller
from rota.services.directory import Directory
from rota.services.ledger import failure_key
from rota.services.records import Records, batches

STEP_TIME = timedelta(seconds=15)
# A worker notices within this that its action is gone, and kills the handler.
_HANDLERS_END_SECONDS = 3


class Erasure:
    """Each method says whether it finished. If it did not, calling it again goes on."""

    def __init__(self, records: Records, agents: Agents, actions: Actions) -> None:
        self._records = records
        self._directory = Directory(records)
        self._agents = agents
        self._actions = actions

    def erase_agent(self, user: str, agent_id: str) -> bool:
        stop_at = self._records.clock.now() + STEP_TIME
        self._agents.remove(user, agent_id)
        return self._empty(user, keys.agent_partition(user, agent_id), stop_at)

    def erase_user(self, caller: Caller) -> bool:
        records, user = self._records, caller.user
        stop_at = records.clock.now() + STEP_TIME
        if not records.store.get([keys.user(user)]):
            raise NotFound("user", user)
        if not self._delete_actions(caller, stop_at):
            return False
        # The user's own partition lists the others, so it goes last.
        for partition in reversed(self._directory.partitions(user)):
            if not self._empty(user, partition, stop_at):
                return False
            if partition.startswith("action#"):
                records.save(Delete(keys.of_user(user, keys.ENTRY, keys.action_ref(partition).id)))
        records.save(Delete(keys.user(user)))
        return True

    def _delete_actions(self, caller: Caller, stop_at: datetime) -> bool:
        clock, entries = self._records.clock, list(self._directory.entries(caller.user))
        was_running = any(
            action.active for action in self._directory.readable_actions(caller.user, entries)
        )
        for entry in entries:
            if clock.now() > stop_at:
                return False
            with suppress(NotFound):
                self._actions.delete(caller, entry.id)
        if was_running:
            clock.sleep(_HANDLERS_END_SECONDS)
        return True

    def _empty(self, user: str, partition: str, stop_at: datetime) -> bool:
        records = self._records
        for batch in batches(records.items(partition, "")):
            if records.clock.now() > stop_at:
                return False
            rows = records.values(
                (each for each in batch if each.key.sort.startswith(keys.RUN)), Run
            )
            records.save(
                *(Delete(failure_key(user, row)) for row in rows if row.status in FAILURES)
            )
            records.save(*(Delete(item.key) for item in batch))
        return True
