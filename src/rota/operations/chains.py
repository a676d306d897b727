"""Handlers creating and triggering actions, and the limits that keep that from looping."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from rota.core.entities.action import Action, LiveRun
from rota.core.entities.run import Job
from rota.core.errors import Conflict, GrantRefused, Invalid, OverQuota, RotaError, refused_at
from rota.core.ids import Caller, digest, run_id
from rota.core.limits import MAX_CHAIN_DEPTH, MAX_CHAINED_PER_HOUR, MAX_INPUT_BYTES
from rota.core.payloads import JsonObject, check_json
from rota.core.plan import controls as plans
from rota.core.plan.planner import Plan
from rota.core.submission import Submission
from rota.operations.actions import Actions
from rota.sdk import registry
from rota.storage.ledger import Decision
from rota.storage.users import consume, counters


class ChainStopped(RotaError):
    code = "chain_stopped"


@dataclass
class Chains:
    actions: Actions

    def create_action(self, job: Job, body: JsonObject) -> str:
        """The new action runs under the creator's grant, so revoking that stops them all.

        A project's action that names no grant makes others like itself, each with its own.
        """
        submission = Submission.read(body)
        if submission.user_id not in (None, job.user) or submission.grant_id:
            raise Invalid.at("", "a handler cannot name a user or a grant")
        submission = submission.model_copy(
            update={
                "grant_id": None if self._trusted_project(job) else job.grant_id,
                "agent_id": submission.agent_id or (job.agent and job.agent.id),
                "project": job.project,
            }
        )
        caller, is_end_user = _caller(job), self.actions.users.quotas(job.user).is_end_user
        with self._stopping(job), registry.asking_as(end_user=is_end_user):
            action, is_new = self.actions.submit(caller, submission, dry_run=True)
            if is_new and not job.dry_run:
                self._count_link(job)
                self.actions.submit(caller, submission, depth=job.depth + 1)
        return action.id

    def trigger(self, job: Job, action_id: str, run_input: JsonObject | None, key: str) -> str:
        caller = _caller(job)
        with refused_at("input"):
            check_json(run_input, MAX_INPUT_BYTES)
        if not isinstance(run_input, dict | None):
            raise Invalid.at("input", "should be a dict")
        target = self.actions.ledger.load(caller.ref(action_id)).action
        if not (project := self._trusted_project(job)) or project != _project_of(target):
            handler = target.definition.handler
            try:
                self.actions.require_grant(job.user, job.grant_id, handler, target.id)
            except GrantRefused as refusal:
                mend = "Name a grant that covers both actions, or put them in one project with none"
                raise GrantRefused(f"{refusal}. {mend}", code=refusal.code) from None
        with self._stopping(job):
            return self.actions.trigger(
                caller,
                action_id,
                run_input=run_input,
                key=key,
                dry_run=job.dry_run,
                depth=job.depth + 1,
                before_new=lambda: self._count_link(job),
            )

    def run_again(
        self, job: Job, when: str | datetime, run_input: JsonObject | None, key: str
    ) -> datetime:
        """Have the job's action run once more, at the job's own depth; return when."""
        ledger = self.actions.ledger
        least = self.actions.users.quotas(job.user, job.project).min_interval
        slot = plans.time_to_run_again(when, job.timezone, least, ledger.records.clock.now())
        # A rerun that keeps the run's steps is the same run for this.
        name = digest("again", job.step_keys or job.idempotency_key)
        run = LiveRun(
            id=run_id(slot, name),
            slot=slot,
            trigger="manual",
            input=run_input or None,
            depth=job.depth,
            asked_by=job.run_id,
        )

        def decide(action: Action, now: datetime) -> Decision:
            if job.dry_run:
                return Decision(Plan(action))
            record = ledger.change_record(_caller(job), job.action_id, "triggered", run.id)
            return Decision(plans.run_later(action, run, now), [record])

        receipt, kept_until = {"key": key, "slot": slot.isoformat()}, job.ends_by + ledger.history
        with self._stopping(job):
            receipt = ledger.change_once(job.ref, lambda _: name, receipt, kept_until, decide)
        if receipt["key"] != key:
            raise Conflict("run_again is allowed once in a run", code="already_asked")
        return datetime.fromisoformat(receipt["slot"])

    def _trusted_project(self, job: Job) -> str | None:
        """Where an action's own grant need only be live. One that was chosen keeps its scopes."""
        own = self.actions.ledger.load(job.ref).action
        if own.named_grant:
            return None
        self.actions.require_grant(job.user, job.grant_id, own.definition.handler, own.id)
        return _project_of(own)

    def _count_link(self, job: Job) -> None:
        if job.depth >= MAX_CHAIN_DEPTH:
            raise OverQuota(f"it has reached the depth limit of {MAX_CHAIN_DEPTH} runs")
        records = self.actions.ledger.records
        name, what = f"chained#{records.clock.now():%Y-%m-%dT%H}", "creates and triggers an hour"
        consume(records, counters(job.user, (name, MAX_CHAINED_PER_HOUR, what)))

    @contextmanager
    def _stopping(self, job: Job) -> Iterator[None]:
        """A limit is recorded here too, since the handler may catch the error and say nothing."""
        try:
            yield
        except OverQuota as refusal:
            ledger, cause = self.actions.ledger, refusal.message
            record = ledger.change_record(_caller(job), job.action_id, "chain_stopped", cause)
            ledger.records.save(record)
            raise ChainStopped(f"the chain of actions was stopped: {cause}") from None


def _project_of(action: Action) -> str | None:
    """A folder that names no project is one by itself."""
    return action.origin.project or action.origin.folder


def _caller(job: Job) -> Caller:
    name = f"run {job.run_id} of {job.action_id}"
    return Caller(job.user, name, is_operator=False, folder=job.folder)
