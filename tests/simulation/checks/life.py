"""The checks on one action's runs, from its creation to its deletion."""

from dataclasses import replace
from datetime import timedelta

from rota.timing import Timetable
from tests.simulation.checks import overlap, wake_ups
from tests.simulation.checks.grid import moment, seconds
from tests.simulation.checks.slots import Account
from tests.simulation.checks.step import require

ON_TIME = timedelta(seconds=2)
_LONGEST_LEASE = timedelta(minutes=2)


class Life:
    def __init__(self, action, since, at, *, calm):
        self.action = action
        self.account = Account(action, since, at)
        # By run id, the actor whose attempt holds the run.
        self.holders = {}
        self._calm = calm
        self._edited_at = self._changed_at = at
        self._most_attempts = action.schedule.max_attempts
        self._ended = set()
        self._succeeded = set()
        self._requests = set()
        # Slots that may no longer start, with the check that says so.
        self._barred = {}

    def take(self, step):
        self._bar_slots(step)
        self._check_claims(step)
        self.account.take(step)
        self._check_ends(step)
        overlap.check(step)
        if step.after:
            self._check_triggers(step)
            self._check_starts(step)
            self._check_wake_at(step)
            self._most_attempts = max(self._most_attempts, step.after.schedule.max_attempts)
        self._edited_at = step.at if step.edits else self._edited_at
        self.action, self._changed_at = step.after, step.at

    def due_at(self, slot):
        action = self.action
        if not action.schedule.jitter:
            return slot
        timetable = Timetable(action.schedule.rule, action.anchor)
        return slot + timetable.delay(f"{action.user}/{action.id}", slot, action.schedule.jitter)

    def _bar_slots(self, step):
        before, blocked_until = step.before, overlap.skips_until(step.before)
        if before.next_slot is None or not (before.pauses or blocked_until):
            return
        undecided = [slot for slot in self.account.open if slot >= seconds(before.next_slot)]
        for slot in map(moment, [*undecided, *self.account.unnamed_through(step.since)]):
            if (due_at := self.due_at(slot)) > step.since:
                continue
            if any(pause.covers(slot) for pause in before.pauses):
                self._barred[slot] = "pauses hold"
            elif blocked_until and due_at < blocked_until:
                self._barred[slot] = overlap.CHECK

    def _check_claims(self, step):
        """A claim ends by its own attempt's outcome, by its time running out, or by force."""
        actor, check = step.actor, "no stale attempt"
        if actor.outcome:
            life, run_id = actor.held
            holds = life is self and self.holders.get(run_id) is actor
            require(holds, check, "an attempt at {} committed after losing its claim", run_id)
        for run in step.active:
            is_short = run.token is None or run.until <= step.at + _LONGEST_LEASE
            require(is_short, "leases", "{} is held until {}", run.id, run.until)
        kept = {(run.id, run.token) for run in step.active}
        rows = {row.id: row for row in step.rows}
        for run in step.before.active:
            if run.token is None or (run.id, run.token) in kept:
                continue
            holder, row = self.holders.pop(run.id), rows.get(run.id)
            forced = step.after is None or (row and row.status == "terminated")
            fair = holder is actor or forced or overlap.claim_ends(run) <= step.at
            require(fair, check, "{} lost its claim before its time", run.id)
            if row and row.status == "succeeded":
                true = holder is actor and actor.outcome and actor.outcome.result == row.result
                require(true, check, "{} has a result that its attempt did not give", run.id)

    def _check_ends(self, step):
        after, check = step.after, "each run ends once"
        live = {run.id for run in (*after.active, *after.triggered)} if after else set()
        rows = {row.id for row in step.rows}
        for run in (*step.before.active, *step.before.triggered):
            # A scheduled run may end as part of a stretch, which the account follows.
            kept = run.id in live or run.id in rows or run.trigger == "schedule"
            require(kept, check, "{} vanished", run.id)
        for row in step.rows:
            require(row.status not in ("pending", "running"), check, "{} is not over", row.id)
            once = row.trigger == "schedule" or row.id not in self._ended
            require(once, check, "{} ended twice", row.id)
            self._ended.add(row.id)
            if row.status == "succeeded" and row.trigger != "manual":
                self._succeeded.add(row.slot)
        require(live.isdisjoint(self._ended), check, "an ended run is live: {}", live)
        for run in step.active:
            overdue = run.stop_requested_at and overlap.claim_ends(run) <= step.since
            require(not overdue, "stops end runs", "{} outlived its stop request", run.id)

    def _check_triggers(self, step):
        for run in step.after.triggered:
            if run not in step.before.triggered:
                request = run.id if run.rerun_of else run.input["request"]
                require(request not in self._requests, "a request acts once", "{} again", request)
                self._requests.add(request)

    def _check_starts(self, step):
        by_one_worker = len(step.started) <= (
            step.actor.role == "worker" and not step.actor.outcome
        )
        require(by_one_worker, "one start a plan", "a {} started too much", step.actor.role)
        earlier = {run.id: run for run in step.before.active}
        for run in step.started:
            self.holders[run.id] = step.actor
            step.actor.claim, step.actor.claimed_at = (self, run), step.at
            within = run.attempts_without_progress <= self._most_attempts
            require(within, "attempts are bounded", "{} has attempt {}", run.id, run.attempts)
            if last := earlier.get(run.id):
                require(last.until <= step.at, "never early", "{} cut its wait short", run.id)
            elif run.trigger == "schedule":
                self._check_scheduled_start(step, run)
            elif run.trigger == "backfill":
                self._check_backfill_start(step, run)

    def _check_scheduled_start(self, step, run):
        # An edit decides a slot that is inside its jitter, and so releases it.
        due_at = run.slot if self._edited_at >= run.slot else self.due_at(run.slot)
        require(due_at <= step.at, "never early", "{} started before {}", run.id, due_at)
        check = self._barred.get(run.slot)
        excused = check == overlap.CHECK and run.catching_up
        require(not check or excused, check, "{} should have been skipped", run.id)
        paused = any(each.covers(step.since) and each.covers(step.at) for each in step.after.pauses)
        require(not paused, "pauses hold", "{} started in a pause", run.id)
        if self._calm:
            stops = [at for at in map(overlap.claim_ends, step.before.active) if at <= step.at]
            could_start = max(self.due_at(run.slot), self._changed_at, *stops)
            require(step.at - could_start <= ON_TIME, "on time", "{} started late", run.id)

    def _check_backfill_start(self, step, run):
        backfill, check = step.after.backfill, "backfills rerun nothing"
        require(run.slot <= step.at, "never early", "{} is not past", run.id)
        require(backfill.start <= run.slot <= backfill.end, check, "{} is out of range", run.id)
        fresh = backfill.force or run.slot not in self._succeeded
        require(fresh, check, "the slot of {} had succeeded", run.id)

    def _check_wake_at(self, step):
        wake_at, owed_at = step.after.wake_at, step.before.wake_at
        # A signal for a run that is not waiting leaves the action as it was.
        is_fresh = not wake_at or wake_at >= step.since or step.after == step.before
        require(is_fresh, "on time", "wakeAt {} is past", wake_at)
        if step.actor.role == "worker" and wake_at and wake_at <= step.at and not step.rows:
            moved = replace(step.after, wake_at=owed_at) != step.before
            require(moved, wake_ups.CHECK, "a wake-up did nothing but call for another")
        if self._calm and owed_at:
            late = step.at - max(owed_at, self._changed_at)
            require(late <= ON_TIME, "on time", "the wake-up for {} was {} late", owed_at, late)
