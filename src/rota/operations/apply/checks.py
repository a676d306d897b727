"""All that any step of an apply would be refused for, found before the first is made."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from rota.core.edits.diff import Current, Step, WantedAction, WantedPool, ownership_problem
from rota.core.edits.manifest import Manifest
from rota.core.entities.action import Action
from rota.core.entities.pool import Pool
from rota.core.entities.quota import Quota
from rota.core.errors import MAX_PROBLEMS, GrantRefused, Problem, Unreadable
from rota.operations.checks import interval_problems, unknown_agent
from rota.operations.grants import Grants
from rota.operations.pools import unusable_pool
from rota.storage.quotas import Quotas
from rota.storage.users import Users


class ApplyChecks:
    def __init__(
        self, users: Users, grants: Grants, user: str, manifest: Manifest, current: Current
    ) -> None:
        self._grants = grants
        self._user = user
        self._manifest = manifest
        self._current = current
        # From the documents as they came, so that one fault in a file hides no other.
        self._defined = defaultdict[str, set[str]](set)
        for filed in manifest.documents:
            self._defined[str(filed.document.get("kind"))].add(str(filed.document.get("id")))
        self._stored_quotas = cache(lambda project: users.quotas(user, project))

    def problems(
        self, steps: Sequence[Step], stored: Mapping[str, Action | Unreadable]
    ) -> Iterator[Problem]:
        """`stored` holds the actions that the steps would edit."""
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
        step: Step,
        wanted: WantedAction,
        old: Action | Unreadable | None,
        quotas: Quotas,
        pools: Mapping[str, Pool],
    ) -> Iterator[Problem]:
        if isinstance(old, Unreadable):
            yield Problem(("id",), old.message, old.code)
            return
        definition = wanted.definition
        if old and (problem := ownership_problem(step, old.origin, old.schedule.enabled)):
            yield problem
        if old is None or old.schedule.rule != definition.schedule.rule:
            yield from interval_problems(definition, quotas.min_interval)
        if (name := definition.pool) and name != (old and old.definition.pool):
            is_usable = (
                pools[name].serves(self._user) if name in pools else name in self._defined["pool"]
            )
            if not is_usable:
                yield unusable_pool(self._user, name, pools.values())
        if wanted.grant and wanted.grant != (old and old.named_grant):
            try:
                self._grants.require(self._user, wanted.grant, definition.handler, wanted.id)
            except GrantRefused as refusal:
                yield Problem(("grant",), refusal.message, refusal.code)

    def _overcrowding(
        self, steps: Sequence[Step], new_quotas: Mapping[str, Quota]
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


def _counts_toward(step: Step) -> str | None:
    wanted = step.wanted
    return (
        wanted.spec(step.origin, None).counts_toward if isinstance(wanted, WantedAction) else None
    )
