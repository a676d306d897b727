from pydantic import Field

from rota.api.routing import RouteCall, route
from rota.contract.actions import MemoryView
from rota.core.entities.memory import Whose
from rota.core.values import Model


class ClearQuery(Model):
    key: str | None = Field(None, min_length=1, description="Delete only this key.")


@route("GET", "/actions/{action_id}/memory")
def get_memory(call: RouteCall, action_id: str) -> MemoryView:
    """Get what an action remembers from run to run."""
    return MemoryView(values=call.operations.memories.get(call.caller, "action", action_id))


@route("DELETE", "/actions/{action_id}/memory")
def clear_memory(call: RouteCall, action_id: str, query: ClearQuery) -> MemoryView:
    """Clear an action's memory, or one key of it, and get what is left."""
    return _cleared(call, "action", action_id, query.key)


@route("GET", "/agents/{agent_id}/memory")
def get_agent_memory(call: RouteCall, agent_id: str) -> MemoryView:
    """Get the memory that an agent's actions share."""
    return MemoryView(values=call.operations.memories.get(call.caller, "agent", agent_id))


@route("DELETE", "/agents/{agent_id}/memory")
def clear_agent_memory(call: RouteCall, agent_id: str, query: ClearQuery) -> MemoryView:
    """Clear an agent's memory, or one key of it, and get what is left."""
    return _cleared(call, "agent", agent_id, query.key)


def _cleared(call: RouteCall, whose: Whose, owner_id: str, key: str | None) -> MemoryView:
    memories = call.operations.memories
    if key is not None:
        return MemoryView(values=memories.forget(call.caller, whose, owner_id, key))
    memories.clear(call.caller, whose, owner_id)
    return MemoryView(values={})
