"""`apply`: bringing stored agents and actions into step with a manifest.

Each request checks the whole manifest, then makes as many changes as fit in a request. Sending
it again goes on from there, so an apply that is cut short needs no state to be resumed.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from rota.core.edits import diff
from rota.core.edits.diff import Current, Step, WantedAction, WantedAgent, WantedPool
from rota.core.edits.manifest import Manifest
from rota.core.edits.searching import manifest_warnings
from rota.core.edits.spec import ActionSpec, InitialState
from rota.core.entities.action import Action
from rota.core.entities.caller import Caller
from rota.core.entities.quota import Quota
from rota.core.errors import AccessDenied, Invalid, NotFound, Problem, Unreadable
from rota.core.limits import REQUEST_BUDGET
from rota.operations.actions import Actions
from rota.operations.agents import Agents
from rota.operations.apply.checks import ApplyChecks
from rota.operations.checks import check_manifest
from rota.operations.grants import Grants
from rota.operations.pools import Pools
from rota.storage import keys
from rota.storage.actions import ActionReader
from rota.storage.ledger import Ledger
from rota.storage.users import Census, Users

MAX_STEPS = 250
# Checking a larger manifest again costs more than that many steps, so only time ends its request.
SMALL_MANIFEST = 1000


@dataclass(frozen=True)
class Applied:
    # Those made, or in a dry run all that would be.
    steps: Sequence[Step]
    remaining: int
    unchanged: int
    warnings: list[str]


class Applier:
    def __init__(
        self,
        ledger: Ledger,
        users: Users,
        agents: Agents,
        grants: Grants,
        pools: Pools,
        actions: Actions,
    ) -> None:
        self._clock = ledger.records.clock
        self._reader = ActionReader(ledger.records)
        self._users = users
        self._agents = agents
        self._grants = grants
        self._pools = pools
        self._actions = actions

    def apply(self, caller: Caller, manifest: Manifest, *, dry_run: bool = False) -> Applied:
        began, user = self._clock.now(), caller.user
        wanted = check_manifest(manifest, self._actions.longest_timeout)
        if wanted.pools and not caller.is_operator:
            name, each = next(iter(wanted.pools.items()))
            raise AccessDenied(f"{each.file}: only an operator of the stack may define pool {name}")
        uses_pools = wanted.pools or any(each.definition.pool for each in wanted.actions.values())
        current = Current(
            entries={entry.id: entry for entry in self._reader.entries(user)},
            agents={agent.id: agent for agent in self._agents.all(user)},
            project_quota=self._users.quotas(user, manifest.project).project,
            pools={pool.id: pool for pool in self._pools.all(caller)} if uses_pools else {},
            has_file=os.path.lexists,
        )
        planned = diff.steps(manifest, wanted, current, caller.folder)
        stored = self._edited_by(planned, user, current)
        checks = ApplyChecks(self._users, self._grants, user, manifest, current)
        if problems := [*wanted.problems, *checks.problems(planned, stored)]:
            raise Invalid(*_in_order(problems))
        for kind, prefix in (("agent", keys.AGENT), ("quota", keys.PROJECT)):
            self._users.claim_room(caller, prefix, *(s.id for s in planned if s.kind == kind))
        warnings = [each for s in planned for each in diff.warnings(manifest, s, current, began)]
        unmet = manifest_warnings(wanted, current.agents, self._actions.search_lacks)
        warnings += (f"{action.file}: {warning}" for action, warning in unmet)
        steps = []
        for step in planned:
            old = stored.get(step.id) if step.kind == "action" else None
            if isinstance(old, Unreadable):
                warnings.append(f"action {step.id} cannot be disabled: {old.message}")
            elif old is None:
                steps.append(step)
            # An entry's fingerprint may be of a spelling that a migration has since replaced.
            elif (described := _described(step, old)).fields:
                steps.append(described)
        batch = steps[:MAX_STEPS] if len(manifest.documents) <= SMALL_MANIFEST else steps
        made = steps if dry_run else self._make_some(caller, batch, began + REQUEST_BUDGET)
        changed = sum(
            isinstance(step.wanted, WantedAction | WantedAgent | WantedPool) for step in steps
        )
        unchanged = len(wanted.agents) + len(wanted.actions) + len(wanted.pools) - changed
        return Applied(made, len(steps) - len(made), unchanged, warnings)

    def _edited_by(
        self, steps: Sequence[Step], user: str, current: Current
    ) -> Mapping[str, Action | Unreadable]:
        names = (step.id for step in steps if step.kind == "action" and step.verb != "create")
        found = self._reader.actions(user, (current.entries[name] for name in names))
        return {each.id if isinstance(each, Action) else each.field or "": each for each in found}

    def _make_some(self, caller: Caller, steps: list[Step], stop_at: datetime) -> list[Step]:
        census = Census()
        for made, step in enumerate(steps):
            if made and self._clock.now() > stop_at:
                return steps[:made]
            self._make(caller, step, census)
        return steps

    def _make(self, caller: Caller, step: Step, census: Census) -> None:
        match step.wanted:
            case Quota() as quota:
                self._pools.set_project_quota(caller, step.id, quota)
            case WantedPool(pool=pool):
                self._pools.put(pool)
            case WantedAgent(definition=definition):
                self._agents.apply(caller, definition, step.origin)
            case WantedAction() as wanted:
                self._save(caller, step, wanted, census)
            case None:
                with suppress(NotFound):
                    self._actions.edit(
                        caller, step.id, lambda old: diff.spec_after(step, ActionSpec.of(old))
                    )

    def _save(self, caller: Caller, step: Step, wanted: WantedAction, census: Census) -> None:
        """Create or edit, whichever is needed now: a rival may have come since the plan."""

        def spec_for(old: Action) -> ActionSpec:
            if problem := diff.ownership_problem(step, old.origin, old.schedule.enabled):
                raise Invalid(problem.under("documents", wanted.index))
            return diff.spec_after(step, ActionSpec.of(old))

        if step.verb != "create":
            with suppress(NotFound):
                self._actions.edit(caller, step.id, spec_for, census)
                return
        spec = wanted.spec(step.origin, None)
        _, is_new = self._actions.create(caller, step.id, spec, InitialState(), census=census)
        if not is_new:
            self._actions.edit(caller, step.id, spec_for, census)


def _described(step: Step, action: Action) -> Step:
    old = ActionSpec.of(action)
    return replace(step, fields=diff.spec_after(step, old).changes_from(old))


def _in_order(problems: Sequence[Problem]) -> list[Problem]:
    """By document, with one problem a field."""
    first = {problem.path: problem for problem in reversed(problems)}
    kept = (each for each in problems if first[each.path] is each)
    return sorted(kept, key=lambda each: each.path[:2])
