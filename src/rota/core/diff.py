"""What applying a manifest would change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from rota.core.agent import Agent, AgentDefinition, Origin
from rota.core.definition import Definition, fingerprint
from rota.core.entry import Entry
from rota.core.errors import Problem

Verb = Literal["create", "update", "enable", "disable"]


@dataclass(frozen=True)
class WantedAgent:
    index: int
    file: str
    definition: AgentDefinition


@dataclass(frozen=True)
class WantedAction:
    index: int
    file: str
    id: str
    definition: Definition
    grant: str | None


def origin_of(file: str, project: str | None, folder: str | None, old: Origin | None) -> Origin:
    """A manifest without a project leaves an action in the project that it had."""
    return Origin(project=project or (old.project if old else None), file=file, folder=folder)


def action_verb(wanted: WantedAction, entry: Entry | None, origin: Origin) -> Verb | None:
    if entry is None:
        return "create"
    in_step = (entry.fingerprint, entry.origin) == (fingerprint(wanted.definition), origin)
    if in_step and wanted.grant in (None, entry.named_grant):
        return None
    if entry.enabled == wanted.definition.schedule.enabled:
        return "update"
    return "disable" if entry.enabled else "enable"


def removed(
    project: str, wanted: Mapping[str, WantedAction], entries: Mapping[str, Entry]
) -> Iterator[Entry]:
    """The project's own enabled actions whose documents are gone."""
    for entry in entries.values():
        is_own = entry.origin.project == project and entry.origin.file is not None
        if is_own and entry.enabled and entry.id not in wanted:
            yield entry


def ownership_problem(project: str | None, entry: Entry | None) -> Problem | None:
    """An action can move to another project only once its own has let go of it."""
    owner = entry.origin if entry and entry.enabled else None
    if project and owner and owner.project not in (None, project):
        where = f" ({owner.file})" if owner.file else ""
        message = f"belongs to project {owner.project}{where}; remove it there, or use another id"
        return Problem(("id",), message, "owned_by_another_project")
    return None


def applied_agent(wanted: AgentDefinition, origin: Origin, old: Agent | None) -> Agent:
    """The agent as its file has it, except that an operator's pause stands."""
    agent = Agent.of(wanted, old.created_at if old else None, origin)
    held = old is not None and old.status == "paused" and old.applied_status != "paused"
    status = "paused" if held else wanted.status
    return agent.model_copy(update={"status": status, "applied_status": wanted.status})
