"""Creating, editing, triggering and deleting actions: for a request, a manifest or a handler."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rota.core.entities.access import Grant, check_grant, masked_sentence, narrowest_scope
from rota.core.entities.action import Action, ChangeKind, Entry, LiveRun
from rota.core.entities.agent import Agent, AgentDefinition, Origin
from rota.core.entities.budget import Pool
from rota.core.entities.definition import Definition, fingerprint
from rota.core.entities.event import StoredEvent
from rota.core.errors import (
    Conflict,
    GrantRefused,
    Invalid,
    NotFound,
    OverQuota,
    Unreadable,
    managed_by,
)
from rota.core.ids import Caller, digest, run_id, timed_id
from rota.core.limits import LONGEST_RUN
from rota.core.payloads import JsonObject, canonical_json
from rota.core.plan import controls as plans
from rota.core.plan.planner import Plan
from rota.core.submission import (
    ActionSpec,
    InitialState,
    Submission,
    json_field_names,
    new_action,
    patched,
    require_a_future,
    split_patch,
)
from rota.operations.checks import checked, interval_problems, unknown_agent, unusable_pool
from rota.ports.store import Delete, Write
from rota.sdk import registry
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.events import Events
from rota.storage.ledger import Decision, Ledger
from rota.storage.memory import memory_key
from rota.storage.pools import PoolItems
from rota.storage.records import busy
from rota.storage.steps import has_durable_runs
from rota.storage.users import Census, Quotas, Users

_LONGEST_DETAIL = 500
# Long enough for a request to recognise its own commit.
_KEYLESS_TRIGGER_KEPT = timedelta(hours=1)

# As `UnmetNeeds`, given the user first.
UsersNeeds = Callable[[str, Definition, AgentDefinition | None], list[str]]


@dataclass
class Actions:
    ledger: Ledger
    users: Users
    longest_timeout: timedelta
    unmet_needs: UsersNeeds

    def __post_init__(self) -> None:
        self._records = self.ledger.records

    def submit(
        self, caller: Caller, submission: Submission, *, dry_run: bool = False, depth: int = 0
    ) -> tuple[Action, bool]:
        """The action, and whether it is new. The same submission again changes nothing."""
        now = self._records.clock.now()
        action_id = submission.id or timed_id(now, self._records.new_token())
        initial = InitialState(
            paused_by=caller.name if submission.state == "paused" else None,
            last_run_at=submission.last_run(now),
            last_run_result=submission.last_run_result,
            depth=depth,
            asked_at=now,
        )

        def spec_at(time: datetime) -> ActionSpec:
            return ActionSpec(
                definition=checked(submission.definition(time), self.longest_timeout),
                origin=Origin(project=submission.project, folder=caller.folder),
                named_grant=submission.grant_id,
            )

        with json_field_names():
            action, is_new = self.create(caller, action_id, spec_at(now), initial, dry_run=dry_run)
            # When it is sent again, "in 3 days" means what it meant the first time.
            fits = is_new or any(_has_spec(action, spec_at(t)) for t in (now, action.created_at))
        if not fits:
            message = f"action {action.id!r} exists, with another definition; PATCH changes it"
            raise Conflict(message, field="id", code="action_exists")
        return action, is_new

    def warnings(self, action: Action) -> list[str]:
        agent_id = action.definition.agent_id
        agent = self._agent(action.user, agent_id) if agent_id else None
        return self.unmet_needs(action.user, action.definition, agent)

    def create(
        self,
        caller: Caller,
        action_id: str,
        spec: ActionSpec,
        initial: InitialState,
        *,
        dry_run: bool = False,
        census: Census | None = None,
    ) -> tuple[Action, bool]:
        """The new action and True, or the one that has its id already and False."""
        records = self._records
        incarnation = timed_id(records.clock.now(), records.new_token())
        record = self.ledger.change_record(caller, action_id, "created", spec.origin.file or "")
        user, project, key = caller.user, spec.origin.project, keys.action(caller.ref(action_id))
        tried = None
        for _ in records.races():
            items = records.store.get([key, keys.user(user), *self.users.quota_keys(user, project)])
            # A commit may land though its reply is lost, and its action be deleted since.
            if tried and records.store.get([record.key]):
                self.ledger.wake_up(tried, None)
                return tried, True
            if key in items:
                return action_of(items[key]), False
            quotas = self.users.quotas_in(items, user, project)
            place = self._admit(caller, action_id, spec, None, quotas, census)
            now = initial.asked_at or records.clock.now()
            action = new_action(user, action_id, incarnation, spec, initial, now)
            plan = plans.create(with_hook_key(action, records.new_token), now)
            if not initial.last_run_at:
                require_a_future(plan.action)
            if dry_run:
                return plan.action, True
            if keys.user(user) not in items:
                self.users.register(user)
            tried = plan.action
            writes = [self._entry(tried), record, *self._own_grant(tried), *place]
            if self.ledger.commit(Decision(plan, writes), None, records.new_token()):
                return plan.action, True
        raise busy()

    def patch(
        self, caller: Caller, action_id: str, patch: JsonObject, *, dry_run: bool = False
    ) -> Action:
        """Apply a JSON merge patch. `grantId` moves the action, even one that has a file."""
        edits, grant_id = split_patch(patch, action_id)

        def spec_for(action: Action) -> ActionSpec:
            spec = ActionSpec.of(action)
            if edits and action.origin.file:
                raise managed_by("action", action_id, action.origin.file)
            if edits:
                submission = patched(action.definition, edits, registry.stored_spelling)
                definition = checked(
                    submission.definition(self._records.clock.now()), self.longest_timeout
                )
                spec = replace(spec, definition=definition)
            moves = grant_id not in (None, action.grant_id)
            return replace(spec, named_grant=grant_id) if moves else spec

        with json_field_names():
            return self.edit(caller, action_id, spec_for, dry_run=dry_run)

    def edit(
        self,
        caller: Caller,
        action_id: str,
        spec_for: Callable[[Action], ActionSpec],
        census: Census | None = None,
        *,
        dry_run: bool = False,
    ) -> Action:
        def decide(action: Action, now: datetime) -> Decision:
            old, spec = ActionSpec.of(action), spec_for(action)
            fields = ", ".join(spec.changes_from(old))
            if not fields:
                return Decision(Plan(action))
            quotas = self.users.quotas(caller.user, spec.origin.project)
            place = self._admit(caller, action_id, spec, old, quotas, census)
            plan = plans.edit(action, spec.definition, spec.origin, spec.named_grant, now)
            if action.schedule.rule != plan.action.schedule.rule:
                require_a_future(plan.action)
            plan = replace(plan, action=with_hook_key(plan.action, self._records.new_token))
            kind = _kind_of_edit(action, plan.action)
            writes = [
                self._entry(plan.action),
                self.ledger.change_record(caller, action_id, kind, fields[:_LONGEST_DETAIL]),
                *self._rescoped(action, spec.definition.handler),
                *place,
            ]
            return Decision(plan, writes)

        return self.ledger.change(caller.ref(action_id), decide, dry_run=dry_run).plan.action

    def trigger(
        self,
        caller: Caller,
        action_id: str,
        *,
        run_input: JsonObject | None = None,
        events: Sequence[object] = (),
        key: str | None = None,
        dry_run: bool = False,
        depth: int = 0,
        before_new: Callable[[], None] = lambda: None,
    ) -> str:
        """Queue a run and return its id. The same key again returns the same id."""
        asked_at, unique = self._records.clock.now(), self._records.new_token()
        slot = asked_at.replace(microsecond=0)
        name = timed_id(asked_at, unique)
        given = [
            StoredEvent.given(f"{name}{n:02}", body, asked_at) for n, body in enumerate(events)
        ]
        run = LiveRun(
            id=run_id(slot, name),
            slot=slot,
            trigger="manual",
            input=run_input or None,
            events=tuple(event.id for event in given),
            dry_run=dry_run,
            depth=depth,
        )
        request = digest(canonical_json([run.input, dry_run, *events]))

        def decide(action: Action, now: datetime) -> Decision:
            if dry_run and not registry.find(action.definition.handler).previews:
                raise Invalid.at(
                    "dryRun", f"the {action.definition.handler} handler has no preview"
                )
            before_new()
            store = Events(self._records, action, self.ledger.history)
            until = now + action.schedule.max_duration + self.ledger.history
            writes = [store.kept(replace(event, run_id=run.id), until) for event in given]
            record = self.ledger.change_record(caller, action_id, "triggered", run.id)
            return Decision(plans.trigger(action, run, now), [record, *writes])

        receipt = self.ledger.change_once(
            caller.ref(action_id),
            lambda action: digest(action.incarnation, key or unique),
            {"run": run.id, "request": request},
            asked_at + (self.ledger.history if key else _KEYLESS_TRIGGER_KEPT),
            decide,
        )
        if receipt["request"] != request:
            message = f"this key started run {receipt['run']}, with other input"
            raise Conflict(message, field="idempotencyKey", code="idempotency_key_reused")
        return str(receipt["run"])

    def delete(self, caller: Caller, action_id: str) -> None:
        """Delete an action and its own grant. Its history stays until it expires."""
        was_there = False

        def traces() -> list[Write]:
            entry = Entry.of_deleted(action_id)
            # The entry is how its steps are found, and they are kept for longer than its rows.
            longer = LONGEST_RUN * has_durable_runs(self._records, caller.ref(action_id))
            expires_at = self._records.clock.now() + self.ledger.history + longer
            key = keys.of_user(caller.user, keys.ENTRY, action_id)
            return [
                Delete(memory_key("action", caller.user, action_id)),
                self._records.put(key, entry, expires_at=expires_at),
                self.ledger.change_record(caller, action_id, "deleted"),
            ]

        def decide(action: Action, now: datetime) -> Decision:
            nonlocal was_there
            was_there = True
            writes = [*traces(), Delete(keys.grant(caller.user, action.own_grant_id))]
            return Decision(plans.delete(action, caller.name, now), writes, deletes=True)

        try:
            self.ledger.change(caller.ref(action_id), decide)
        except NotFound:
            if not was_there:
                raise
        except Unreadable as error:
            if error.code == "newer_format":
                raise
            self._records.save(Delete(keys.action(caller.ref(action_id))), *traces())

    def has_deleted_within(self, user: str, period: timedelta) -> bool:
        """Told by the expiry that `delete` gives an entry, so that no action has to be read."""
        latest = self._records.clock.now() + self.ledger.history
        return any(
            abs(latest + longer - item.expires_at) <= period
            for item in self._records.items(keys.user_partition(user), keys.ENTRY)
            if item.expires_at
            for longer in (timedelta(0), LONGEST_RUN)
        )

    def agents(self, user: str, after: str = "") -> Iterator[Agent]:
        """Those that the user's actions can name."""
        items = self._records.items(keys.user_partition(user), keys.AGENT, low=after)
        return self._records.values(items, Agent)

    def pools(self, caller: Caller, after: str = "") -> Iterator[Pool]:
        """To an end user, a pool that does not serve them does not exist."""
        pools = PoolItems(self._records).all(after)
        return (pool for pool in pools if caller.is_operator or pool.serves(caller.user))

    def require_pool(self, caller: Caller, pool_id: str) -> None:
        pool = PoolItems(self._records).find(pool_id)
        if not (pool and pool.serves(caller.user)):
            raise Invalid(unusable_pool(caller.user, pool_id, self.pools(caller)))

    def require_grant(self, user: str, grant_id: str, handler: str, action_id: str) -> None:
        """Raise unless that grant would let that action run now."""
        grant = self._records.value(keys.grant(user, grant_id), Grant)
        if refusal := check_grant(grant_id, grant, handler, action_id, self._records.clock.now()):
            raise GrantRefused(
                masked_sentence(refusal.detail, user), field="grantId", code=refusal.reason
            )

    def _admit(
        self,
        caller: Caller,
        action_id: str,
        new: ActionSpec,
        old: ActionSpec | None,
        quotas: Quotas,
        census: Census | None,
    ) -> list[Write]:
        """Check what is new in the spec against the store, and claim a place under the quotas."""
        definition, agent_id = new.definition, new.definition.agent_id
        is_new_agent = agent_id != (old and old.definition.agent_id)
        if agent_id and is_new_agent and not self._agent(caller.user, agent_id):
            known = (agent.id for agent in self.agents(caller.user))
            raise Invalid(unknown_agent(agent_id, known))
        if definition.pool and definition.pool != (old and old.definition.pool):
            self.require_pool(caller, definition.pool)
        if new.named_grant and new.named_grant != (old and old.named_grant):
            self.require_grant(caller.user, new.named_grant, definition.handler, action_id)
        if old is None or old.definition.schedule.rule != definition.schedule.rule:
            for problem in interval_problems(definition, quotas.min_interval):
                raise OverQuota(f"the schedule {problem.message}", field="taskConfig.schedule")
        joined = new.counts_toward if new.counts_toward != (old and old.counts_toward) else None
        return self.users.claim_action_quota(
            caller.user, action_id, quotas, joined, census or Census(), is_new=old is None
        )

    def _own_grant(self, action: Action) -> list[Write]:
        """The narrowest grant, to be written with a new action that names none."""
        if action.named_grant:
            return []
        grant = Grant(
            id=action.own_grant_id,
            scopes=[narrowest_scope(action.definition.handler, action.id)],
            description=f"Made with action {action.id}",
            created_at=action.created_at,
        )
        return [self._records.put(keys.grant(action.user, grant.id), grant)]

    def _rescoped(self, action: Action, handler: str) -> list[Write]:
        """An action's own grant follows a change of handler, and stays revoked if it was."""
        if handler == action.definition.handler:
            return []
        key = keys.grant(action.user, action.own_grant_id)
        stored = self._records.read(key, Grant)
        if stored.value is None:
            return []
        grant = stored.value.model_copy(update={"scopes": [narrowest_scope(handler, action.id)]})
        return [self._records.put(key, grant, stored.expect)]

    def _agent(self, user: str, agent_id: str) -> Agent | None:
        return self._records.value(keys.agent(user, agent_id), Agent)

    def _entry(self, action: Action) -> Write:
        return self._records.put(keys.of_user(action.user, keys.ENTRY, action.id), Entry.of(action))


def with_hook_key(action: Action, new_token: Callable[[], str]) -> Action:
    """A hook keeps its URL through edits. One that is taken away and put back gets another."""
    key = (action.hook_key or new_token() + new_token()) if action.definition.hook else None
    return action if key == action.hook_key else replace(action, hook_key=key)


def _has_spec(action: Action, spec: ActionSpec) -> bool:
    return (
        fingerprint(action.definition) == fingerprint(spec.definition)
        and action.origin.project == spec.origin.project
        and spec.named_grant in (None, action.grant_id)
    )


def _kind_of_edit(old: Action, new: Action) -> ChangeKind:
    if old.schedule.enabled == new.schedule.enabled:
        return "edited"
    return "enabled" if new.schedule.enabled else "disabled"
