"""What applying a manifest would change."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import PurePath
from typing import Literal

from rota.core.edits.manifest import Manifest
from rota.core.edits.removals import Removals, takes_over
from rota.core.edits.spec import ActionSpec
from rota.core.entities.agent import Agent, AgentDefinition, Origin
from rota.core.entities.definition import Definition, Differences, differences, fingerprint
from rota.core.entities.entry import Entry
from rota.core.entities.pool import Pool
from rota.core.entities.quota import Quota
from rota.core.errors import Problem
from rota.timing import Manual

Verb = Literal["create", "update", "enable", "disable"]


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

    @property
    def entry(self) -> Entry:
        return Entry(
            id=self.id,
            handler=self.definition.handler,
            origin=Origin(file=self.file),
            enabled=self.definition.schedule.enabled,
            fingerprint=fingerprint(self.definition),
        )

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
class Step:
    kind: Literal["agent", "action", "quota", "pool"]
    id: str
    verb: Verb
    origin: Origin
    # None for an action whose document is gone.
    wanted: WantedAction | WantedAgent | WantedPool | Quota | None
    fields: Differences = field(default_factory=dict)
    # The name that the action's project had, if it is being renamed.
    old_project: str | None = None


def steps(manifest: Manifest, wanted: Wanted, current: Current, folder: str | None) -> list[Step]:
    """In an order that never takes a project past its quota, nor an action ahead of its needs."""
    actions = [
        *_removals(manifest, wanted, current, folder),
        *_action_steps(manifest, wanted, current, folder),
    ]
    return [
        *_quota_step(manifest, current),
        *_pool_steps(wanted, current),
        *_agent_steps(manifest, wanted, current, folder),
        *sorted(actions, key=lambda step: step.verb != "disable"),
    ]


def spec_after(step: Step, old: ActionSpec) -> ActionSpec:
    if isinstance(step.wanted, WantedAction):
        return step.wanted.spec(step.origin, old)
    # Another project may have taken the action over since the step was planned.
    is_own = old.origin.project == step.origin.project
    return replace(old, definition=old.definition.disabled()) if is_own else old


def ownership_problem(step: Step, owner: Origin, enabled: bool) -> Problem | None:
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


def warnings(manifest: Manifest, step: Step, current: Current, now: datetime) -> Iterator[str]:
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


def _quota_step(manifest: Manifest, current: Current) -> Iterator[Step]:
    # Part of a project that says nothing of its quota does not lift it.
    speaks = manifest.whole_project or manifest.quota != Quota()
    fields = differences(current.project_quota, manifest.quota)
    if manifest.project and speaks and fields:
        origin = Origin(project=manifest.project, file="rota.yaml")
        yield Step("quota", manifest.project, "update", origin, manifest.quota, fields)


def _pool_steps(wanted: Wanted, current: Current) -> Iterator[Step]:
    """A pool is the stack's, so it stays when its document is gone."""
    for name, new in wanted.pools.items():
        old, origin = current.pools.get(name), Origin(file=new.file)
        if old is None:
            yield Step("pool", name, "create", origin, new)
        elif fields := differences(old, new.pool):
            yield Step("pool", name, "update", origin, new, fields)


def _removals(
    manifest: Manifest, wanted: Wanted, current: Current, folder: str | None
) -> Iterator[Step]:
    # A document that is not sound would look as if it had been removed.
    if not wanted.problems:
        entries = [action.entry for action in wanted.actions.values()]
        removals = Removals(manifest, entries, current.entries, folder, current.has_file)
        for entry in removals.to_disable():
            yield Step("action", entry.id, "disable", entry.origin, None)


def _agent_steps(
    manifest: Manifest, wanted: Wanted, current: Current, folder: str | None
) -> Iterator[Step]:
    for name, agent in wanted.agents.items():
        old = current.agents.get(name)
        origin = _origin(manifest, agent.file, folder, old)
        new = applied_agent(agent.definition, origin, old)
        if old is None:
            yield Step("agent", name, "create", origin, agent)
        elif differences(old, new):
            fields = differences(old.definition, new.definition) | differences(old.origin, origin)
            yield Step("agent", name, "update", origin, agent, fields)


def _action_steps(
    manifest: Manifest, wanted: Wanted, current: Current, folder: str | None
) -> Iterator[Step]:
    for name, action in wanted.actions.items():
        entry = current.entries.get(name)
        origin = _origin(manifest, action.file, folder, entry)
        origin = origin.model_copy(update={"source": _source(manifest, origin, entry)})
        old_project = entry.origin.project if entry and takes_over(manifest, entry.origin) else None
        if verb := _verb(action, entry, origin):
            yield Step("action", name, verb, origin, action, old_project=old_project)


def _origin(manifest: Manifest, file: str, folder: str | None, old: Agent | Entry | None) -> Origin:
    """A manifest without a project leaves a thing in the project that it had."""
    project = manifest.project or (old.origin.project if old else None)
    return Origin(project=project, file=file, folder=folder)


def _source(manifest: Manifest, new: Origin, old: Entry | None) -> str | None:
    """Where its project or its folder already places an action, this is not worth a write."""
    if old and old.origin.file and old.origin.folder == new.folder:
        is_placed = old.origin.source is None and manifest.is_from(new.folder)
        if is_placed or (manifest.project and old.origin.project == manifest.project):
            return old.origin.source
    return manifest.source


def _verb(wanted: WantedAction, entry: Entry | None, origin: Origin) -> Verb | None:
    if entry is None:
        return "create"
    in_step = (entry.fingerprint, entry.origin) == (fingerprint(wanted.definition), origin)
    if in_step and wanted.grant in (None, entry.named_grant):
        return None
    if entry.enabled == wanted.definition.schedule.enabled:
        return "update"
    return "disable" if entry.enabled else "enable"
