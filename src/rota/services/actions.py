"""Creating, editing and deleting actions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from rota.core import plan as plans
from rota.core.action import Action, Pause
from rota.core.agent import Origin
from rota.core.definition import Definition, differences, fingerprint
from rota.core.entry import ChangeKind, Entry
from rota.core.errors import Conflict, Invalid, NotFound, OverQuota, Unreadable, managed_by
from rota.core.grant import Grant, narrowest_scope
from rota.core.ids import timed_id
from rota.core.payloads import JsonObject, summary_json
from rota.core.submission import Submission, json_field_names, patched
from rota.ports.store import Delete, Key, Write
from rota.services import keys
from rota.services.agents import Agents
from rota.services.caller import Caller
from rota.services.checks import checked, interval_problems, unknown_agent
from rota.services.grants import Grants, grant_key
from rota.services.ledger import Decision, Ledger
from rota.services.records import busy
from rota.services.tallies import Quotas
from rota.services.users import Users
from rota.timing import Once


@dataclass(frozen=True, kw_only=True)
class Terms:
    """All of an action that its owner decides."""

    definition: Definition
    origin: Origin = field(default_factory=Origin)
    named_grant: str | None = None


@dataclass(frozen=True, kw_only=True)
class Beginning:
    """How a new action starts out."""

    paused: bool = False
    last_run_at: datetime | None = None
    last_run_result: Any = None
    # How many handlers, each made to run by the one before, led to its creation.
    depth: int = 0


class Actions:
    def __init__(
        self,
        ledger: Ledger,
        users: Users,
        agents: Agents,
        grants: Grants,
        longest_timeout: timedelta,
    ) -> None:
        self.longest_timeout = longest_timeout
        self._ledger = ledger
        self._records = ledger.records
        self._users = users
        self._agents = agents
        self._grants = grants

    def submit(
        self, caller: Caller, submission: Submission, *, dry_run: bool = False, depth: int = 0
    ) -> tuple[Action, bool]:
        """The action, and whether it is new. The same submission again changes nothing."""
        now = self._records.clock.now()
        action_id = submission.id or timed_id(now, self._records.new_token())
        with json_field_names():
            terms = Terms(
                definition=checked(submission.definition(), self.longest_timeout),
                origin=Origin(project=submission.project, folder=caller.folder),
                named_grant=submission.grant_id,
            )
            beginning = Beginning(
                paused=submission.state == "paused",
                last_run_at=submission.last_run_at,
                last_run_result=submission.last_run_result,
                depth=depth,
            )
            return self.create(caller, action_id, terms, beginning, dry_run=dry_run)

    def create(
        self,
        caller: Caller,
        action_id: str,
        terms: Terms,
        beginning: Beginning,
        *,
        dry_run: bool = False,
    ) -> tuple[Action, bool]:
        records = self._records
        incarnation = timed_id(records.clock.now(), records.new_token())
        for _ in records.races():
            if found := self._ledger.find(caller.ref(action_id)):
                return self._same_as(found.action, terms, incarnation)
            quotas = self._check(caller, action_id, terms, None)
            place = self._users.claim_place(caller.user, terms.origin.project, quotas)
            now = records.clock.now()
            plan = plans.create(
                _newborn(caller, action_id, incarnation, terms, beginning, now), now
            )
            if not terms.origin.file and not beginning.last_run_at:
                _require_a_future(plan.action)
            if dry_run:
                return plan.action, True
            self._users.register(caller.user)
            writes = [
                self._entry(plan.action),
                self._ledger.change_record(caller, action_id, "created", terms.origin.file or ""),
                *self._own_grant(plan.action),
                *place,
            ]
            if self._ledger.commit(Decision(plan, writes), None, records.new_token()):
                return plan.action, True
        raise busy()

    def patch(self, caller: Caller, action_id: str, patch: JsonObject) -> Action:
        """Apply a JSON merge patch. `grantId` moves the action, even one that has a file."""
        edits = {key: value for key, value in patch.items() if key not in ("grantId", "grant_id")}
        grant_id = patch.get("grantId", patch.get("grant_id"))
        if len(edits) < len(patch) and not (isinstance(grant_id, str) and 0 < len(grant_id) < 200):
            raise Invalid.at("grantId", "should be the id of a grant")

        def terms_for(action: Action) -> Terms:
            definition = action.definition
            if edits and action.origin.file:
                raise managed_by("action", action_id, action.origin.file)
            if edits:
                definition = checked(patched(definition, edits).definition(), self.longest_timeout)
            named_grant = grant_id or action.named_grant
            return Terms(definition=definition, origin=action.origin, named_grant=named_grant)

        with json_field_names():
            return self.edit(caller, action_id, terms_for)

    def edit(self, caller: Caller, action_id: str, terms_for: Callable[[Action], Terms]) -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            terms = terms_for(action)
            fields = list(differences(action.definition, terms.definition))
            fields += ["grant"] * (terms.named_grant != action.named_grant)
            fields += ["file"] * (terms.origin != action.origin)
            if not fields:
                return Decision(plans.Plan(action))
            self._check(caller, action_id, terms, action)
            plan = plans.edit(action, terms.definition, terms.origin, terms.named_grant, now)
            if not terms.origin.file and action.schedule.rule != plan.action.schedule.rule:
                _require_a_future(plan.action)
            kind = _kind_of_edit(action, plan.action)
            record = self._ledger.change_record(caller, action_id, kind, ", ".join(fields)[:500])
            rescoped = self._rescoped_grant(action, terms.definition.handler)
            return Decision(plan, [self._entry(plan.action), record, *rescoped])

        return self._ledger.change(caller.ref(action_id), decide).plan.action

    def delete(self, caller: Caller, action_id: str) -> None:
        """Delete an action and its own grant. Its history stays until it expires."""
        seen: list[Action] = []

        def decide(action: Action, now: datetime) -> Decision:
            seen.append(action)
            writes = [
                self._entry(action, deleted=True),
                self._ledger.change_record(caller, action_id, "deleted"),
                Delete(grant_key(caller.user, action.own_grant_id)),
            ]
            return Decision(plans.delete(action, caller.name, now), writes, deletes=True)

        try:
            self._ledger.change(caller.ref(action_id), decide)
        except NotFound:
            if not seen:
                raise
        except Unreadable as error:
            if error.code == "newer_format":
                raise
            self._delete_unreadable(caller, action_id)

    def _delete_unreadable(self, caller: Caller, action_id: str) -> None:
        entry = Entry(id=action_id, handler="", enabled=False, fingerprint="", deleted=True)
        self._records.save(
            Delete(keys.action(caller.ref(action_id))), self._put(caller.user, entry)
        )

    def _check(self, caller: Caller, action_id: str, terms: Terms, old: Action | None) -> Quotas:
        """Check what the terms refer to, as far as it is new."""
        definition, agent_id = terms.definition, terms.definition.agent_id
        is_new_agent = agent_id != (old and old.definition.agent_id)
        if agent_id and is_new_agent and not self._agents.find(caller.user, agent_id):
            known = (agent.id for agent in self._agents.all(caller.user))
            raise Invalid(unknown_agent(agent_id, known))
        if terms.named_grant and terms.named_grant != (old and old.named_grant):
            self._grants.require(caller.user, terms.named_grant, definition.handler, action_id)
        quotas = self._users.quotas(caller.user, terms.origin.project)
        if old is None or old.schedule.rule != definition.schedule.rule:
            for problem in interval_problems(definition, quotas.min_interval):
                raise OverQuota(f"the schedule {problem.message}", field="taskConfig.schedule")
        return quotas

    def _same_as(self, action: Action, terms: Terms, incarnation: str) -> tuple[Action, bool]:
        if action.incarnation == incarnation:
            # Our own commit landed, though its reply was lost.
            self._ledger.wake_up(action, None)
            return action, True
        wanted = (fingerprint(terms.definition), terms.origin.project)
        same = wanted == (fingerprint(action.definition), action.origin.project)
        if not same or terms.named_grant not in (None, action.grant_id):
            message = f"action {action.id!r} exists, with another definition; PATCH changes it"
            raise Conflict(message, field="id", code="action_exists")
        return action, False

    def _entry(self, action: Action, *, deleted: bool = False) -> Write:
        entry = Entry(
            id=action.id,
            handler=action.definition.handler,
            agent_id=action.definition.agent_id,
            origin=action.origin,
            named_grant=action.named_grant,
            enabled=action.schedule.enabled,
            fingerprint=fingerprint(action.definition),
            deleted=deleted,
        )
        return self._put(action.user, entry)

    def _put(self, user: str, entry: Entry) -> Write:
        expires_at = self._records.clock.now() + self._ledger.history if entry.deleted else None
        return self._records.put(entry_key(user, entry.id), entry, expires_at=expires_at)

    def _own_grant(self, action: Action) -> list[Write]:
        if action.named_grant:
            return []
        grant = Grant(
            id=action.own_grant_id,
            scopes=[narrowest_scope(action.definition.handler, action.id)],
            description=f"Made with action {action.id}",
            created_at=action.created_at,
        )
        return [self._records.put(grant_key(action.user, grant.id), grant)]

    def _rescoped_grant(self, action: Action, handler: str) -> list[Write]:
        """An action's own grant follows a change of handler, and stays revoked if it was."""
        if handler == action.definition.handler:
            return []
        key = grant_key(action.user, action.own_grant_id)
        stored = self._records.read(key, Grant)
        if stored.value is None:
            return []
        grant = stored.value.model_copy(update={"scopes": [narrowest_scope(handler, action.id)]})
        return [self._records.put(key, grant, stored.expect)]


def entry_key(user: str, action_id: str) -> Key:
    return keys.of_user(user, keys.ENTRY, action_id)


def _newborn(
    caller: Caller, action_id: str, incarnation: str, terms: Terms, start: Beginning, now: datetime
) -> Action:
    second = now.replace(microsecond=0)
    action = Action(
        user=caller.user,
        id=action_id,
        incarnation=incarnation,
        definition=terms.definition,
        origin=terms.origin,
        named_grant=terms.named_grant,
        depth=start.depth,
        created_at=second,
        anchor=second,
        last_run_at=start.last_run_at,
    )
    if start.last_run_result is not None:
        action = replace(action, last_run_result=summary_json(start.last_run_result))
    if start.paused:
        action = replace(action, pauses=(Pause(start=second, by=caller.name, reason="created so"),))
    return action


def _require_a_future(action: Action) -> None:
    """A file may outlive its schedule, but a request for one that is over is a mistake."""
    if action.schedule.enabled and action.next_slot is None:
        cause = "its time has passed" if isinstance(action.schedule.rule, Once) else "it has ended"
        raise Invalid.at("schedule", f"would never run: {cause}", "invalid_schedule")


def _kind_of_edit(old: Action, new: Action) -> ChangeKind:
    if old.schedule.enabled == new.schedule.enabled:
        return "edited"
    return "enabled" if new.schedule.enabled else "disabled"
