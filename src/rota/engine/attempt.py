"""One invocation of a claimed attempt: making its job, renewing its lease, and its outcome."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from rota.core.entities.action import NEVER, Action, LiveRun
from rota.core.entities.agent import Agent
from rota.core.entities.run import Job, Outcome, Run, Usage
from rota.core.entities.step import KeptConfig
from rota.core.errors import NotFound, RotaError, Unavailable, Unreadable
from rota.core.ids import ActionRef, digest, root_run
from rota.core.limits import (
    KILL_AFTER_STOP,
    KILL_BEFORE_LEASE_ENDS,
    LATER_LEASE,
    LEASE_GRACE,
    MAX_LOG_BYTES,
    RENEW_AFTER,
)
from rota.core.payloads import JsonObject
from rota.core.plan import attempts as plans
from rota.core.plan.attempts import budget_shows_usage
from rota.core.plan.planner import Plan, active_row
from rota.core.plan.starts import claimed_at
from rota.core.plan.traces import ids_of
from rota.core.values import replace
from rota.ports.runner import Runner, Started, WarmRunner
from rota.ports.store import Delete, Put
from rota.storage import keys
from rota.storage.admission import Admission
from rota.storage.children import Lanes
from rota.storage.events import Events
from rota.storage.ledger import Committed, Decision, Ledger, Loaded, kept_agent, names
from rota.storage.logs import AttemptLog
from rota.storage.memory import RunMemory
from rota.storage.steps import RunItems

log = logging.getLogger("rota")

# An outcome that cannot be written means a second attempt, so it is worth most of the grace.
_RETRIES = (0, 1, 2, 4, 8)
_POSTPONED_BY = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class Claim:
    """A committed plan. If it starts a run or claims a notice, `carry_out` must follow."""

    committed: Committed
    agent: Agent | None

    @property
    def has_work(self) -> bool:
        return bool(self.committed.plan.start or self.committed.plan.notice)


@dataclass(frozen=True, slots=True)
class WorkResult:
    """The rows that a step left in an action's history, and its run if that is to go on."""

    action: ActionRef
    runs: tuple[Run, ...] = ()
    # Set when Rota itself failed over the action: it is unreadable, or a write was lost.
    error: str | None = None


class AttemptSupervisor:
    """Renews a running attempt's lease, stores its log, and sees when it is asked to stop."""

    def __init__(self, ledger: Ledger, claimed: Loaded, run: LiveRun, log_every: timedelta) -> None:
        began = claimed_at(claimed.action, run)
        self.deadline = began + claimed.action.schedule.timeout
        self.stop_by: datetime | None = None
        # The action as last seen. Usually nothing touches it meanwhile, which saves a read.
        self.loaded = claimed
        self._ledger = ledger
        self._clock = ledger.records.clock
        self._ref = claimed.action.ref
        self._run = run
        self._token = run.token or ""
        self._renew_at = began + RENEW_AFTER
        self._log = AttemptLog(
            ledger.records, claimed.action.home, run.id, run.attempts, run.logged
        )
        self._log_every = log_every
        self._log_at = began + log_every
        self._is_gone = False

    @property
    def lease_until(self) -> datetime:
        return self._run.until - KILL_BEFORE_LEASE_ENDS

    def printed(self, text: str) -> None:
        self._log.add(text)

    def check(self) -> None:
        now = self._clock.now()
        try:
            if now >= self._renew_at and self._run.until < self.deadline + LEASE_GRACE:
                self.renew(min(now + LATER_LEASE, self.deadline + LEASE_GRACE))
            else:
                self._see(self._ledger.find(self._ref))
        except NotFound:
            self._see(None)
        except RotaError:
            # The lease says for how long this may go on.
            return
        if now >= self._log_at:
            self._log_at = now + self._log_every
            self.store_log()

    def renew(self, until: datetime) -> None:
        asked_at = self._clock.now()
        if lane := self.loaded.action.lane:
            Lanes(self._ledger).stop_if_orphaned(self.loaded.action, lane)
        committed = self._ledger.change(
            self._ref, lambda action, now: Decision(plans.renew(action, self._token, until, now))
        )
        self._renew_at = asked_at + RENEW_AFTER
        self._see(committed.loaded)

    def close_log(self, outcome: Outcome) -> int:
        """Store the rest of the log, unless the run's row will hold it all; return its size."""
        is_short = not self._log.is_stored and self._log.unstored <= MAX_LOG_BYTES
        ends_run = self._run.is_new and outcome.kind in ("succeeded", "failed")
        if not (is_short and ends_run):
            self.store_log(is_durable=outcome.kind == "suspended")
        return self._log.size

    def store_log(self, *, is_durable: bool = False, is_gone: bool = False) -> None:
        action, run = self.loaded.action, self._run
        start = action.ends_by(run) if is_durable or run.has_suspended else self._clock.now()
        try:
            # A deleted action keeps its entry and its history, unless its user was deleted too.
            if not (is_gone or self._is_gone) or self._ledger.records.item(keys.entry(action.home)):
                self._log.store(start + self._ledger.history)
        except RotaError as error:
            log.warning("log not stored", extra={**names(action), "error": error.message})

    def _see(self, loaded: Loaded | None) -> None:
        self._is_gone = loaded is None
        self.loaded = loaded or self.loaded
        run = loaded.action.attempt(self._token) if loaded else None
        if run is None:
            self.stop_by = self._clock.now()
            return
        self._run = run
        if run.stop_requested_at is not None:
            self.stop_by = run.stop_requested_at + KILL_AFTER_STOP


class Attempt:
    """`finish` does it all. A dispatcher may start it first, and spare a quick run a thread."""

    def __init__(
        self,
        ledger: Ledger,
        admission: Admission,
        runner: Runner,
        claim: Claim,
        run: LiveRun,
        log_every: timedelta,
        finish_by: datetime | None,
    ) -> None:
        self._ledger = ledger
        self._admission = admission
        self._runner = runner
        self.action = claim.committed.loaded.action
        self._run = run
        self._finish_by = finish_by or NEVER
        self._supervisor = AttemptSupervisor(ledger, claim.committed.loaded, run, log_every)
        self._log_fields = {**names(self.action), "run_id": run.id, "attempt": run.attempts}
        self.started: Started | None = None
        self.ref = self.action.ref
        self._items = RunItems(ledger.records, self.action.home, run.id)
        # What children whose worker was lost had used. Only the run's budget knows it.
        self._unreported = Usage()
        # What there is to run; and then how that ended, or why there is nothing.
        self._state = self._prepare(claim)
        self._job = self._state if isinstance(self._state, Job) else None
        # What deletes its outcome, if that may have been saved.
        self._unsaving: list[Delete] = []

    @staticmethod
    def start_together(runner: WarmRunner, attempts: list["Attempt"]) -> None:
        started = runner.start([(each._job, each._supervisor) for each in attempts if each._job])
        for each in attempts:
            each.started = started.get(each._supervisor)

    def finish(self) -> WorkResult:
        try:
            return self._result(self._commit())
        except NotFound:
            log.info("the action was deleted meanwhile", extra=names(self.action))
            self._ledger.records.save(*self._unsaving)
            self._supervisor.store_log(is_gone=True)
            self._admission.release(self.action.user, self._run)
            return WorkResult(self.ref)

    def saving(self) -> Put | None:
        """The small write after which an ended attempt's `finish` can wait, if any will do.

        It cannot if it leads to a retry, ends a child, frees a permit or changes memory.
        """
        outcome, run, records = self._outcome(), self._run, self._ledger.records
        if outcome.kind != "succeeded" or outcome.memory or run.on_request or run.places:
            return None
        self._state = outcome = replace(outcome, ended_at=records.clock.now())
        key = keys.outcome(self.action.home, run.token or "")
        self._unsaving = [Delete(key)]
        return records.put(key, outcome, expires_at=self.action.ends_by(run) + self._ledger.history)

    @staticmethod
    def finish_together(ledger: Ledger, attempts: list["Attempt"]) -> list[WorkResult]:
        """Commit the outcomes of ended attempts as one; or none, and each must `finish`."""
        changes = [(each._supervisor.loaded, each._decide) for each in attempts]
        committed = ledger.change_together(changes)
        return list(map(Attempt._result, attempts, (each.plan for each in committed)))

    def _prepare(self, claim: Claim) -> Job | Outcome:
        action, run, records = self.action, self._run, self._ledger.records
        try:
            may_have_steps = run.rerun_of or not run.is_new
            kept = self._items.kept() if may_have_steps else None
            agent = claim.agent
            if action.tears_down and agent is None:
                agent = kept_agent(records, action.home, run.id)
            job = _job(action, run, agent, kept, min(self._supervisor.deadline, self._finish_by))
            if None in run.batches.values() and not self._has_its_batches():
                raise Unavailable("an import has yet to bring its steps")
            if run.events:
                events = Events(records, action, self._ledger.history).of_run(run.events)
                job = replace(job, events=tuple(events))
            if (run.batches or run.children.total) and budget_shows_usage(run):
                self._unreported = self._items.usage(at_least=run.usage) - run.usage
        except Unreadable as error:
            return Outcome("failed", error=error.message)
        except Unavailable as error:
            # Coming back as the same attempt costs the run none.
            log.warning("run postponed", extra={**names(action), "error": error.message})
            return Outcome("postponed", after=_POSTPONED_BY)
        log.info("attempt started", extra=self._log_fields)
        return job

    def _has_its_batches(self) -> bool:
        saved = {step.batch.name for _, step, _ in self._items.steps() if step.batch}
        return saved >= self._run.batches.keys()

    def _outcome(self) -> Outcome:
        """Waits for the handler, the first time."""
        if isinstance(self._state, Outcome):
            return self._state
        job, supervisor = self._state, self._supervisor
        outcome = self.started.wait() if self.started else self._runner.run(job, supervisor)
        ending = {
            "outcome": outcome.kind,
            "error": outcome.error,
            "log": outcome.error and outcome.log,
        }
        level = logging.ERROR if outcome.error else logging.INFO
        log.log(level, "attempt ended", extra=self._log_fields | ending)
        logged = supervisor.close_log(outcome)
        usage = outcome.usage + self._unreported
        self._state = replace(
            outcome, input=job.input, ends_by=job.ends_by, logged=logged, usage=usage
        )
        return self._state

    def _decide(self, action: Action, now: datetime) -> Decision:
        outcome, run = self._outcome(), self._run
        # A signal or an answer is committed with the action. So one that this read misses makes
        # the commit fail, and none is lost as the run goes to sleep.
        if outcome.waits and self._items.any_has_ended(outcome.waits):
            outcome = replace(outcome, after=timedelta(0))
        # A handler that was killed could not say how far it had come.
        if outcome.kind in ("try_again", "timed_out") and not outcome.progressed:
            with suppress(Unreadable):
                outcome = replace(outcome, progressed=self._items.has_progressed(run.attempts))
        plan = plans.finish(action, run.token or "", outcome, outcome.ended_at or now)
        has_succeeded = any(row.id == run.id and row.status == "succeeded" for row in plan.rows)
        if not (outcome.memory and has_succeeded and self._job):
            return Decision(plan, self._unsaving, outcome_of=run.token)
        memory = RunMemory(self._ledger.records, self._job, self._ledger.history)
        try:
            return Decision(plan, memory.writes(outcome.memory), outcome_of=run.token)
        except (ValueError, Unreadable) as error:
            cause = f"its changes to memory cannot be kept: {error}"
            outcome = replace(outcome, kind="failed", result=None, error=cause)
            return Decision(
                plans.finish(action, run.token or "", outcome, now), outcome_of=run.token
            )

    def _commit(self) -> Plan:
        self._outcome()
        loaded = self._supervisor.loaded
        return self._ledger.change(self.ref, self._decide, loaded=loaded, retry_after=_RETRIES).plan

    def _result(self, plan: Plan) -> WorkResult:
        run_id = self._run.id
        if not any(row.id == run_id and row.log == self._outcome().log for row in plan.rows):
            self._supervisor.store_log()
        if run_id not in {row.id for row in plan.rows} | {run.id for run in plan.action.active}:
            self._admission.release(self.action.user, self._run)
        going_on = [each for each in plan.action.active if each.id == run_id and not each.token]
        rows = (active_row(plan.action, each) for each in going_on)
        return WorkResult(self.ref, (*plan.rows, *rows))


def _job(
    action: Action, run: LiveRun, agent: Agent | None, kept: KeptConfig | None, deadline: datetime
) -> Job:
    started_at = run.started_at or run.slot
    ends_by = action.ends_by(run)
    if kept and not action.tears_down:
        ends_by = started_at + kept.max_duration
    return Job(
        user=action.user,
        action_id=action.home.id,
        run_id=run.id,
        handler=kept.handler if kept else action.definition.handler,
        config=kept.config if kept else action.definition.config,
        input=kept.input if kept else action.input_of(run),
        agent=agent,
        trigger=run.trigger,
        slot=run.slot,
        attempt=run.attempts,
        last_attempt=action.is_last_attempt(run),
        idempotency_key=digest(*action.home, run.id),
        started_at=started_at,
        deadline=min(deadline, ends_by),
        ends_by=ends_by,
        grant_id=action.grant_id,
        expect=action.definition.expect,
        timezone=action.schedule.rule.timezone,
        project=action.origin.project,
        folder=action.origin.folder,
        depth=run.depth,
        dry_run=run.dry_run,
        checkpoint=run.checkpoint,
        previous_run_id=action.last_success,
        step_keys=kept.step_keys if kept else None,
        began_in_format_2=run.began_in_format_2,
        trace=ids_of(action, run.id, run.span) if run.span else None,
        stopping=bool(run.stop_requested_at or action.tears_down),
        lane=action.id if action.lane else None,
        budget_key=digest(*action.home, root_run(run.id)) if run.trigger == "child" else None,
    )


def results(reports: Iterable[WorkResult]) -> list[JsonObject]:
    """The last word on each run that was attempted, and on each action that Rota failed over."""
    found: dict[object, JsonObject] = {}
    for report in reports:
        names = {"actionId": report.action.id, "userId": report.action.user}
        if report.error is not None:
            found[report.action] = {**names, "success": False, "error": report.error}
        for run in (each for each in report.runs if each.attempts):
            success = run.status == "succeeded"
            ending = {"result": run.result} if success else {"error": run.error or run.detail}
            about = {"runId": run.id, "status": run.status, "success": success}
            wait = {"waitingFor": run.waiting_for.written()} if run.waiting_for else {}
            found[report.action, run.id] = {**names, **about, **ending, **wait}
    return list(found.values())
