"""A run's children, as its handler reaches them: stored and run in lanes, or run in place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from rota.core.entities.action import Action, LiveRun
from rota.core.entities.run import Children, Job, Outcome, Run
from rota.core.entities.step import Batch, Fanout, KeptConfig
from rota.core.errors import Invalid, NotFound
from rota.core.ids import ActionRef, Caller, digest
from rota.core.plan import children as plans
from rota.core.plan.controls import steps_to_keep
from rota.core.plan.planner import Plan
from rota.operations.actions import Actions
from rota.ports.store import Item, Put
from rota.sdk import registry
from rota.storage import keys
from rota.storage.children import ChildItems, Lanes
from rota.storage.ledger import Decision, Ledger
from rota.storage.memory import pin_for_rerun
from rota.storage.records import batches
from rota.storage.steps import RunItems


class StoredChildren:
    def __init__(self, actions: Actions, job: Job) -> None:
        self._actions, self._job = actions, job
        self._ledger = ledger = actions.ledger
        self._records = ledger.records
        self._items = ChildItems(ledger.records, job.ref)
        self._kept_until = job.ends_by + ledger.history

    def queue(self, fanout: Fanout, inputs: Sequence[Any], earlier: Batch | None) -> Batch:
        job, records = self._job, self._records
        registry.find(fanout.handler).check_config(fanout.config)
        if fanout.pool:
            self._actions.require_pool(Caller(job.user, is_operator=False), fanout.pool)
        # Named at random, so that what a rival attempt queues is never run.
        batch = Batch(f"{job.run_id}.{digest(records.new_token(), length=8)}", len(inputs))
        rows = _queued(job, batch, inputs)
        if earlier:
            old = [row for row, _ in self._items.find(earlier.ids())]
            if len(old) < earlier.size:
                raise Invalid.at("", "which succeeded is no longer known; use `rota rerun --from`")
            rows = map(self._again, rows, old, [fanout] * batch.size)
        for some in batches(map(self._item, rows)):
            records.save(*map(Put, some))
        return batch

    def advance(self, fanout: Fanout, batch: Batch) -> bool:
        def counted(run: LiveRun) -> LiveRun:
            if run.batches.get(batch.name):
                return run
            tally = sum(map(Children.of, self.outcomes(batch)), Children(total=batch.size))
            return replace(run, batches=run.batches | {batch.name: tally})

        parent = self._change(counted)
        if parent and batch.name in plans.wanted_batches(parent):
            for number in range(len(self._items.queued(batch.name, fanout.concurrency))):
                now = self._records.clock.now()
                lane = plans.new_lane(parent, self._job, fanout, batch.name, number, now)
                Lanes(self._ledger).start(lane)
        run = parent.live(self._job.run_id) if parent else None
        return bool(run and (tally := run.batches.get(batch.name)) and tally.have_ended)

    def close(self, batch: Batch) -> None:
        self._change(lambda run: plans.closed(run, batch.name))

    def outcomes(self, batch: Batch) -> Iterator[Run]:
        return self._items.ended(batch.name)

    def _change(self, change: Callable[[LiveRun], LiveRun]) -> Action | None:
        """Only while the job's attempt holds its run."""

        def decide(action: Action, now: datetime) -> Decision:
            run = action.live(self._job.run_id)
            if not (run and run.token and run.attempts == self._job.attempt):
                raise NotFound("run", self._job.run_id)
            changed = change(run)
            return Decision(
                Plan(action) if changed is run else plans.with_run(action, changed, now)
            )

        with suppress(NotFound):
            return self._ledger.change(self._job.holder, decide).plan.action
        return None

    def _again(self, row: Run, old: Run, fanout: Fanout) -> Run:
        """A rerun's child: done already, or to go on from the steps of the one before it."""
        job = self._job
        if old.status == "succeeded":
            kept = {"status": old.status, "result": old.result, "finished_at": old.finished_at}
            return row.model_copy(update={**kept, "rerun_of": old.id})
        if old.status == "pending" and not old.rerun_of:
            return row
        config = KeptConfig(
            handler=fanout.handler,
            config=fanout.config,
            input=row.input,
            max_duration=job.ends_by - job.started_at,
            step_keys=digest(*job.ref, row.id),
        )
        copy_for_rerun(self._ledger, job.ref, old, row.id, config)
        return row.model_copy(update={"rerun_of": old.id})

    def _item(self, row: Run) -> Item:
        key = keys.run(self._job.ref, row.id) if row.finished_at else self._items.queued_key(row.id)
        return self._records.put(key, row, expires_at=self._kept_until).item


@dataclass
class ChildrenInPlace:
    """For a preview or a test: `perform` runs each in turn, in its parent's own process."""

    job: Job
    perform: Callable[[Job], Outcome]
    rows: dict[str, list[Run]] = field(default_factory=dict)

    def queue(self, fanout: Fanout, inputs: Sequence[Any], earlier: Batch | None) -> Batch:
        batch = Batch(f"{self.job.run_id}.{len(self.rows)}", len(inputs))
        self.rows[batch.name] = list(_queued(self.job, batch, inputs))
        return batch

    def advance(self, fanout: Fanout, batch: Batch) -> bool:
        rows, waiting = self.rows[batch.name], 0
        for index, row in enumerate(rows):
            if row.status == "pending" and waiting < fanout.concurrency:
                rows[index] = self._run(row, fanout)
                waiting += rows[index].status == "pending"
        return not waiting

    def close(self, batch: Batch) -> None:
        """Nothing has counted them."""

    def outcomes(self, batch: Batch) -> Iterator[Run]:
        return (row.model_copy(deep=True) for row in self.rows[batch.name])

    def _run(self, row: Run, fanout: Fanout) -> Run:
        parent, key = self.job, digest(self.job.idempotency_key, row.id)
        job = replace(
            parent,
            run_id=row.id,
            handler=fanout.handler,
            config=fanout.config,
            input=row.input,
            events=(),
            trigger="child",
            attempt=1,
            expect=None,
            idempotency_key=key,
            step_keys=parent.step_keys and key,
            budget_key=parent.budget_key or parent.idempotency_key,
        )
        outcome = self.perform(job)
        status = {"succeeded": "succeeded", "suspended": "pending"}.get(outcome.kind, "failed")
        return row.model_copy(
            update={"status": status, "result": outcome.result, "error": outcome.error}
        )


def copy_for_rerun(
    ledger: Ledger,
    ref: ActionRef,
    old: Run | None,
    new_id: str,
    config: KeptConfig,
    start: str | None = None,
) -> None:
    """Give a run that is yet to be queued its config, and what the old one saved before `start`."""
    records, steps, signals = ledger.records, {}, []
    until = (now := records.clock.now()) + config.max_duration + ledger.history
    if old:
        kept = (source := RunItems(records, ref, old.id)).kept()
        saved = {path: step for path, step, _ in source.steps()}
        steps = steps_to_keep(
            saved, start, kept.failed_step if kept else None, old.finished_at or now
        )
        signals = [signal for _, signal in source.signals()]
        if not start:
            config = replace(config, step_keys=kept.step_keys if kept else digest(*ref, old.id))
        pin_for_rerun(records, ref, old.id, new_id, until)
    RunItems(records, ref, new_id).begin_with(config, steps, signals, until)


def _queued(job: Job, batch: Batch, inputs: Sequence[Any]) -> Iterator[Run]:
    for run_id, run_input in zip(batch.ids(), inputs, strict=True):
        yield Run(
            id=run_id,
            action_id=job.action_id,
            agent_id=job.agent.id if job.agent else None,
            trigger="child",
            slot=job.slot,
            status="pending",
            input=run_input,
        )
