"""Acting on a wake-up: claim an attempt, run its handler, and commit the outcome."""

import logging
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rota.core import plan as plans
from rota.core.entities.action import NEVER, Action, LiveRun
from rota.core.entities.agent import Agent
from rota.core.entities.grant import Grant
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Run
from rota.core.entities.step import KeptConfig
from rota.core.errors import NotFound, OverQuota, Unavailable, Unreadable
from rota.core.ids import digest
from rota.core.limits import LATER_LEASE, LONGEST_EARLY_WAIT
from rota.core.plan import Facts, Plan
from rota.core.plan.waits import new_approvals
from rota.engine.notifier import Notifier
from rota.engine.results import WorkResult
from rota.engine.supervisor import AttemptSupervisor
from rota.ports.queue import Queue, WakeUp
from rota.ports.runner import Runner
from rota.storage import formats, keys
from rota.storage.backfills import next_backfill_slot
from rota.storage.ledger import Committed, Decision, Ledger, Loaded, OlderWorker, names, ref_of
from rota.storage.quotas import Quotas, consume
from rota.storage.steps import RunItems
from rota.storage.users import Users

# An outcome that cannot be written means a second attempt, so it is worth most of the grace.
_RETRIES = (0, 1, 2, 4, 8)
_POSTPONED_BY = timedelta(seconds=5)
_UNTOLD = "nobody is told of this run's question, as the action has no `notify`; see rota approvals"

log = logging.getLogger("rota")


@dataclass(frozen=True, slots=True)
class Claim:
    """A committed plan. If it starts a run or claims a notice, `carry_out` must follow."""

    committed: Committed
    agent: Agent | None
    quotas: Quotas

    @property
    def has_work(self) -> bool:
        return bool(self.committed.plan.start or self.committed.plan.notice)


class Worker:
    def __init__(
        self,
        ledger: Ledger,
        users: Users,
        runner: Runner,
        notifier: Notifier,
        queue: Queue | None,
        log_every: timedelta,
    ) -> None:
        self._log_every = log_every
        self._ledger = ledger
        self._users = users
        self._runner = runner
        self._notifier = notifier
        self._queue = queue
        self._records = ledger.records
        self._clock = ledger.records.clock

    def wake(self, wake_up: WakeUp, finish_by: datetime | None = None) -> None:
        """Do all that one message from the queue calls for."""
        claim = self.claim(wake_up)
        if claim and claim.has_work:
            self.carry_out(claim, finish_by)

    def claim(self, wake_up: WakeUp) -> Claim | None:
        """Commit the plan for a wake-up; None if it is stale or early, or the action is gone."""
        ref, at = wake_up
        early = at - self._clock.now() if at else None
        if early and early.total_seconds() > 0 and early <= LONGEST_EARLY_WAIT:
            self._clock.sleep(early.total_seconds())
        loaded = self._ledger.find(ref)
        if loaded is None or at not in (None, loaded.action.wake_at):
            return None
        if at and at > (now := self._clock.now()):
            if self._queue:
                self._queue.send([wake_up], now)
            return None
        try:
            return self._claim(loaded)
        except NotFound:
            return None

    def carry_out(self, claim: Claim, finish_by: datetime | None = None) -> WorkResult:
        loaded, plan = claim.committed.loaded, claim.committed.plan
        ref, run = ref_of(loaded.action), plan.start
        try:
            if run is not None:
                supervisor = AttemptSupervisor(self._ledger, loaded, run, self._log_every)
                outcome = self._attempt(claim, run, supervisor, finish_by)
                return WorkResult(ref, self._finish(run, outcome, supervisor, finish_by))
            if plan.notice is not None:
                self._notifier.send(loaded.action, plan.notice)
        except NotFound:
            log.info("the action was deleted meanwhile", extra=names(loaded.action))
        return WorkResult(ref)

    def _claim(self, loaded: Loaded) -> Claim:
        token = formats.claim_token(self._records.new_token())
        read: list[tuple[Facts, Quotas]] = []

        def decide(action: Action, now: datetime) -> Decision:
            if run := action.attempt(token):
                return Decision(Plan(action, start=run))
            read.append(self._facts(action))
            return Decision(plans.wake(action, read[-1][0], self._clock.now(), token))

        committed = self._ledger.change(ref_of(loaded.action), decide, loaded=loaded)
        facts, quotas = read[-1]
        return Claim(committed, facts.agent, quotas)

    def _facts(self, action: Action) -> tuple[Facts, Quotas]:
        user, project, agent_id = action.user, action.origin.project, action.definition.agent_id
        grant_key = keys.grant(user, action.grant_id)
        agent_keys = [keys.agent(user, agent_id)] if agent_id else []
        quota_keys = self._users.quota_keys(user, project)
        items = self._records.store.get([grant_key, *agent_keys, *quota_keys])
        quotas = self._users.quotas_in(items, user, project)
        agent_item = items.get(agent_keys[0]) if agent_keys else None
        facts = Facts(
            grant=self._records.stored(items.get(grant_key), Grant).value,
            agent=self._records.stored(agent_item, Agent).value,
            min_interval=quotas.min_interval,
            backfill_slot=next_backfill_slot(self._records, action),
        )
        return facts, quotas

    def _attempt(
        self, claim: Claim, run: LiveRun, supervisor: AttemptSupervisor, finish_by: datetime | None
    ) -> Outcome:
        action = claim.committed.loaded.action
        try:
            if run.is_new:
                # Only the winner of the claim gets here, so a run is counted once.
                project, now = action.origin.project, self._clock.now()
                consume(self._records, claim.quotas.run_counters(action.user, project, now), 1)
            may_have_steps = run.rerun_of or not run.is_new
            kept = (
                RunItems(self._records, ref_of(action), run.id).kept() if may_have_steps else None
            )
        except OverQuota as refusal:
            return Outcome("over_quota", error=refusal.message)
        except Unreadable as error:
            return Outcome("failed", error=error.message)
        except Unavailable as error:
            # Coming back as the same attempt costs the run none, and still counts it.
            log.warning("run postponed", extra={**names(action), "error": error.message})
            return Outcome("postponed", after=_POSTPONED_BY)
        job = _job(action, run, claim.agent, kept, min(supervisor.deadline, finish_by or NEVER))
        fields = {**names(action), "run_id": run.id, "attempt": run.attempts}
        log.info("attempt started", extra=fields)
        outcome = self._runner.run(job, supervisor)
        level = logging.ERROR if outcome.error else logging.INFO
        ending = {
            "outcome": outcome.kind,
            "error": outcome.error,
            "log": outcome.error and outcome.log,
        }
        log.log(level, "attempt ended", extra=fields | ending)
        if new_approvals(run, outcome.waits) and not action.definition.notify:
            log.warning(_UNTOLD, extra=fields)
            supervisor.printed(f"WARNING {_UNTOLD}\n")
        logged = supervisor.close_log(outcome)
        return replace(outcome, input=job.input, ends_by=job.ends_by, logged=logged)

    def _finish(
        self,
        run: LiveRun,
        outcome: Outcome,
        supervisor: AttemptSupervisor,
        finish_by: datetime | None,
    ) -> tuple[Run, ...]:
        ref = ref_of(supervisor.loaded.action)

        def decide(action: Action, now: datetime) -> Decision:
            # A signal or an answer is committed with the action. So one that this read misses
            # makes the commit fail, and none is lost as the run goes to sleep.
            waits = outcome.waits
            is_woken = waits and RunItems(self._records, ref, run.id).any_has_ended(waits)
            ending = replace(outcome, after=timedelta(0)) if is_woken else outcome
            return Decision(plans.finish(action, run.token or "", ending, now))

        while True:
            try:
                loaded = supervisor.loaded
                plan = self._ledger.change(ref, decide, loaded=loaded, retry_after=_RETRIES).plan
                break
            except OlderWorker:
                # That worker's attempt overlaps this one, and ends within its own timeout.
                if self._clock.now() > (finish_by or NEVER):
                    raise
                supervisor.renew(self._clock.now() + LATER_LEASE)
                self._clock.sleep(_POSTPONED_BY.total_seconds())
        if not any(row.id == run.id and row.log == outcome.log for row in plan.rows):
            supervisor.store_log()
        going_on = [each for each in plan.action.active if each.id == run.id and not each.token]
        return (*plan.rows, *(plans.active_row(plan.action, each) for each in going_on))


def _job(
    action: Action, run: LiveRun, agent: Agent | None, kept: KeptConfig | None, deadline: datetime
) -> Job:
    started_at = run.started_at or run.slot
    ends_by = started_at + kept.max_duration if kept else action.ends_by(run)
    return Job(
        user=action.user,
        action_id=action.id,
        run_id=run.id,
        handler=kept.handler if kept else action.definition.handler,
        config=kept.config if kept else action.definition.config,
        input=kept.input if kept else action.input_of(run),
        agent=agent,
        trigger=run.trigger,
        slot=run.slot,
        attempt=run.attempts,
        last_attempt=run.attempts >= action.schedule.max_attempts,
        idempotency_key=digest(action.user, action.id, run.id),
        started_at=started_at,
        deadline=min(deadline, ends_by),
        ends_by=ends_by,
        grant_id=action.grant_id,
        project=action.origin.project,
        folder=action.origin.folder,
        depth=run.depth,
        dry_run=run.dry_run,
        checkpoint=run.checkpoint,
        previous_run_id=action.last_success,
        step_keys=kept.step_keys if kept else None,
        stopping=run.stop_requested_at is not None,
    )
