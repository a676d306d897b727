"""An action's memory and an agent's. Each is one item, changed in the commit that ends a run."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from threading import Lock
from typing import get_args

from rota.core.entities.memory import Edits, Remembered, Whose, edited
from rota.core.entities.run import Job
from rota.core.ids import ActionRef, digest
from rota.core.payloads import JsonObject
from rota.ports.store import Key, Put, Write
from rota.storage import keys
from rota.storage.records import Records

# Beside what a run first read: digests of the changes that it has made.
_DONE = "-done"


def memory_key(whose: Whose, user: str, owner_id: str) -> Key:
    if whose == "agent":
        return Key(keys.agent_partition(user, owner_id), keys.MEMORY)
    return Key(keys.action_partition(ActionRef(user, owner_id)), keys.MEMORY)


class RunMemory:
    """The two memories of a job's run: its action's and its agent's."""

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

    def current(self, whose: Whose) -> JsonObject:
        return (self._records.value(self._key(whose), Remembered) or Remembered()).values

    def pin(self) -> None:
        with self._lock:
            for whose, seen in self._unpinned.items():
                key = self._pinned_key(whose)
                self._records.save(self._records.put(key, seen, expires_at=self._expires_at))
            self._unpinned.clear()

    def writes(self, changes: Mapping[Whose, Edits]) -> list[Write]:
        """What keeps the run's changes, beside those that other runs have made to other keys.

        Raises ValueError if together they are too large.
        """
        records, writes = self._records, list[Write]()
        for whose, own in changes.items():
            key = self._key(whose)
            if whose == "agent" and not self._has_its_agent():
                continue
            pinned, done = self._pinned_key(whose), self._pinned_key(whose + _DONE)
            items = records.store.get([key, pinned, done])
            stored = records.stored(items.get(key), Remembered)
            digests = {name: digest(*edit, length=16) for name, edit in own.items()}
            # A rerun does not make again the changes that its run has made.
            made = records.stored(items.get(done), dict).value or {}
            new = {name: edit for name, edit in own.items() if made.get(name) != digests[name]}
            values = edited(whose, (stored.value or Remembered()).values, new)
            writes.append(records.put(key, Remembered(values), stored.expect))
            if pinned in items:
                writes.append(records.put(done, digests, expires_at=self._expires_at))
        return writes

    def _has_its_agent(self) -> bool:
        job = self._job
        return bool(job.agent and self._records.store.get([keys.agent(job.user, job.agent.id)]))

    def _key(self, whose: Whose) -> Key:
        job = self._job
        owner_id = job.agent.id if job.agent and whose == "agent" else job.action_id
        return memory_key(whose, job.user, owner_id)

    def _pinned_key(self, name: str) -> Key:
        return _pinned_key(self._job.ref, self._job.run_id, name)


def pin_for_rerun(records: Records, ref: ActionRef, old: str, new: str, until: datetime) -> None:
    """Have a rerun see memory as its run first read it, so that it takes the same path."""
    names = [whose + suffix for whose in get_args(Whose) for suffix in ("", _DONE)]
    items = records.store.get([_pinned_key(ref, old, name) for name in names])
    for name in names:
        if (item := items.get(_pinned_key(ref, old, name))) and records.is_live(item):
            records.save(Put(replace(item, key=_pinned_key(ref, new, name), expires_at=until)))


def _pinned_key(ref: ActionRef, run_id: str, name: str) -> Key:
    return keys.of_action(ref, keys.of_run(keys.PINNED, run_id), name)
