"""Committing plans: the one way in which an action or its history ever changes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zlib import crc32

from rota.core.action import Action
from rota.core.entry import Change, ChangeKind
from rota.core.errors import NotFound, Unavailable
from rota.core.ids import timed_id
from rota.core.limits import COMMIT_HORIZON
from rota.core.plan import Plan
from rota.core.run import FAILURES, Run
from rota.ports.metrics import Metrics
from rota.ports.queue import ActionRef, Queue, WakeUp
from rota.ports.store import Delete, Expect, Key, Put, Write
from rota.services import keys
from rota.services.caller import Caller
from rota.services.directory import action_item, action_of
from rota.services.records import Records, busy

FAILURES_KEPT = timedelta(days=14)

log = logging.getLogger("rota")


@dataclass(frozen=True, slots=True)
class Loaded:
    action: Action
    revision: str


@dataclass(frozen=True, slots=True)
class Decision:
    """A plan, and what else is to be written with it."""

    plan: Plan
    writes: Sequence[Write] = ()
    deletes: bool = False


@dataclass(frozen=True, slots=True)
class Committed:
    plan: Plan
    loaded: Loaded
    changed: bool


def ref_of(action: Action) -> ActionRef:
    return ActionRef(action.user, action.id)


def failure_key(user: str, run: Run) -> Key:
    """Where operators' list of failures, across users, points at a failed run."""
    name = timed_id(run.finished_at or run.slot, f"{user}/{run.action_id}/{run.id}")
    return Key(keys.failure_partition(crc32(name.encode()) % keys.FAILURE_SHARDS), name)


class Ledger:
    def __init__(
        self, records: Records, queue: Queue | None, metrics: Metrics, history: timedelta
    ) -> None:
        self.records = records
        self.history = history
        self._queue = queue
        self._metrics = metrics

    def find(self, ref: ActionRef) -> Loaded | None:
        key = keys.action(ref)
        item = self.records.store.get([key]).get(key)
        return Loaded(action_of(item), item.revision) if item else None

    def load(self, ref: ActionRef) -> Loaded:
        loaded = self.find(ref)
        if loaded is None:
            raise NotFound("action", ref.id)
        return loaded

    def change(
        self,
        ref: ActionRef,
        decide: Callable[[Action, datetime], Decision],
        *,
        loaded: Loaded | None = None,
        retry_after: Sequence[float] = (0,),
    ) -> Committed:
        """Read, decide and commit, again and again while rivals get there first.

        A commit that fails may have landed, so `decide` must know its own work when it meets it.
        `retry_after` holds the seconds to wait after each failure of the store that is borne.
        """
        waits, unsure = iter(retry_after), None
        for _ in self.records.races():
            try:
                loaded = loaded or self.load(ref)
                if unsure and unsure.loaded.revision == loaded.revision:
                    self.announce(unsure.plan, None)
                    return unsure
                decision = decide(loaded.action, self.records.clock.now())
                plan = decision.plan
                if plan.action is loaded.action and not (decision.writes or decision.deletes):
                    if unsure:
                        self.wake_up(loaded.action, None)
                    return Committed(plan, loaded, changed=False)
                unsure = Committed(plan, Loaded(plan.action, self.records.new_token()), True)
                if self.commit(decision, loaded, unsure.loaded.revision):
                    return unsure
            except Unavailable:
                if (wait := next(waits, None)) is None:
                    raise
                self.records.clock.sleep(wait)
            loaded = None
        raise busy()

    def commit(self, decision: Decision, before: Loaded | None, revision: str) -> bool:
        plan, expect = decision.plan, before.revision if before else Expect.ABSENT
        item = action_item(plan.action, revision)
        head = Delete(item.key, expect) if decision.deletes else Put(item, expect)
        if not self.records.store.commit([head, *self._row_writes(plan), *decision.writes]):
            return False
        if not decision.deletes:
            self.announce(plan, before.action.wake_at if before else None)
        return True

    def announce(self, plan: Plan, earlier_wake_at: datetime | None) -> None:
        """Tell the queue, the log and the metrics of a plan that has been committed."""
        self.wake_up(plan.action, earlier_wake_at)
        for reason, count in plan.skipped:
            log.info(
                "slots skipped", extra={**names(plan.action), "reason": reason, "count": count}
            )
        if measured := _measurements(plan):
            self._metrics.record(measured)

    def wake_up(self, action: Action, earlier_wake_at: datetime | None) -> None:
        """Send a wake-up that is too near for the executor to be counted on to see it in time."""
        at, now = action.wake_at, self.records.clock.now()
        if self._queue is None or at is None or at - now > COMMIT_HORIZON:
            return
        if at != earlier_wake_at or at <= now:
            try:
                self._queue.send([WakeUp(ref_of(action), at)], now)
            except Unavailable as error:
                # The commit stands, and the executor's sweep will find the action overdue.
                log.warning("wake-up not sent", extra={**names(action), "error": error.message})

    def change_record(
        self, caller: Caller, action_id: str, kind: ChangeKind, detail: str = ""
    ) -> Write:
        now = self.records.clock.now()
        name = timed_id(now, self.records.new_token())
        return self.records.put(
            keys.of_action(caller.ref(action_id), keys.CHANGE, name),
            Change(at=now, by=caller.name, kind=kind, detail=detail),
            expires_at=now + self.history,
        )

    def _row_writes(self, plan: Plan) -> list[Write]:
        ref, now, writes = ref_of(plan.action), self.records.clock.now(), []
        for row in plan.rows:
            key = keys.of_action(ref, keys.RUN, row.id)
            writes.append(self.records.put(key, row, expires_at=now + self.history))
            if row.status in FAILURES and not row.dry_run:
                pointer = {"user": ref.user, "action": ref.id, "run": row.id}
                expires_at = now + min(self.history, FAILURES_KEPT)
                key = failure_key(ref.user, row)
                writes.append(self.records.put(key, pointer, expires_at=expires_at))
        return list(writes)


def names(action: Action) -> dict[str, object]:
    """The fields by which a log line names an action."""
    return {"user": action.user, "action_id": action.id}


def _measurements(plan: Plan) -> dict[str, float]:
    start = (
        plan.start if plan.start and not plan.start.errors and not plan.start.checkpoint else None
    )
    counts = {
        "RunsStarted": start is not None,
        "RunsSucceeded": sum(row.status == "succeeded" for row in plan.rows),
        "RunsFailed": sum(row.status in FAILURES for row in plan.rows),
        "SlotsSkipped": sum(count for _, count in plan.skipped),
        "SlotsMissed": sum(count for reason, count in plan.skipped if reason == "missed"),
    }
    measured = {name: float(count) for name, count in counts.items() if count}
    if start and start.trigger == "schedule" and start.delay_seconds is not None:
        measured["RunDelaySeconds"] = start.delay_seconds
    return measured
