"""What an action that has to search still lacks. It is created all the same, with a warning."""

from collections.abc import Callable, Iterator, Mapping

from rota.core.edits.diff import Wanted, WantedAction
from rota.core.entities.agent import AgentDefinition, Search
from rota.core.entities.definition import Definition


def search_warnings(
    action: Definition, find_agent: Callable[[str], AgentDefinition | None], to_set: str | None
) -> list[str]:
    """Sentences whose subject is the action. `to_set` is what the stack's search lacks."""
    discovers = action.handler == "discovery" and not action.config.get("sources")
    # `tools` is stored as typed: one name or a list, in any case.
    has_tool = action.handler == "agent" and "search" in str(action.config.get("tools")).lower()
    agent = find_agent(action.agent_id) if action.agent_id and (discovers or has_tool) else None
    if agent is None or any(discovers or isinstance(each, Search) for each in agent.sources):
        return []
    warnings = []
    if to_set:
        warnings.append(f"has nowhere to search: give its agent `sources`, or set {to_set}")
    if discovers and not agent.goal:
        warnings.append("has no sources, and its agent has no `goal` to search for")
    return warnings


def manifest_warnings(
    wanted: Wanted, stored: Mapping[str, AgentDefinition], to_set: str | None
) -> Iterator[tuple[WantedAction, str]]:
    agents = {**stored, **{name: each.definition for name, each in wanted.agents.items()}}
    for action in wanted.actions.values():
        for warning in search_warnings(action.definition, agents.get, to_set):
            yield action, f"action {action.id} {warning}"
