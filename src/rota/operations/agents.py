"""Agents, what they produce, and what they and their actions remember."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from rota.contract import agents as verbs
from rota.contract.actions import ClearMemory, CountersView, GetMemory, MemoryView
from rota.contract.agents import AgentView
from rota.contract.verbs import Page
from rota.core.entities.action import Action
from rota.core.entities.agent import Agent, AgentDefinition, Document, Draft, Origin, Review
from rota.core.entities.definition import fingerprint
from rota.core.entities.memory import Remembered, Whose
from rota.core.errors import Conflict, Invalid, NotFound, managed_by
from rota.core.manifests import applied_agent
from rota.core.payloads import JsonObject, merge_patch
from rota.core.plan.controls import end_budget_waits
from rota.core.submission import respelt
from rota.operations.calls import Call
from rota.operations.checks import check_size
from rota.ports.store import Key
from rota.storage import keys
from rota.storage.actions import deletion
from rota.storage.budgets import budget_left
from rota.storage.ledger import Decision
from rota.storage.memory import memory_key
from rota.storage.workspace import StoredWorkspace


def create_agent(call: Call, request: verbs.CreateAgent) -> AgentView:
    check_size(definition := request.body.definition)

    def created(old: Agent | None) -> Agent:
        if old and fingerprint(old.definition) != fingerprint(definition):
            message = f"agent {old.id!r} exists, with another definition; PATCH changes it"
            raise Conflict(message, field="id", code="agent_exists")
        return old or Agent.of(definition, call.now(), Origin(folder=call.caller.folder))

    if not request.dry_run:
        call.users.register(call.user)
    old, agent = _rewrite(call, definition.id, created, request.dry_run)
    call.status = 200 if old else 201
    return AgentView.of(agent)


def list_agents(call: Call, request: verbs.ListAgents) -> Page[AgentView]:
    agents = call.actions.agents(call.user, call.place(request))
    return call.page_by_id(request, map(AgentView.of, agents))


def get_agent(call: Call, request: verbs.GetAgent) -> AgentView:
    """Its counters are added up on reading, so that its runs share no item."""
    agent = _get(call, request.id)
    counters = CountersView.total([action.counters for action in _actions_of(call, agent)])
    return AgentView.of(agent, counters, budget_left(call.records, call.user, agent))


def patch_agent(call: Call, request: verbs.PatchAgent) -> AgentView:
    """Only `status`, which is the operator's, can be changed on an agent that has a file."""

    def patched(agent: Agent | None) -> Agent:
        if agent is None:
            raise NotFound("agent", request.id)
        if agent.origin.file and request.body.keys() - {"status"}:
            raise managed_by("agent", agent.id, agent.origin.file)
        definition = AgentDefinition.read(_merged(agent.definition.written(), request.body))
        if definition.id != agent.id:
            raise Invalid.at("id", "cannot be changed")
        check_size(definition)
        return agent.model_copy(update=dict(definition))

    return AgentView.of(_rewrite(call, request.id, patched)[1])


def _merged(target: JsonObject, patch: JsonObject) -> object:
    nested = {
        key: respelt(value, target[key])
        for key, value in patch.items()
        if isinstance(value, dict) and isinstance(target.get(key), dict)
    }
    return merge_patch(target, patch | nested)


def apply_agent(call: Call, definition: AgentDefinition, origin: Origin) -> None:
    """Create an agent, or change it, to match its file."""

    def applied(old: Agent | None) -> Agent:
        agent = applied_agent(definition, origin, old)
        return agent.model_copy(update={"created_at": agent.created_at or call.now()})

    call.users.register(call.user)
    _rewrite(call, definition.id, applied)


def _rewrite(
    call: Call, agent_id: str, change: Callable[[Agent | None], Agent], dry_run: bool = False
) -> tuple[Agent | None, Agent]:
    room = partial(call.users.claim_item_quota, call.caller, keys.AGENT, agent_id)
    key = keys.agent(call.user, agent_id)
    old, new = call.rewrite(key, Agent, change, if_new=room, dry_run=dry_run)
    # A run that waits for the next period may fit in a budget that has changed.
    if old and old.budget.when_spent == "wait" and old.budget != new.budget:
        for action in _actions_of(call, old):
            with suppress(NotFound):
                call.ledger.change(action.ref, lambda *state: Decision(end_budget_waits(*state)))
    return old, new


def _get(call: Call, agent_id: str) -> Agent:
    if agent := call.records.value(keys.agent(call.user, agent_id), Agent):
        return agent
    raise NotFound("agent", agent_id)


def _actions_of(call: Call, agent: Agent) -> Iterator[Action]:
    entries = (entry for entry in call.reader.entries(call.user) if entry.agent_id == agent.id)
    return call.reader.readable_actions(call.user, entries)


def list_drafts(call: Call, request: verbs.ListDrafts) -> Page[Draft]:
    drafts = _workspace(call, request.agent).drafts(after=call.place(request) or None)
    return call.page_by_id(request, drafts)


def get_draft(call: Call, request: verbs.GetDraft) -> Draft:
    if draft := _workspace(call, request.agent).draft(request.id):
        return draft
    raise NotFound("draft", request.id)


def review_draft(call: Call, request: verbs.ReviewDraft) -> Draft:
    review = Review(score=request.score, note=request.note or "", at=call.now())
    return _workspace(call, request.agent).review(request.id, review)


def list_documents(call: Call, request: verbs.ListDocuments) -> Page[Document]:
    documents = _workspace(call, request.agent).documents(before=call.place(request))
    return call.page_by_id(request, documents)


def get_document(call: Call, request: verbs.GetDocument) -> Document:
    if document := _workspace(call, request.agent).document(request.id):
        return document
    raise NotFound("document", request.id)


def _workspace(call: Call, agent_id: str) -> StoredWorkspace:
    return StoredWorkspace(call.records, call.user, _get(call, agent_id).id)


def get_memory(call: Call, request: GetMemory) -> MemoryView:
    return _recall(call, _memory(call, "action", request.id))


def clear_memory(call: Call, request: ClearMemory) -> MemoryView:
    return _forget(call, _memory(call, "action", request.id), request.key)


def get_agent_memory(call: Call, request: verbs.GetAgentMemory) -> MemoryView:
    return _recall(call, _memory(call, "agent", request.id))


def clear_agent_memory(call: Call, request: verbs.ClearAgentMemory) -> MemoryView:
    return _forget(call, _memory(call, "agent", request.id), request.key)


def _memory(call: Call, whose: Whose, owner_id: str) -> Key:
    ref = call.caller.ref(owner_id)
    if not call.records.item(keys.agent(*ref) if whose == "agent" else keys.action(ref)):
        raise NotFound(whose, owner_id)
    return memory_key(whose, *ref)


def _recall(call: Call, key: Key) -> MemoryView:
    memory = call.records.value(key, Remembered)
    return MemoryView(values=memory.values if memory else {})


def _forget(call: Call, key: Key, name: str | None) -> MemoryView:
    """Delete all of it, or one key, and give the rest."""
    if name is None:
        # This reads nothing of it, so a damaged memory can be cleared too.
        if item := call.records.item(key):
            call.records.save(deletion(item))
        return MemoryView(values={})

    def without(memory: Remembered | None) -> Remembered:
        if memory is None or name not in memory.values:
            raise NotFound("key", name)
        return Remembered({each: value for each, value in memory.values.items() if each != name})

    return MemoryView(values=call.rewrite(key, Remembered, without)[1].values)
