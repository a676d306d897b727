"""`apply`: bringing stored agents and actions into step with a manifest.

Each request checks the whole manifest, then makes as many changes as fit in a request. Sending
it again goes on from there, so an apply that is cut short needs no state to be resumed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Literal

from rota.core import diff
from rota.core.action import Action
from rota.core.agent import Agent, Origin
from rota.core.definition import differences
from rota.core.diff import Verb, WantedAction, WantedAgent
from rota.core.entry import Entry
from rota.core.errors import GrantRefused, Invalid, Problem
from rota.core.manifest import Manifest
from rota.core.values import Model
from rota.ports.store import Write
from rota.services.actions import Actions, Beginning, Terms
from rota.services.agents import Agents, agent_key
from rota.services.caller import Caller
from rota.services.checks import Wanted, check_manifest, interval_problems, unknown_agent
from rota.services.directory import Directory
from rota.services.grants import Grants
from rota.services.ledger import Ledger
from rota.services.users import Users

MAX_STEPS = 250
# Half of what API Gateway allows a request.
STEP_TIME = timedelta(seconds=15)


@dataclass(frozen=True)
class Step:
    kind: Literal["agent", "action", "quota"]
    id: str
    verb: Verb
    file: str | None
    make: Callable[[], object] = field(repr=False)
    # The stored and the wanted definition of an update. Actions' are read only for steps shown.
    old: Model | None = None
    new: Model | None = None


@dataclass(frozen=True)
class Applied:
    """The steps made, or in a dry run all that would be, each with what it changes."""

    steps: list[tuple[Step, dict[str, tuple[object, object]]]]
    remaining: int
    unchanged: int
    warnings: list[str]


class Sync:
    def __init__(
        self, ledger: Ledger, users: Users, agents: Agents, grants: Grants, actions: Actions
    ) -> None:
        self._records = ledger.records
        self._directory = Directory(ledger.records)
        self._users = users
        self._agents = agents
        self._grants = grants
        self._actions = actions

    def apply(self, caller: Caller, manifest: Manifest, *, dry_run: bool = False) -> Applied:
        began = self._records.clock.now()
        wanted = check_manifest(manifest, self._actions.longest_timeout)
        entries = {entry.id: entry for entry in self._directory.entries(caller.user)}
        agents = {agent.id: agent for agent in self._agents.all(caller.user)}
        self._check(caller, manifest, wanted, entries, agents)
        changed = [
            *self._agent_steps(caller, manifest, wanted, agents),
            *self._action_steps(caller, manifest, wanted, entries),
        ]
        # Removals go first, to make room under a quota.
        others = [
            *self._quota_step(caller, manifest),
            *self._removals(caller, manifest, wanted, entries),
        ]
        steps = others + changed
        described = self._described(caller, steps if dry_run else steps[:MAX_STEPS], entries)
        for made, (step, _) in enumerate(() if dry_run else described):
            if made and self._records.clock.now() - began > STEP_TIME:
                described = described[:made]
                break
            step.make()
        return Applied(
            steps=described,
            remaining=len(steps) - len(described),
            unchanged=len(wanted.agents) + len(wanted.actions) - len(changed),
            warnings=list(self._warnings(manifest, wanted, entries, changed)),
        )

    def _check(
        self,
        caller: Caller,
        manifest: Manifest,
        wanted: Wanted,
        entries: dict[str, Entry],
        agents: dict[str, Agent],
    ) -> None:
        """Raise all that any step would be refused for, before the first is made."""
        quota = self._users.quotas(caller.user).user
        documents = (filed.document for filed in manifest.documents)
        known = {
            *agents,
            *(str(each.get("id")) for each in documents if each.get("kind") == "agent"),
        }
        for action in wanted.actions.values():
            entry, agent_id = entries.get(action.id), action.definition.agent_id
            problems = interval_problems(action.definition, quota.min_interval)
            problems += filter(None, [diff.ownership_problem(manifest.project, entry)])
            if agent_id and agent_id not in known:
                problems.append(unknown_agent(agent_id, known))
            if action.grant and action.grant != (entry and entry.named_grant):
                problems += self._grant_problems(caller, action, action.grant)
            wanted.refuse(action.index, problems)
        added = len(wanted.actions.keys() - entries.keys())
        if added and quota.max_actions is not None and len(entries) + added > quota.max_actions:
            message = f"would make {len(entries) + added} actions; the quota is {quota.max_actions}"
            wanted.problems.append(Problem(("project",), message, "quota_exceeded"))
        if wanted.problems:
            raise Invalid(*wanted.problems)

    def _grant_problems(self, caller: Caller, action: WantedAction, grant: str) -> list[Problem]:
        try:
            self._grants.require(caller.user, grant, action.definition.handler, action.id)
        except GrantRefused as refusal:
            return [Problem(("grant",), refusal.message, refusal.code)]
        return []

    def _quota_step(self, caller: Caller, manifest: Manifest) -> Iterator[Step]:
        if project := manifest.project:
            old, new = self._users.quotas(caller.user, project).project, manifest.quota
            if differences(old, new):
                make = partial(self._users.set_project_quota, caller.user, project, new)
                yield Step("quota", project, "update", "rota.yaml", make, old, new)

    def _removals(
        self, caller: Caller, manifest: Manifest, wanted: Wanted, entries: dict[str, Entry]
    ) -> Iterator[Step]:
        def disabled(action: Action) -> Terms:
            definition = action.definition.disabled()
            return Terms(
                definition=definition, origin=action.origin, named_grant=action.named_grant
            )

        if manifest.project and manifest.whole_project:
            for entry in diff.removed(manifest.project, wanted.actions, entries):
                make = partial(self._actions.edit, caller, entry.id, disabled)
                yield Step("action", entry.id, "disable", entry.origin.file, make)

    def _agent_steps(
        self, caller: Caller, manifest: Manifest, wanted: Wanted, agents: dict[str, Agent]
    ) -> Iterator[Step]:
        for name, agent in wanted.agents.items():
            old = agents.get(name)
            origin = diff.origin_of(
                agent.file, manifest.project, caller.folder, old.origin if old else None
            )
            new = diff.applied_agent(agent.definition, origin, old)
            make = partial(self._save_agent, caller, agent, origin)
            if old is None:
                yield Step("agent", name, "create", agent.file, make)
            elif differences(old, new):
                yield Step(
                    "agent", name, "update", agent.file, make, old.definition, new.definition
                )

    def _save_agent(self, caller: Caller, wanted: WantedAgent, origin: Origin) -> None:
        records, key = self._records, agent_key(caller.user, wanted.definition.id)

        def decide() -> tuple[None, list[Write]]:
            stored = records.read(key, Agent)
            agent = diff.applied_agent(wanted.definition, origin, stored.value)
            dated = agent.model_copy(update={"created_at": agent.created_at or records.clock.now()})
            return None, [records.put(key, dated, stored.expect)]

        self._users.register(caller.user)
        records.update(decide)

    def _action_steps(
        self, caller: Caller, manifest: Manifest, wanted: Wanted, entries: dict[str, Entry]
    ) -> Iterator[Step]:
        for name, action in wanted.actions.items():
            entry = entries.get(name)
            old_origin = entry.origin if entry else None
            origin = diff.origin_of(action.file, manifest.project, caller.folder, old_origin)
            if verb := diff.action_verb(action, entry, origin):
                make = partial(self._save_action, caller, action, origin, is_new=entry is None)
                yield Step("action", name, verb, action.file, make, new=action.definition)

    def _save_action(
        self, caller: Caller, wanted: WantedAction, origin: Origin, *, is_new: bool
    ) -> None:
        def terms(old: Action | None) -> Terms:
            # Dropping `grant:` from a file must not swap a revoked grant for a live one.
            named_grant = wanted.grant or (old.named_grant if old else None)
            return Terms(definition=wanted.definition, origin=origin, named_grant=named_grant)

        if is_new:
            self._actions.create(caller, wanted.id, terms(None), Beginning())
        else:
            self._actions.edit(caller, wanted.id, terms)

    def _described(
        self, caller: Caller, steps: list[Step], entries: dict[str, Entry]
    ) -> list[tuple[Step, dict[str, tuple[object, object]]]]:
        edited = (
            entries[each.id] for each in steps if each.kind == "action" and each.id in entries
        )
        actions = self._directory.readable_actions(caller.user, edited)
        stored = {action.id: action.definition for action in actions}

        def changes(step: Step) -> dict[str, tuple[object, object]]:
            old = stored.get(step.id) if step.kind == "action" else step.old
            return differences(old, step.new) if old and step.new else {}

        return [(step, changes(step)) for step in steps]

    def _warnings(
        self, manifest: Manifest, wanted: Wanted, entries: dict[str, Entry], changed: list[Step]
    ) -> Iterator[str]:
        now = self._records.clock.now().replace(microsecond=0)
        for step in changed:
            if step.kind != "action":
                continue
            entry, schedule = entries.get(step.id), wanted.actions[step.id].definition.schedule
            if schedule.timetable(schedule.anchor_for(now, None)).first_from(now) is None:
                yield f"{step.file}: {step.id} has no slot left, so it will not run"
            if entry and entry.origin.file is None:
                yield f"{step.file}: {step.id} was made through the API; this file now defines it"
            elif entry and entry.origin.project and not manifest.project:
                yield f"{step.file}: {step.id} belongs to project {entry.origin.project}"
