"""Showing and clearing what an action, or an agent, remembers."""

from rota.core.entities.caller import Caller
from rota.core.entities.memory import Remembered, Whose
from rota.core.errors import NotFound
from rota.core.payloads import JsonObject
from rota.ports.store import Key, Write
from rota.storage import keys
from rota.storage.actions import deletion
from rota.storage.memory import memory_key
from rota.storage.records import Records


class Memories:
    def __init__(self, records: Records) -> None:
        self._records = records

    def get(self, caller: Caller, whose: Whose, owner_id: str) -> JsonObject:
        stored = self._records.read(self._key(caller, whose, owner_id), Remembered)
        return stored.value.values if stored.value else {}

    def clear(self, caller: Caller, whose: Whose, owner_id: str) -> None:
        """This reads nothing of it, so a damaged memory can be cleared too."""
        if item := self._records.item(self._key(caller, whose, owner_id)):
            self._records.save(deletion(item))

    def forget(self, caller: Caller, whose: Whose, owner_id: str, name: str) -> JsonObject:
        """Delete one key, and return the rest."""
        records, key = self._records, self._key(caller, whose, owner_id)

        def decide() -> tuple[JsonObject, list[Write]]:
            stored = records.read(key, Remembered)
            values = stored.value.values if stored.value else {}
            if name not in values:
                raise NotFound("key", name)
            rest = {each: value for each, value in values.items() if each != name}
            return rest, [records.put(key, Remembered(rest), stored.expect)]

        return records.update(decide)

    def _key(self, caller: Caller, whose: Whose, owner_id: str) -> Key:
        is_agents = whose == "agent"
        owner = (
            keys.agent(caller.user, owner_id) if is_agents else keys.action(caller.ref(owner_id))
        )
        if not self._records.store.get([owner]):
            raise NotFound(whose, owner_id)
        return memory_key(whose, caller.user, owner_id)
