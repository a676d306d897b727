"""Acting on a wake-up: claim an attempt, run its handler, and commit the outcome."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rota.core import plan as plans
from rota.core.entities.action import Action, LiveRun
from rota.core.entities.agent import Agent
from rota.core.entities.grant import Grant
from rota.core.entities.job import Job
from rota.core.entities.run import Outcome, Run
from rota.core.errors import NotFound, OverQuota, Unavailable, Unreadable
from rota.core.ids import ActionRef, digest
from rota.core.limits import KILL_AFTER_STOP, LEASE_GRACE, LONGEST_EARLY_WAIT
from rota.core.plan import Facts, Plan
from rota.engine.notifier import Notifier
from rota.engine.results import WorkResult
from rota.ports.queue import Queue, WakeUp
from rota.ports.runner import Runner, Stop
from rota.storage import formats, keys
from rota.storage.backfills import next_backfill_slot
from rota.storage.ledger import Committed, Decision, Ledger, Loaded, names, ref_of
from rota.storage.quotas import Quotas, consume
from rota.storage.users import Users

# An outcome that cannot be written means a second attempt, so it is worth most of the grace.
_OUTCOME_RETRIES = (0, 1, 2, 4, 8)
_COUNT_AGAIN_AFTER = timedelta(seconds=5)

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
        self, ledger: Ledger, users: Users, runner: Runner, notifier: Notifier, queue: Queue | None
    ) -> None:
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
                outcome = self._attempt(claim, run, finish_by)
                return WorkResult(ref, self._finish(loaded, run, outcome))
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

    def _attempt(self, claim: Claim, run: LiveRun, finish_by: datetime | None) -> Outcome:
        action = claim.committed.loaded.action
        if not run.errors and run.checkpoint is None:
            # Only the winner of the claim gets here, so a run is counted once.
            counters = claim.quotas.run_counters(
                action.user, action.origin.project, self._clock.now()
            )
            try:
                consume(self._records, counters, 1)
            except OverQuota as refusal:
                return Outcome("over_quota", error=refusal.message)
            except Unavailable as error:
                # Coming back as the same attempt costs the run none, and still counts it.
                log.warning("run not counted", extra={**names(action), "error": error.message})
                return Outcome("unfinished", after=_COUNT_AGAIN_AFTER)
        job = _job(action, run, claim.agent, finish_by)
        fields = {**names(action), "run_id": run.id, "attempt": run.attempts}
        log.info("attempt started", extra=fields)
        outcome = self._runner.run(job, self._stop_check(ref_of(action), run))
        level = logging.ERROR if outcome.error else logging.INFO
        ending = {
            "outcome": outcome.kind,
            "error": outcome.error,
            "log": outcome.error and outcome.log,
        }
        log.log(level, "attempt ended", extra=fields | ending)
        return outcome

    def _stop_check(self, ref: ActionRef, run: LiveRun) -> Callable[[], Stop | None]:
        def check() -> Stop | None:
            try:
                loaded = self._ledger.find(ref)
            except (Unavailable, Unreadable):
                return None
            current = loaded and run.token and loaded.action.attempt(run.token)
            if not isinstance(current, LiveRun):
                return Stop(kill_at=self._clock.now())
            requested_at = current.stop_requested_at
            return None if requested_at is None else Stop(kill_at=requested_at + KILL_AFTER_STOP)

        return check

    def _finish(self, claimed: Loaded, run: LiveRun, outcome: Outcome) -> tuple[Run, ...]:
        token = run.token or ""
        plan = self._ledger.change(
            ref_of(claimed.action),
            lambda action, now: Decision(plans.finish(action, token, outcome, now)),
            # Usually nothing has touched the action since the claim, which saves a read.
            loaded=claimed,
            retry_after=_OUTCOME_RETRIES,
        ).plan
        going_on = [each for each in plan.action.active if each.id == run.id and not each.token]
        return (*plan.rows, *(plans.active_row(plan.action, each) for each in going_on))


def _job(action: Action, run: LiveRun, agent: Agent | None, finish_by: datetime | None) -> Job:
    deadline = run.until - LEASE_GRACE
    job = Job(
        user=action.user,
        action_id=action.id,
        run_id=run.id,
        handler=action.definition.handler,
        config=action.definition.config,
        input=action.schedule.input | (run.input or {}),
        agent=agent,
        trigger=run.trigger,
        slot=run.slot,
        attempt=run.attempts,
        last_attempt=run.attempts >= action.schedule.max_attempts,
        idempotency_key=digest(action.user, action.id, run.id),
        started_at=run.started_at or run.slot,
        deadline=deadline,
        grant_id=action.grant_id,
        project=action.origin.project,
        folder=action.origin.folder,
        depth=run.depth,
        dry_run=run.dry_run,
        checkpoint=run.checkpoint,
        previous_run_id=action.last_success,
    )
    return job if finish_by is None else replace(job, deadline=min(deadline, finish_by))
