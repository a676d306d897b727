"""A folder of YAML as `apply` takes it, what that would change, and which actions are to stop.

A project says which actions are a folder's own. Without one there is only where they were applied
from, and that is proof only on the store's own machine: two CI jobs may well share a path.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rota.core.entities.action import Entry
from rota.core.entities.agent import Agent, AgentDefinition, Channels, Origin, Search
from rota.core.entities.budget import Pool, Quota
from rota.core.entities.definition import (
    Definition,
    Differences,
    Expectations,
    Priority,
    Schedule,
    differences,
    fingerprint,
)
from rota.core.entities.event import Hook
from rota.core.errors import Conflict, Problem
from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.submission import ActionSpec
from rota.core.values import Id, Line, Model, Text
from rota.timing import Manual

MAX_DOCUMENTS = 5000
_MOST_NAMED = 20

Verb = Literal["create", "update", "enable", "disable"]


class AgentDocument(AgentDefinition):
    kind: Literal["agent"]


class PoolDocument(Pool):
    kind: Literal["pool"]

    @property
    def pool(self) -> Pool:
        return Pool(**{name: getattr(self, name) for name in Pool.model_fields})


def _hyphenated(name: object) -> object:
    return "-".join(name.split()) if isinstance(name, str) else name


class ActionDocument(Model):
    kind: Literal["action"]
    id: Id
    type: Annotated[Id, BeforeValidator(_hyphenated)] = Field(description="The handler.")
    agent: Id | None = None
    config: JsonObject = Field(default_factory=dict, description="The handler's own keys.")
    schedule: Schedule
    title: Line = ""
    description: Text = ""
    priority: Priority | None = None
    pool: Id | None = Field(None, description="Each of its runs needs a permit in this pool.")
    notify: Channels = Field(default_factory=list)
    expect: Expectations | None = Field(
        None, description="What tells a good run from an empty one."
    )
    hook: Hook | None = Field(None, description="Events that are posted to it start runs.")
    grant: Id | None = Field(None, description="A grant to run under, in place of its own.")

    def definition(self, *, terse: bool) -> Definition:
        return Definition.of(
            self,
            handler=self.type,
            config=self.config,
            schedule=self.schedule,
            terse=terse,
            agent_id=self.agent,
        )


DOCUMENTS: dict[str, type[Model]] = {
    "agent": AgentDocument,
    "action": ActionDocument,
    "pool": PoolDocument,
}


class Filed(Model):
    file: Line = Field(min_length=1, description="Relative to the folder.")
    document: dict[str, Any] = Field(description="An agent, an action or a pool, as in YAML.")


class Manifest(Model):
    project: Id | None = None
    quota: Quota = Field(default_factory=Quota)
    documents: list[Filed] = Field(max_length=MAX_DOCUMENTS)
    whole_project: bool = Field(
        False, description="Whether the project's actions that are not here are to be disabled."
    )
    source: Id | None = Field(None, description="Stands for the folder that the files are in.")
    only_file: Line | None = Field(None, description="The file, if only one was read.")
    prune: bool | None = Field(
        None, description="True also disables the actions that are in doubt; false disables none."
    )

    def is_from(self, folder: str | None) -> bool:
        return folder is not None and self.source == source_of(folder)


def source_of(folder: str) -> str:
    return digest(folder, length=16)


@dataclass(frozen=True)
class WantedAgent:
    index: int
    file: str
    definition: AgentDefinition


@dataclass(frozen=True)
class WantedPool:
    file: str
    pool: Pool


@dataclass(frozen=True)
class WantedAction:
    index: int
    file: str
    id: str
    definition: Definition
    grant: str | None

    def spec(self, origin: Origin, old: ActionSpec | None) -> ActionSpec:
        # Dropping `grant:` from a file must not swap a revoked grant for a live one.
        named_grant = self.grant or (old.named_grant if old else None)
        return ActionSpec(definition=self.definition, origin=origin, named_grant=named_grant)


@dataclass
class Wanted:
    """A manifest's sound documents, and the problems, at `documents.N...`, of the others."""

    agents: dict[str, WantedAgent] = field(default_factory=dict)
    actions: dict[str, WantedAction] = field(default_factory=dict)
    pools: dict[str, WantedPool] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    def refuse(self, index: int, problems: Iterable[Problem]) -> None:
        self.problems += [problem.under("documents", index) for problem in problems]


@dataclass(frozen=True)
class Current:
    """What the user has now."""

    entries: Mapping[str, Entry]
    agents: Mapping[str, Agent]
    project_quota: Quota
    pools: Mapping[str, Pool]
    has_file: Callable[[PurePath], bool]


@dataclass(frozen=True)
class ApplyStep:
    kind: Literal["agent", "action", "quota", "pool"]
    id: str
    verb: Verb
    origin: Origin
    # None for an action whose document is gone.
    wanted: WantedAction | WantedAgent | WantedPool | Quota | None
    fields: Differences = field(default_factory=dict)
    # The name that the action's project had, if it is being renamed.
    old_project: str | None = None


def steps(
    manifest: Manifest, wanted: Wanted, current: Current, folder: str | None
) -> list[ApplyStep]:
    """In an order that never takes a project past its quota, nor an action ahead of its needs."""
    compared = _Comparison(manifest, wanted, current, folder)
    actions = [*compared.removals(), *compared.actions()]
    return [
        *compared.quota(),
        *compared.pools(),
        *compared.agents(),
        *sorted(actions, key=lambda step: step.verb != "disable"),
    ]


def spec_after(step: ApplyStep, old: ActionSpec) -> ActionSpec:
    if isinstance(step.wanted, WantedAction):
        return step.wanted.spec(step.origin, old)
    # Another project may have taken the action over since the step was planned.
    is_own = old.origin.project == step.origin.project
    return replace(old, definition=old.definition.disabled()) if is_own else old


def ownership_problem(step: ApplyStep, owner: Origin, enabled: bool) -> Problem | None:
    """An action can move to another project only once its own has let go of it."""
    if enabled and owner.project not in (None, step.origin.project, step.old_project):
        where = f" ({owner.file})" if owner.file else ""
        message = (
            f"belongs to project {owner.project}{where}; remove it there, or use another id. "
            "If you have renamed that project, apply its folder with --prune"
        )
        return Problem(("id",), message, "owned_by_another_project")
    return None


def applied_agent(wanted: AgentDefinition, origin: Origin, old: Agent | None) -> Agent:
    """The agent as its file has it, except that an operator's pause stands."""
    agent = Agent.of(wanted, old.created_at if old else None, origin)
    held = old is not None and old.status == "paused" and old.applied_status != "paused"
    status = "paused" if held else wanted.status
    return agent.model_copy(update={"status": status, "applied_status": wanted.status})


def warnings(manifest: Manifest, step: ApplyStep, current: Current, now: datetime) -> Iterator[str]:
    """What the author of a step may not have meant."""
    if not isinstance(step.wanted, WantedAction | WantedAgent):
        return
    subject = f"{step.origin.file}: {step.kind} {step.id}"
    old = current.agents.get(step.id) if step.kind == "agent" else current.entries.get(step.id)
    if old and old.origin.file is None:
        yield f"{subject} was made through the API; this file now defines it"
    elif old and old.origin.project not in (None, manifest.project):
        owner = old.origin.project
        moves = f"moves from project {owner} to {manifest.project}"
        yield f"{subject} {moves if manifest.project else f'belongs to project {owner}'}"
    if isinstance(step.wanted, WantedAction):
        schedule, second = step.wanted.definition.schedule, now.replace(microsecond=0)
        timetable = schedule.timetable(schedule.anchor_for(second, None))
        is_over = timetable.first_from(second) is None and not isinstance(schedule.rule, Manual)
        if schedule.enabled and is_over:
            yield f"{subject} has no slot left, so it will not run"


@dataclass(frozen=True)
class _Comparison:
    """The steps of each kind. `folder` is the caller's own, if that is on the store's machine."""

    manifest: Manifest
    wanted: Wanted
    current: Current
    folder: str | None

    def quota(self) -> Iterator[ApplyStep]:
        manifest = self.manifest
        # Part of a project that says nothing of its quota does not lift it.
        speaks = manifest.whole_project or manifest.quota != Quota()
        fields = differences(self.current.project_quota, manifest.quota)
        if manifest.project and speaks and fields:
            origin = Origin(project=manifest.project, file="rota.yaml")
            yield ApplyStep("quota", manifest.project, "update", origin, manifest.quota, fields)

    def pools(self) -> Iterator[ApplyStep]:
        """A pool is the stack's, so it stays when its document is gone."""
        for name, new in self.wanted.pools.items():
            old, origin = self.current.pools.get(name), Origin(file=new.file)
            if old is None:
                yield ApplyStep("pool", name, "create", origin, new)
            elif fields := differences(old, new.pool):
                yield ApplyStep("pool", name, "update", origin, new, fields)

    def agents(self) -> Iterator[ApplyStep]:
        for name, agent in self.wanted.agents.items():
            old = self.current.agents.get(name)
            origin = self._origin(agent.file, old)
            new = applied_agent(agent.definition, origin, old)
            if old is None:
                yield ApplyStep("agent", name, "create", origin, agent)
            elif differences(old, new):
                fields = differences(old.definition, new.definition)
                fields |= differences(old.origin, origin)
                yield ApplyStep("agent", name, "update", origin, agent, fields)

    def actions(self) -> Iterator[ApplyStep]:
        for name, action in self.wanted.actions.items():
            old = self.current.entries.get(name)
            origin = self._origin(action.file, old).model_copy(update={"source": self._source(old)})
            old_project = old.origin.project if old and self._takes_over(old.origin) else None
            if verb := _verb(action, old, origin):
                yield ApplyStep("action", name, verb, origin, action, old_project=old_project)

    def removals(self) -> Iterator[ApplyStep]:
        # A document that is not sound would look as if it had been removed.
        if not self.wanted.problems and self.manifest.prune is not False:
            for old in _Removals(self).to_disable():
                yield ApplyStep("action", old.id, "disable", old.origin, None)

    def _origin(self, file: str, old: Agent | Entry | None) -> Origin:
        """A manifest without a project leaves a thing in the project that it had."""
        project = self.manifest.project or (old.origin.project if old else None)
        return Origin(project=project, file=file, folder=self.folder)

    def _source(self, old: Entry | None) -> str | None:
        """Where its project or its folder already identifies an action, this is worth no write."""
        manifest = self.manifest
        if old and old.origin.file and old.origin.folder == self.folder:
            is_known = old.origin.source is None and manifest.is_from(self.folder)
            if is_known or (manifest.project and old.origin.project == manifest.project):
                return old.origin.source
        return manifest.source

    def _takes_over(self, origin: Origin) -> bool:
        """Whether the user has said that an action's project is this folder's, by its old name."""
        source = self.manifest.source
        return bool(self.manifest.prune and source) and _source_of(origin) == source


def _verb(wanted: WantedAction, entry: Entry | None, origin: Origin) -> Verb | None:
    if entry is None:
        return "create"
    in_step = (entry.fingerprint, entry.origin) == (fingerprint(wanted.definition), origin)
    if in_step and wanted.grant in (None, entry.named_grant):
        return None
    if entry.enabled == wanted.definition.schedule.enabled:
        return "update"
    return "disable" if entry.enabled else "enable"


class _Removals:
    """Which of the stored actions that a manifest lacks were removed from its files."""

    def __init__(self, compared: _Comparison) -> None:
        wanted, stored = compared.wanted.actions, compared.current.entries
        self._manifest, self._exists = compared.manifest, compared.current.has_file
        self._root = compared.folder if self._manifest.is_from(compared.folder) else None
        staying = [(stored[name].origin, new) for name, new in wanted.items() if name in stored]
        self._projects_left = {old.project for old, _ in staying}
        self._files_left = {old for old, _ in staying}
        self._sources_left = {
            (old.project, _source_of(old)) for old, new in staying if old.file == new.file
        }
        self._files = {new.file for new in wanted.values()}
        created = [new for name, new in wanted.items() if name not in stored]
        self._new_in = {new.file for new in created}
        self._new_as = {fingerprint(new.definition) for new in created}
        absent = (old for name, old in stored.items() if name not in wanted)
        self._absent = [old for old in absent if old.enabled and old.origin.file]

    def to_disable(self) -> list[Entry]:
        """Or `Conflict`, if that is in doubt and the manifest does not settle it."""
        removed = [old for old in self._absent if self._is_removed(old) or self._may_be(old)]
        doubts = [old for old in removed if not self._is_removed(old)]
        if doubts and not self._manifest.prune:
            names = ", ".join(f"{old.id} ({old.origin.file})" for old in doubts[:_MOST_NAMED])
            names += f" and {len(doubts) - _MOST_NAMED:,} more" if doubts[_MOST_NAMED:] else ""
            raise Conflict(
                f"these actions are not in the files, and may have been renamed or removed: "
                f"{names}. Nothing was applied. Run `rota apply` with --prune to disable them, "
                "or with --no-prune to leave them running",
                code="removal_in_doubt",
            )
        return removed

    def _is_removed(self, old: Entry) -> bool:
        manifest, origin = self._manifest, old.origin
        if not manifest.whole_project:
            return False
        if origin.project is None:
            is_own = bool(self._root) and origin.source == manifest.source
            # A folder with nothing at all in it may be a volume that is not mounted.
            return is_own and bool(manifest.project or manifest.documents)
        if origin.project != manifest.project:
            return False
        if manifest.source in (None, _source_of(origin)) or origin.project in self._projects_left:
            return True
        # Another folder, with none of the project's actions, may have only its name in common.
        return _source_of(origin) is None and bool(manifest.documents)

    def _may_be(self, old: Entry) -> bool:
        manifest, origin = self._manifest, old.origin
        if manifest.source is None:
            return False
        in_project = manifest.project is not None and origin.project == manifest.project
        is_read = manifest.whole_project or origin.file == manifest.only_file
        if is_read and (in_project or _source_of(origin) == manifest.source):
            return True
        # Others that were applied with it are here: the folder has moved, or was copied.
        if is_read and (origin.project, _source_of(origin)) in self._sources_left:
            return True
        if _source_of(origin) is None:
            return origin.project is None and origin.file in self._new_in
        return self._has_left_its_file(old)

    def _has_left_its_file(self, old: Entry) -> bool:
        """Its file is read from another root, or is gone and something here takes after it."""
        origin = old.origin
        if not (self._root and origin.folder and _source_of(origin) == source_of(origin.folder)):
            return False
        file = PurePath(origin.folder, origin.file or "")
        is_under = file.is_relative_to(self._root)
        if is_under and file.relative_to(self._root).as_posix() in self._files:
            return True
        has_heir = origin.file in self._new_in or old.fingerprint in self._new_as
        is_related = has_heir or origin in self._files_left
        is_read = is_under and self._manifest.whole_project
        return (is_related or is_read) and not self._exists(file)


def _source_of(origin: Origin) -> str | None:
    return origin.source or (source_of(origin.folder) if origin.folder else None)


# Given an action and its agent, if that is known: what its runs would lack.
UnmetNeeds = Callable[[Definition, AgentDefinition | None], list[str]]


def search_warnings(
    action: Definition, agent: AgentDefinition | None, to_set: str | None
) -> list[str]:
    """Sentences whose subject is the action. `to_set` is what the stack's search lacks."""
    discovers = action.handler == "discovery" and not action.config.get("sources")
    # `tools` is stored as typed: one name or a list, in any case.
    has_tool = action.handler == "agent" and "search" in str(action.config.get("tools")).lower()
    if agent is None or not (discovers or has_tool):
        return []
    if any(discovers or isinstance(each, Search) for each in agent.sources):
        return []
    warnings = []
    if to_set:
        warnings.append(f"has nowhere to search: give its agent `sources`, or set {to_set}")
    if discovers and not agent.goal:
        warnings.append("has no sources, and its agent has no `goal` to search for")
    return warnings


def manifest_warnings(
    wanted: Wanted, stored: Mapping[str, AgentDefinition], unmet: UnmetNeeds
) -> Iterator[tuple[WantedAction, str]]:
    agents = {**stored, **{name: each.definition for name, each in wanted.agents.items()}}
    for action in wanted.actions.values():
        for warning in unmet(action.definition, agents.get(action.definition.agent_id or "")):
            yield action, f"action {action.id} {warning}"
