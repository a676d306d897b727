"""Committing plans: the one way in which an action or its history ever changes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from zlib import crc32

from rota.core.entities.action import Action, Change, ChangeKind, Entry, LiveRun
from rota.core.entities.agent import Agent
from rota.core.entities.run import FAILURES, Job, Outcome, Run
from rota.core.errors import NotFound, Unavailable, Unreadable
from rota.core.ids import ActionRef, Caller, timed_id
from rota.core.limits import COMMIT_HORIZON, KILL_BEFORE_LEASE_ENDS
from rota.core.payloads import JsonObject
from rota.core.plan.attempts import budget_shows_usage, finish, is_teardown, teardown_of
from rota.core.plan.planner import Plan, overdue_at, wakes_for_a_lease
from rota.core.plan.traces import Span, traced
from rota.core.values import replace
from rota.ports.runner import Spans
from rota.ports.runtime import Metrics, Queue, WakeUp
from rota.ports.store import MAX_WRITES, Delete, Expect, Key, Put, Write
from rota.storage import keys
from rota.storage.actions import action_item, action_of
from rota.storage.pools import mirror
from rota.storage.records import Records, busy
from rota.storage.steps import RunItems

FAILURES_KEPT = timedelta(days=14)

log = logging.getLogger("rota")


@dataclass(frozen=True, slots=True)
class Loaded:
    action: Action
    revision: str


@dataclass(frozen=True)
class Decision:
    """A plan, and what else is to be written with it."""

    plan: Plan
    writes: Sequence[Write] = ()
    deletes: bool = False
    spans: Sequence[Span] = ()
    # The token of the attempt whose outcome it takes.
    outcome_of: str | None = None


Decide = Callable[[Action, datetime], Decision]


@dataclass(frozen=True, slots=True)
class Committed:
    plan: Plan
    loaded: Loaded
    changed: bool


@dataclass(frozen=True, slots=True)
class _Try:
    decision: Decision
    before: Loaded
    revision: str

    @property
    def committed(self) -> Committed:
        plan = self.decision.plan
        return Committed(plan, Loaded(plan.action, self.revision), changed=True)


@dataclass
class Ledger:
    records: Records
    queue: Queue | None
    metrics: Metrics
    history: timedelta
    spans: Spans | None = None
    # Each is told of every commit, with the action as it was and as it is.
    followers: list[Callable[[Action | None, Action], None]] = field(default_factory=list)

    def find(self, ref: ActionRef) -> Loaded | None:
        item = self.records.item(keys.action(ref))
        return Loaded(action_of(item), item.revision) if item else None

    def load(self, ref: ActionRef) -> Loaded:
        loaded = self.find(ref)
        if loaded is None:
            raise NotFound("action", ref.id)
        return loaded

    def change(
        self,
        ref: ActionRef,
        decide: Decide,
        *,
        loaded: Loaded | None = None,
        retry_after: Sequence[float] = (0,),
        dry_run: bool = False,
    ) -> Committed:
        """Read, decide and commit, again and again while rivals get there first.

        A commit that fails may have landed. One with `writes` of its own is always recognised by
        them; otherwise a rival may have covered it, and `decide` must know its own work.
        `retry_after` holds the seconds to wait after each failure of the store that is borne.
        """
        waits = iter(retry_after)
        tries: list[_Try] = []
        for _ in self.records.races():
            try:
                loaded = loaded or self.find(ref)
                if landed := self._landed(tries, loaded):
                    self._announce(landed.decision, landed.before)
                    return landed.committed
                if loaded is None:
                    raise NotFound("action", ref.id)
                decision = self._decide(decide, loaded.action)
                plan = decision.plan
                if dry_run:
                    return Committed(plan, loaded, changed=False)
                if plan.action is loaded.action and not (decision.writes or decision.deletes):
                    if plan.start:
                        # An earlier try made this claim, and has not been announced.
                        self._announce(decision, None)
                    return Committed(plan, loaded, changed=False)
                tries.append(_Try(decision, loaded, self.records.new_token()))
                if self.commit(decision, loaded, tries[-1].revision):
                    return tries[-1].committed
            except Unavailable:
                if (wait := next(waits, None)) is None:
                    raise
                self.records.clock.sleep(wait)
            loaded = None
        raise busy()

    def change_once(
        self,
        ref: ActionRef,
        name_for: Callable[[Action], str],
        receipt: JsonObject,
        kept_until: datetime,
        decide: Decide,
    ) -> JsonObject:
        """Make a change only if the action has no receipt of that name; give the one that stands.

        The receipt is committed with the change's own writes. A decision with none leaves none.
        """
        stands = receipt

        def once(action: Action, now: datetime) -> Decision:
            nonlocal stands
            key = keys.of_action(action.home, keys.RECEIPT, name_for(action))
            stored = self.records.read(key, dict)
            if stored.value is not None:
                stands = stored.value
                return Decision(Plan(action))
            decision = decide(action, now)
            put = self.records.put(key, receipt, stored.expect, expires_at=kept_until)
            return replace(decision, writes=[put, *decision.writes] if decision.writes else ())

        self.change(ref, once)
        return stands

    def commit(self, decision: Decision, before: Loaded | None, revision: str) -> bool:
        if not self.records.store.commit(self._writes(decision, before, revision)):
            return False
        self._announce(decision, before)
        return True

    def change_together(self, changes: Sequence[tuple[Loaded, Decide]]) -> list[Committed]:
        """Try once to change several actions in one commit, which on SQLite is far cheaper.

        Empty if any has nothing to change, a rival got to one first, or the writes are too many
        or meet at one item.
        """
        tries = [
            _Try(self._decide(decide, loaded.action), loaded, self.records.new_token())
            for loaded, decide in changes
        ]
        writes = [
            write
            for each in tries
            for write in self._writes(each.decision, each.before, each.revision)
        ]
        is_idle = any(each.decision.plan.action is each.before.action for each in tries)
        fit = len({write.key for write in writes}) == len(writes) <= MAX_WRITES
        if is_idle or not fit or not self.records.store.commit(writes):
            return []
        for each in tries:
            self._announce(each.decision, each.before)
        return [each.committed for each in tries]

    def _decide(self, decide: Decide, action: Action) -> Decision:
        """Any plan may find an attempt lost, and then only what it saved tells how far it came."""
        now, credited, folded = self.records.clock.now(), action, list[Plan]()
        for run in action.active:
            if not run.token or overdue_at(run) - KILL_BEFORE_LEASE_ENDS > now:
                continue
            with suppress(Unreadable):
                items = RunItems(self.records, action.home, run.id)
                if saved := self.records.value(keys.outcome(action.home, run.token), Outcome):
                    folded.append(finish(credited, run.token, saved, saved.ended_at or now))
                    credited = folded[-1].action
                elif run.attempts_without_progress and items.has_progressed(run.attempts):
                    credited = _with_run(credited, replace(run, progressed_in=run.attempts))
        decision = decide(credited, now)
        if (charged := self._charged(credited, decision)) is not credited:
            decision = decide(credited := charged, now)
        until = self.records.clock.now()
        if any(run.token and now < overdue_at(run) <= until for run in action.active):
            # A lease ran out meanwhile, and the plan may have read the clock again.
            return self._decide(decide, action)
        if folded:
            decision = replace(decision, plan=_as_one(*folded, decision.plan))
        elif decision.plan.action is credited:
            # A plan that changes nothing must not become a write.
            return replace(decision, plan=replace(decision.plan, action=action))
        if self.spans:
            plan, spans = traced(action, decision.plan, now)
            return replace(decision, plan=plan, spans=spans)
        return decision

    def _charged(self, action: Action, decision: Decision) -> Action:
        """With what was used by each attempt that the decision ends without its outcome."""
        for run in action.active:
            token = run.token if run.token != decision.outcome_of else None
            if token and not decision.plan.action.attempt(token) and budget_shows_usage(run):
                with suppress(Unreadable):
                    usage = RunItems(self.records, action.home, run.id).usage(at_least=run.usage)
                    if usage != run.usage:
                        action = _with_run(action, replace(run, usage=usage))
        return action

    def _writes(self, decision: Decision, before: Loaded | None, revision: str) -> list[Write]:
        plan, expect = decision.plan, before.revision if before else Expect.ABSENT
        item = action_item(plan.action, revision)
        head = Delete(item.key, expect) if decision.deletes else Put(item, expect)
        writes = [head, *self._row_writes(plan), *decision.writes]
        if plan.action.tears_down and plan.action.wake_at is None:
            writes = [Delete(item.key, expect), Delete(keys.entry(plan.action.ref))]
        if plan.abandoned:
            teardown = teardown_of(plan)
            writes.append(Put(action_item(teardown, self.records.new_token())))
            # This entry lists no action, but lets an export and its user's deletion find it.
            writes.append(self.records.put(keys.entry(teardown.ref), Entry.of(teardown)))
        writes += mirror(self.records, before.action if before else None, plan, decision.deletes)
        # What the very largest delete leaves in a pool is cleared away by that pool's waiters.
        return writes[:MAX_WRITES] if decision.deletes else writes

    def _landed(self, tries: Sequence[_Try], current: Loaded | None) -> _Try | None:
        """The try that landed though it seemed to fail, going by the revisions that it wrote."""
        revision = current.revision if current else None
        if landed := next((each for each in tries if each.revision == revision), None):
            return landed
        # A try cannot have landed while the action is still as it found it.
        written = {
            (write.key, write.item.revision): each
            for each in tries
            if each.before.revision != revision
            for write in each.decision.writes
            if isinstance(write, Put)
        }
        items = self.records.store.get(sorted({key for key, _ in written})) if written else {}
        found = (written.get((key, item.revision)) for key, item in items.items())
        return next(filter(None, found), None)

    def _announce(self, decision: Decision, before: Loaded | None) -> None:
        """Tell the queue, the log and the metrics of a decision that has been committed."""
        plan, old = decision.plan, before.action if before else None
        # Nearly every run ends within its first lease, whose end is left to the executor's sweep.
        if not (decision.deletes or (plan.start and wakes_for_a_lease(plan.action))):
            is_unsent = old and wakes_for_a_lease(old) and not wakes_for_a_lease(plan.action)
            self.wake_up(plan.action, old.wake_at if old and not is_unsent else None)
        if plan.abandoned:
            self.wake_up(teardown_of(plan), None)
        for reason, count in plan.skipped:
            log.info(
                "slots skipped", extra={**names(plan.action), "reason": reason, "count": count}
            )
        for text in plan.untold:
            log.warning(
                "%s, and nobody is told, as it has no `notify`", text, extra=names(plan.action)
            )
        if measured := _measurements(plan):
            self.metrics.record(measured)
        if self.spans:
            self.spans.add(*decision.spans)
        for follow in self.followers:
            follow(old, plan.action)

    def wake_up(self, action: Action, earlier_wake_at: datetime | None) -> None:
        """Send a wake-up that is too near for the executor to be counted on to see it in time."""
        at, now = action.wake_at, self.records.clock.now()
        if self.queue is None or at is None or at - now > COMMIT_HORIZON:
            return
        if at != earlier_wake_at or at <= now:
            try:
                self.queue.send([WakeUp(action.ref, at)], now)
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
        ref, lane, now, writes = plan.action.home, plan.action.lane, self.records.clock.now(), []
        # A child's outcome is kept as long as its parent's steps, for a replay to read.
        kept_until = (max(now, lane.ends_by) if lane else now) + self.history
        for row in plan.rows:
            writes.append(self.records.put(keys.run(ref, row.id), row, expires_at=kept_until))
            if row.status in FAILURES and not (row.dry_run or lane):
                pointer = {"user": ref.user, "action": ref.id, "run": row.id}
                expires_at = now + min(self.history, FAILURES_KEPT)
                key = failure_key(ref.user, row)
                writes.append(self.records.put(key, pointer, expires_at=expires_at))
        return list(writes)


def _with_run(action: Action, run: LiveRun) -> Action:
    active = tuple(run if each.id == run.id else each for each in action.active)
    return replace(action, active=active)


def _as_one(*plans: Plan) -> Plan:
    """Plans that were each made from the one before. A later row of the same id has grown."""
    return replace(
        plans[-1],
        rows=tuple({row.id: row for plan in plans for row in plan.rows}.values()),
        skipped=tuple(each for plan in plans for each in plan.skipped),
        abandoned=tuple(each for plan in plans for each in plan.abandoned),
        untold=tuple(each for plan in plans for each in plan.untold),
    )


def failure_key(user: str, run: Run) -> Key:
    """Where operators' list of failures, across users, points at a failed run."""
    name = timed_id(run.finished_at or run.slot, f"{user}/{run.action_id}/{run.id}")
    return Key(keys.failure_partition(crc32(name.encode()) % keys.FAILURE_SHARDS), name)


def teardowns_of(records: Records, user: str) -> Iterator[Action]:
    for entry in records.items(keys.user_partition(user), keys.ENTRY):
        ref = ActionRef(user, entry.key.sort.removeprefix(keys.ENTRY))
        if is_teardown(ref.id) and (item := records.item(keys.action(ref))):
            yield action_of(item)


def agent_writes(records: Records, job: Job, keep: bool, history: timedelta) -> list[Write]:
    """A teardown replays the handler, which needs its agent even once that is deleted."""
    if job.agent is None:
        return []
    key, expires_at = keys.of_action(job.ref, keys.KEPT_AGENT, job.run_id), job.ends_by + history
    return [records.put(key, job.agent, expires_at=expires_at) if keep else Delete(key)]


def kept_agent(records: Records, ref: ActionRef, run_id: str) -> Agent | None:
    return records.value(keys.of_action(ref, keys.KEPT_AGENT, run_id), Agent)


def names(action: Action) -> dict[str, object]:
    """The fields by which a log line names an action."""
    return {"user": action.user, "action_id": action.home.id}


def _measurements(plan: Plan) -> dict[str, float]:
    start = plan.start if plan.start and plan.start.is_new else None
    # Whether a child's failure should raise an alarm is for its parent to say.
    counts = {
        "RunsStarted": start is not None,
        "RunsSucceeded": sum(row.status == "succeeded" for row in plan.rows),
        "RunsFailed": sum(row.status in FAILURES and row.trigger != "child" for row in plan.rows),
        "NoticesUntold": len(plan.untold),
        "SlotsSkipped": sum(count for _, count in plan.skipped),
        "SlotsMissed": sum(count for reason, count in plan.skipped if reason == "missed"),
    }
    measured = {name: float(count) for name, count in counts.items() if count}
    if start and start.trigger == "schedule" and start.delay_seconds is not None:
        # A wait for a pool is as its operator meant it, and should raise no alarm.
        measured["RunDelaySeconds"] = max(0, start.delay_seconds - start.seconds_in_line)
    return measured
