"""Agents, and what they and their actions remember."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rota.core.edits.diff import applied_agent
from rota.core.edits.submission import respelt
from rota.core.entities.action import Counters
from rota.core.entities.agent import Agent, AgentDefinition, Origin
from rota.core.entities.budget import BudgetLeft
from rota.core.entities.definition import fingerprint
from rota.core.entities.memory import Remembered, Whose
from rota.core.errors import Conflict, Invalid, NotFound, managed_by
from rota.core.ids import Caller
from rota.core.payloads import JsonObject, merge_patch
from rota.core.plan.controls import end_budget_waits
from rota.operations.checks import check_size
from rota.ports.store import Key, Write
from rota.storage import keys
from rota.storage.actions import ActionReader, deletion
from rota.storage.budgets import budget_left
from rota.storage.ledger import Decision, Ledger
from rota.storage.memory import memory_key
from rota.storage.records import Records
from rota.storage.users import Users
from rota.storage.workspace import StoredWorkspace


class Agents:
    def __init__(self, ledger: Ledger, users: Users) -> None:
        self.ledger, self.records, self.users = ledger, ledger.records, users

    def create(
        self, caller: Caller, definition: AgentDefinition, *, dry_run: bool = False
    ) -> tuple[Agent, bool]:
        """The agent, and whether it is new. The same definition again changes nothing."""
        check_size(definition)
        records, key = self.records, keys.agent(caller.user, definition.id)
        agent = Agent.of(definition, records.clock.now(), Origin(folder=caller.folder))

        def decide() -> tuple[tuple[Agent, bool], list[Write]]:
            stored = records.read(key, Agent)
            if stored.value is None:
                room = self.users.claim_item_quota(caller, keys.AGENT, agent.id)
                writes = [records.put(key, agent, stored.expect), *room]
                return (agent, True), [] if dry_run else writes
            if fingerprint(stored.value.definition) != fingerprint(definition):
                message = f"agent {agent.id!r} exists, with another definition; PATCH changes it"
                raise Conflict(message, field="id", code="agent_exists")
            return (stored.value, False), []

        if not dry_run:
            self.users.register(caller.user)
        return records.update(decide)

    def find(self, user: str, agent_id: str) -> Agent | None:
        return self.records.value(keys.agent(user, agent_id), Agent)

    def get(self, user: str, agent_id: str) -> Agent:
        agent = self.find(user, agent_id)
        if agent is None:
            raise NotFound("agent", agent_id)
        return agent

    def all(self, user: str, after: str | None = None) -> Iterator[Agent]:
        items = self.records.items(keys.user_partition(user), keys.AGENT, low=after or "")
        return self.records.values(items, Agent)

    def patch(self, caller: Caller, agent_id: str, patch: JsonObject) -> Agent:
        """Only `status`, which is the operator's, can be changed on an agent that has a file."""
        records, key = self.records, keys.agent(caller.user, agent_id)

        def decide() -> tuple[tuple[Agent, Agent], list[Write]]:
            stored = records.read(key, Agent)
            if (agent := stored.value) is None:
                raise NotFound("agent", agent_id)
            if agent.origin.file and patch.keys() - {"status"}:
                raise managed_by("agent", agent_id, agent.origin.file)
            definition = AgentDefinition.read(_merged(agent.definition.written(), patch))
            if definition.id != agent_id:
                raise Invalid.at("id", "cannot be changed")
            check_size(definition)
            changed = agent.model_copy(update=dict(definition))
            return (agent, changed), [records.put(key, changed, stored.expect)]

        before, after = records.update(decide)
        self._wake_waiting(caller.user, before, after)
        return after

    def apply(self, caller: Caller, definition: AgentDefinition, origin: Origin) -> None:
        """Create an agent, or change it, to match its file."""
        records, key = self.records, keys.agent(caller.user, definition.id)

        def decide() -> tuple[Agent | None, list[Write]]:
            stored = records.read(key, Agent)
            agent = applied_agent(definition, origin, stored.value)
            dated = agent.model_copy(update={"created_at": agent.created_at or records.clock.now()})
            room = [] if stored.value else self.users.claim_item_quota(caller, keys.AGENT, agent.id)
            return stored.value, [records.put(key, dated, stored.expect), *room]

        self.users.register(caller.user)
        if before := records.update(decide):
            self._wake_waiting(caller.user, before, definition)

    def _wake_waiting(self, user: str, before: Agent, after: AgentDefinition) -> None:
        """A run that waits for the next period may fit in a budget that has changed."""
        if before.budget.when_spent != "wait" or before.budget == after.budget:
            return
        reader = ActionReader(self.records)
        entries = (entry for entry in reader.entries(user) if entry.agent_id == before.id)
        for action in reader.readable_actions(user, entries):
            with suppress(NotFound):
                self.ledger.change(action.ref, lambda *state: Decision(end_budget_waits(*state)))

    def remove(self, user: str, agent_id: str) -> None:
        """Delete the agent itself, leaving a mark by which its data can still be found."""
        key, former = keys.agent(user, agent_id), keys.of_user(user, keys.FORMER_AGENT, agent_id)
        if item := self.records.item(key):
            self.records.save(deletion(item), self.records.put(former, {}))
        elif not any(self.records.items(keys.agent_partition(user, agent_id), "")):
            raise NotFound("agent", agent_id)

    def counters(self, user: str, agent_id: str) -> Counters:
        """Added up on reading, so that an agent's runs share no item."""
        reader = ActionReader(self.records)
        entries = (entry for entry in reader.entries(user) if entry.agent_id == agent_id)
        each = [action.counters for action in reader.readable_actions(user, entries)]
        return Counters(
            succeeded=sum(counters.succeeded for counters in each),
            failed=sum(counters.failed for counters in each),
            skipped=sum(counters.skipped for counters in each),
            tokens=sum(counters.tokens for counters in each),
        )

    def budget_left(self, user: str, agent: Agent) -> BudgetLeft:
        return budget_left(self.records, user, agent)

    def workspace(self, user: str, agent_id: str) -> StoredWorkspace:
        self.get(user, agent_id)
        return StoredWorkspace(self.records, user, agent_id)


def _merged(target: JsonObject, patch: JsonObject) -> object:
    nested = {
        key: respelt(value, target[key])
        for key, value in patch.items()
        if isinstance(value, dict) and isinstance(target.get(key), dict)
    }
    return merge_patch(target, patch | nested)


@dataclass
class StoredMemories:
    records: Records

    def get(self, caller: Caller, whose: Whose, owner_id: str) -> JsonObject:
        stored = self.records.read(self._key(caller, whose, owner_id), Remembered)
        return stored.value.values if stored.value else {}

    def clear(self, caller: Caller, whose: Whose, owner_id: str, name: str | None) -> JsonObject:
        """Delete all of it, or one key, and return the rest."""
        records, key = self.records, self._key(caller, whose, owner_id)
        if name is None:
            # This reads nothing of it, so a damaged memory can be cleared too.
            if item := records.item(key):
                records.save(deletion(item))
            return {}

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
        if not self.records.store.get([owner]):
            raise NotFound(whose, owner_id)
        return memory_key(whose, caller.user, owner_id)
