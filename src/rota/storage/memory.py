"""An action's memory and an agent's. Each is one item, changed in the commit that ends a run."""

from collections.abc import Mapping
from datetime import timedelta
from threading import Lock

from rota.core.entities.job import Job
from rota.core.entities.memory import Changes, Remembered, Whose, changed
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject
from rota.ports.store import Delete, Key, Write
from rota.storage import keys
from rota.storage.records import Records


def memory_key(whose: Whose, user: str, owner_id: str) -> Key:
    if whose == "agent":
        return Key(keys.agent_partition(user, owner_id), keys.MEMORY)
    return Key(keys.action_partition(ActionRef(user, owner_id)), keys.MEMORY)


class RunMemory:
    """The two memories of the run that a job is a stretch of."""

    def __init__(self, records: Records, job: Job, history: timedelta) -> None:
        self._records = records
        self._job = job
        self._expires_at = job.ends_by + history
        self._unpinned: dict[Whose, Remembered] = {}
        self._lock = Lock()

    def read(self, whose: Whose) -> JsonObject:
        pinned, current = self._pinned_key(whose), self._key(whose)
        items = self._records.store.get([pinned, current])
        if seen := self._records.stored(items.get(pinned), Remembered).value:
            return seen.values
        seen = self._records.stored(items.get(current), Remembered).value or Remembered()
        with self._lock:
            self._unpinned[whose] = seen
        return seen.values

    def pin(self) -> None:
        with self._lock:
            for whose, seen in self._unpinned.items():
                key = self._pinned_key(whose)
                self._records.save(self._records.put(key, seen, expires_at=self._expires_at))
            self._unpinned.clear()

    def writes(self, changes: Mapping[Whose, Changes]) -> list[Write]:
        """What keeps the run's changes, beside those that other runs have made to other keys.

        Raises ValueError if together they are too large.
        """
        records, writes = self._records, list[Write]()
        for whose, own in changes.items():
            key = self._key(whose)
            if whose == "agent" and not self._has_its_agent():
                continue
            stored = records.read(key, Remembered)
            values = changed(whose, (stored.value or Remembered()).values, own)
            writes += [
                records.put(key, Remembered(values), stored.expect),
                Delete(self._pinned_key(whose)),
            ]
        return writes

    def _has_its_agent(self) -> bool:
        job = self._job
        return bool(job.agent and self._records.store.get([keys.agent(job.user, job.agent.id)]))

    def _key(self, whose: Whose) -> Key:
        job = self._job
        owner_id = job.agent.id if job.agent and whose == "agent" else job.action_id
        return memory_key(whose, job.user, owner_id)

    def _pinned_key(self, whose: Whose) -> Key:
        return keys.of_action(self._job.ref, keys.of_run(keys.PINNED, self._job.run_id), whose)
