"""`apply`: bringing stored agents and actions into step with a manifest.

Each request checks the whole manifest, then makes as many changes as fit in a request. Sending
it again goes on from there, so an apply that is cut short needs no state to be resumed.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

from rota.contract.actions import AppliedChange, Apply, ApplyReply
from rota.core import manifests
from rota.core.entities.action import Action
from rota.core.entities.budget import Pool, Quota
from rota.core.errors import (
    MAX_PROBLEMS,
    AccessDenied,
    GrantRefused,
    Invalid,
    NotFound,
    Problem,
    Unreadable,
)
from rota.core.limits import REQUEST_BUDGET
from rota.core.manifests import (
    ApplyStep,
    Current,
    Manifest,
    WantedAction,
    WantedAgent,
    WantedPool,
    manifest_warnings,
    ownership_problem,
)
from rota.core.submission import ActionSpec, InitialState
from rota.operations.agents import apply_agent
from rota.operations.calls import Call
from rota.operations.checks import check_manifest, interval_problems, unknown_agent, unusable_pool
from rota.operations.pools import change_pool
from rota.storage import keys
from rota.storage.users import Census, Quotas

MAX_STEPS = 250
# Checking a larger manifest again costs more than that many steps, so only time ends its request.
SMALL_MANIFEST = 1000

# By id, the actions that a manifest's steps would edit.
_Stored = Mapping[str, Action | Unreadable]


class _ApplyChecks:
    def __init__(self, call: Call, manifest: Manifest, current: Current) -> None:
        self._call, self._manifest, self._current = call, manifest, current
        # From the documents as they came, so that one fault in a file hides no other.
        self._defined = defaultdict[str, set[str]](set)
        for filed in manifest.documents:
            self._defined[str(filed.document.get("kind"))].add(str(filed.document.get("id")))
        self._stored_quotas = cache(partial(call.users.quotas, call.user))

    def problems(self, steps: Sequence[ApplyStep], stored: _Stored) -> Iterator[Problem]:
        yield from self._unknown_agents()
        new_quotas = {step.id: step.wanted for step in steps if isinstance(step.wanted, Quota)}
        pools = dict(self._current.pools)
        for step in steps:
            if isinstance(step.wanted, WantedPool):
                pools[step.id] = step.wanted.pool
            elif isinstance(step.wanted, WantedAction):
                quotas = self._stored_quotas(step.origin.project)
                # A manifest has been checked against the quota that it brings.
                quotas = Quotas(quotas.user, Quota()) if new_quotas else quotas
                old = stored.get(step.id)
                for problem in self._of_action(step, step.wanted, old, quotas, pools):
                    yield problem.under("documents", step.wanted.index)
        yield from self._overcrowding([step for step in steps if step.kind == "action"], new_quotas)

    def _unknown_agents(self) -> Iterator[Problem]:
        documents = [filed.document for filed in self._manifest.documents]
        known = {*self._current.agents, *self._defined["agent"]}
        unknown = [
            (index, str(agent))
            for index, each in enumerate(documents)
            if isinstance(agent := each.get("agent"), str | int) and str(agent) not in known
        ]
        for index, name in unknown[:MAX_PROBLEMS]:
            yield unknown_agent(name, known).under("documents", index)

    def _of_action(
        self,
        step: ApplyStep,
        wanted: WantedAction,
        old: Action | Unreadable | None,
        quotas: Quotas,
        pools: Mapping[str, Pool],
    ) -> Iterator[Problem]:
        if isinstance(old, Unreadable):
            yield Problem(("id",), old.message, old.code)
            return
        definition, user, actions = wanted.definition, self._call.user, self._call.actions
        if old and (problem := ownership_problem(step, old.origin, old.schedule.enabled)):
            yield problem
        if old is None or old.schedule.rule != definition.schedule.rule:
            yield from interval_problems(definition, quotas.min_interval)
        if (name := definition.pool) and name != (old and old.definition.pool):
            is_usable = pools[name].serves(user) if name in pools else name in self._defined["pool"]
            if not is_usable:
                yield unusable_pool(user, name, pools.values())
        if wanted.grant and wanted.grant != (old and old.named_grant):
            try:
                actions.require_grant(user, wanted.grant, definition.handler, wanted.id)
            except GrantRefused as refusal:
                yield Problem(("grant",), refusal.message, refusal.code)

    def _overcrowding(
        self, steps: Sequence[ApplyStep], new_quotas: Mapping[str, Quota]
    ) -> Iterator[Problem]:
        entries = self._current.entries
        total = len({*entries, *(step.id for step in steps)})
        most = self._stored_quotas(None).user.max_actions
        if most is not None and total > max(most, len(entries)):
            message = f"this would make {total} actions; the user's quota is {most}"
            yield Problem((), message, "quota_exceeded")
        before = {name: entry.origin.project for name, entry in entries.items() if entry.enabled}
        after = before | {step.id: _counts_toward(step) for step in steps}
        joined = {project for name, project in after.items() if project != before.get(name)}
        counts = Counter(after.values())
        for project in sorted(filter(None, joined)):
            most = (new_quotas.get(project) or self._stored_quotas(project).project).max_actions
            if most is not None and counts[project] > most:
                message = f"is {most}, but project {project} would have {counts[project]} actions"
                yield Problem(("quota", "max_actions"), message, "quota_exceeded")


def _counts_toward(step: ApplyStep) -> str | None:
    wanted = step.wanted
    return (
        wanted.spec(step.origin, None).counts_toward if isinstance(wanted, WantedAction) else None
    )


def apply(call: Call, request: Apply) -> ApplyReply:
    began, manifest, caller, user = call.now(), request.body, call.caller, call.user
    wanted = check_manifest(manifest, call.actions.longest_timeout)
    if wanted.pools and not caller.is_operator:
        name, each = next(iter(wanted.pools.items()))
        raise AccessDenied(f"{each.file}: only an operator of the stack may define pool {name}")
    uses_pools = wanted.pools or any(each.definition.pool for each in wanted.actions.values())
    current = Current(
        entries={entry.id: entry for entry in call.reader.entries(user)},
        agents={agent.id: agent for agent in call.actions.agents(user)},
        project_quota=call.users.quotas(user, manifest.project).project,
        pools={pool.id: pool for pool in call.actions.pools(caller)} if uses_pools else {},
        has_file=os.path.lexists,
    )
    planned = manifests.steps(manifest, wanted, current, caller.folder)
    stored = _edited_by(call, planned, current)
    checks = _ApplyChecks(call, manifest, current)
    if problems := [*wanted.problems, *checks.problems(planned, stored)]:
        raise Invalid(*_in_order(problems))
    for kind, prefix in (("agent", keys.AGENT), ("quota", keys.PROJECT)):
        call.users.claim_item_quota(caller, prefix, *(s.id for s in planned if s.kind == kind))
    warnings = [each for s in planned for each in manifests.warnings(manifest, s, current, began)]
    unmet = manifest_warnings(wanted, current.agents, partial(call.actions.unmet_needs, user))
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
    made = steps if manifest.dry_run else _make_some(call, batch, began + REQUEST_BUDGET)
    changed = sum(
        isinstance(step.wanted, WantedAction | WantedAgent | WantedPool) for step in steps
    )
    unchanged = len(wanted.agents) + len(wanted.actions) + len(wanted.pools) - changed
    return ApplyReply(
        project=manifest.project,
        dry_run=manifest.dry_run,
        changes=list(map(AppliedChange.of, made)),
        unchanged=unchanged,
        remaining=len(steps) - len(made),
        warnings=warnings,
    )


def _edited_by(call: Call, steps: Sequence[ApplyStep], current: Current) -> _Stored:
    names = (step.id for step in steps if step.kind == "action" and step.verb != "create")
    found = call.reader.actions(call.user, (current.entries[name] for name in names))
    return {each.id if isinstance(each, Action) else each.field or "": each for each in found}


def _make_some(call: Call, steps: list[ApplyStep], stop_at: datetime) -> list[ApplyStep]:
    census = Census()
    for made, step in enumerate(steps):
        if made and call.now() > stop_at:
            return steps[:made]
        _make(call, step, census)
    return steps


def _make(call: Call, step: ApplyStep, census: Census) -> None:
    match step.wanted:
        case Quota() as quota:
            call.users.set_project_quota(call.caller, step.id, quota)
            call.admission.admit(user=call.user)
        case WantedPool(pool=pool):
            change_pool(call, pool.id, lambda _: pool)
        case WantedAgent(definition=definition):
            apply_agent(call, definition, step.origin)
        case WantedAction() as wanted:
            _save(call, step, wanted, census)
        case None:
            with suppress(NotFound):
                call.actions.edit(
                    call.caller, step.id, lambda old: manifests.spec_after(step, ActionSpec.of(old))
                )


def _save(call: Call, step: ApplyStep, wanted: WantedAction, census: Census) -> None:
    """Create or edit, whichever is needed now: a rival may have come since the plan."""

    def spec_for(old: Action) -> ActionSpec:
        if problem := manifests.ownership_problem(step, old.origin, old.schedule.enabled):
            raise Invalid(problem.under("documents", wanted.index))
        return manifests.spec_after(step, ActionSpec.of(old))

    if step.verb != "create":
        with suppress(NotFound):
            call.actions.edit(call.caller, step.id, spec_for, census)
            return
    spec = wanted.spec(step.origin, None)
    _, is_new = call.actions.create(call.caller, step.id, spec, InitialState(), census=census)
    if not is_new:
        call.actions.edit(call.caller, step.id, spec_for, census)


def _described(step: ApplyStep, action: Action) -> ApplyStep:
    old = ActionSpec.of(action)
    return replace(step, fields=manifests.spec_after(step, old).changes_from(old))


def _in_order(problems: Sequence[Problem]) -> list[Problem]:
    """By document, with one problem a field."""
    first = {problem.path: problem for problem in reversed(problems)}
    kept = (each for each in problems if first[each.path] is each)
    return sorted(kept, key=lambda each: each.path[:2])
