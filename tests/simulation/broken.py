"""The protocol's rules, each with a patch that breaks it. The simulation must catch them all."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from rota.core.entities.action import NEVER, Action
from rota.core.errors import Unavailable
from rota.core.ids import digest, run_id
from rota.core.plan import attempts, controls, starts
from rota.core.plan import planner as turns
from rota.core.plan.planner import Planner
from rota.durable.failures import Failures
from rota.durable.replay import Past
from rota.durable.steps import Steps
from rota.durable.waits import Waits
from rota.engine.attempt import AttemptSupervisor
from rota.engine.executor import Executor
from rota.engine.worker import Worker
from rota.operations import children, durable
from rota.ports.store import Expect, Put
from rota.storage import ledger
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Ledger
from rota.storage.steps import RunItems, StoredSteps
from tests.simulation.rules import around, breaks


def _nothing(*arguments):
    return None


def _unsettled(action, now, **options):
    return Planner(action, now)


@breaks("each slot once")
def edit_decides_due_slots():
    return [patch.object(controls, "settle", _unsettled)]


@breaks("pauses hold", seed=95)
def resume_decides_due_slots():
    return [patch.object(controls, "settle", _unsettled)]


@breaks("overlap policy")
def outcome_decides_due_slots():
    return [patch.object(attempts, "decide_blocked", _nothing)]


@breaks("each slot once")
def edit_decides_jittered_slot():
    return [around(controls, "settle", lambda real, action, now, **_: real(action, now))]


@breaks("each slot once")
def schedule_starts_at_commit():
    def restart(real, planner, anchor):
        with patch.object(planner, "now", planner.now - timedelta(minutes=1)):
            real(planner, anchor)

    return [around(controls, "_restart", restart)]


@breaks("one start a plan", seed=1)
def only_wake_ups_start():
    def finish(real, action, token, outcome, now):
        plan = real(action, token, outcome, now)
        if plan.action.active or not plan.action.waiting:
            return plan
        planner = Planner(plan.action, now)
        starts._start(planner, starts._leave_queue(planner), token[::-1])
        return replace(plan, action=planner.rewoken())

    return [around(attempts, "finish", finish)]


@breaks("on time", seed=1)
def committer_sends():
    return [patch.object(Ledger, "wake_up", _nothing)]


@breaks("wake-ups do not multiply")
def no_change_sends_nothing():
    def change(real, self, *arguments, **options):
        committed = real(self, *arguments, **options)
        if not committed.changed:
            self.wake_up(committed.plan.action, None)
        return committed

    return [around(Ledger, "change", change)]


@breaks("never early")
def early_worker_waits():
    def claim(real, self, wake_up):
        soon = timedelta(0) < wake_up.at - self.ledger.records.clock.now() <= timedelta(seconds=5)
        loaded = soon and self.ledger.find(wake_up.action)
        is_current = loaded and loaded.action.wake_at == wake_up.at
        return self._claim(loaded) if is_current else real(self, wake_up)

    def wake(real, action, facts, now, token):
        at = action.wake_at or now
        return real(action, facts, at if now < at <= now + timedelta(seconds=5) else now, token)

    return [around(Worker, "claim", claim), around(starts, "wake", wake)]


@breaks("on time", seed=1)
def earlier_worker_resends():
    def claim(real, self, wake_up):
        too_early = wake_up.at - self.ledger.records.clock.now() > timedelta(seconds=5)
        return None if too_early else real(self, wake_up)

    return [around(Worker, "claim", claim)]


@breaks("wake-ups do not multiply")
def stale_wake_up_is_dropped():
    def claim(real, self, wake_up):
        is_due = wake_up.at <= self.ledger.records.clock.now()
        return real(self, wake_up._replace(at=None) if is_due else wake_up)

    return [around(Worker, "claim", claim)]


@breaks("claims are carried out", seed=2)
def revisions_are_random():
    def counted(real, decision, before, revision):
        return real(decision, before, digest(before.revision))

    # The false winner would be caught sending a wake-up, before it came to the handler.
    return [around(ledger, "_Try", counted), patch.object(Ledger, "wake_up", _nothing)]


@breaks("claims are carried out")
def claim_is_looked_for():
    def claim(real, self, loaded):
        made = real(self, loaded)
        return made if made.committed.changed else None

    return [patch.object(Ledger, "_landed", _nothing), around(Worker, "_claim", claim)]


@breaks("a request acts once", seed=14)
def request_is_looked_for():
    return [patch.object(Ledger, "_landed", _nothing)]


@breaks("a request acts once", seed=1)
def trigger_key_is_kept():
    numbers = count()
    return [patch("rota.operations.actions.digest", lambda *parts: str(next(numbers)))]


@breaks("no stale attempt", seed=1)
def outcome_needs_its_token():
    def finish(real, action, token, outcome, now):
        other = next((run.token for run in action.active if run.token), token)
        return real(action, token if action.attempt(token) else other, outcome, now)

    return [around(attempts, "finish", finish)]


@breaks("each slot once", seed=2)
def delete_ends_runs():
    return [patch.object(controls, "end", _nothing)]


@breaks("keys are not shared", seed=25)
def recreated_action_has_new_ids():
    modules = ("rota.core.entities.action", "rota.core.plan.planner")
    return [patch(f"{name}.run_id", lambda slot, _: run_id(slot, "same")) for name in modules]


@breaks("stops end runs", seed=20)
def stop_has_a_deadline():
    return [patch.object(turns, "END_AFTER_STOP", timedelta(days=1))]


@breaks("overlap policy")
def retrying_run_is_active():
    def has_room(real, action):
        return real(replace(action, active=tuple(run for run in action.active if run.token)))

    return [
        around(turns, "has_room", has_room),
        around(starts, "has_room", has_room),
        patch("rota.core.plan.slots._room", lambda action: int(not action.waiting)),
    ]


@breaks("overlap policy", seed=3)
def late_run_overlaps_only_what_it_meets():
    def skip(real, self, slots, reason, detail=""):
        real(self, slots, "overlap" if reason == "missed" else reason, detail)

    return [around(Planner, "skip", skip)]


@breaks("each run ends once", seed=4)
def revision_guards_commit():
    class Unguarded(Put):
        def __init__(self, item, expect):
            super().__init__(item)

    return [patch.object(ledger, "Put", Unguarded)]


@breaks("wake-ups do not multiply", seed=2)
def lease_runs_out():
    return [patch.object(attempts, "_reap", _nothing)]


@breaks("all drains", seed=4)
def executor_sweeps():
    return [patch.object(Executor, "_forgotten", lambda *arguments: iter(()))]


@breaks("live grant", seed=4)
def grant_is_checked():
    return [patch.object(starts, "check_grant", _nothing)]


@breaks("wake-ups do not multiply", seed=1)
def cursor_is_read():
    return [around(Heartbeat, "read", lambda real, self: replace(real(self), positions={}))]


@breaks("cursor follows sends")
def cursor_waits_for_sends():
    def send(real, self, *arguments):
        def heedless(batch, now):
            with suppress(Unavailable):
                self.queue.send(batch, now)

        return real(replace(self, queue=SimpleNamespace(send=heedless)), *arguments)

    return [around(Executor, "_send", send)]


@breaks("backfills rerun nothing", seed=14)
def backfill_reads_history():
    return [patch("rota.storage.actions.ActionReader.rows", lambda *args, **options: iter(()))]


@breaks("leases")
def lease_is_short():
    return [patch.object(starts, "FIRST_LEASE", timedelta(days=1))]


@breaks("leases", seed=1)
def lease_is_renewed():
    return [patch.object(AttemptSupervisor, "renew", _nothing)]


@breaks("leases")
def handler_ends_before_its_lease():
    return [patch.object(AttemptSupervisor, "lease_until", property(lambda self: self.deadline))]


@breaks("no saved step runs again", seed=7)
def steps_are_replayed():
    return [patch.object(StoredSteps, "load", lambda self: {})]


@breaks("no saved step runs again", seed=6)
def config_is_kept_before_a_step():
    return [patch.object(StoredSteps, "_keep_config", _nothing)]


def _overwriting(applies):
    def writes(real, self, path, step, expect, expires_at):
        return real(self, path, step, Expect.ANYTHING if applies(step) else expect, expires_at)

    return [around(RunItems, "writes", writes)]


@breaks("what is saved stands", seed=17)
def first_write_wins():
    return _overwriting(lambda step: step.kind == "step")


@breaks("what is saved stands", seed=17)
def answer_and_timeout_share_an_item():
    return _overwriting(lambda step: step.approval and step.timed_out)


@breaks("replays agree", seed=19)
def loser_takes_the_saved_result():
    def save(real, self, call, step):
        stands = real(self, call, step)
        return step if step.kind == "step" else stands

    return [around(Steps, "save", save)]


@breaks("no survived failure runs again", seed=6)
def survived_failure_is_replayed():
    return [patch.object(Failures, "next", _nothing)]


@breaks("replays agree", seed=6)
def failures_come_before_the_result():
    def next_failure(real, self, call):
        failure = real(self, call)
        return failure and not self._steps.saved[call.path].finished_at and failure

    return [around(Failures, "next", next_failure)]


@breaks("replays agree", seed=29)
def loser_follows_the_saved_failure():
    return [patch.object(Steps, "start_over", _nothing)]


@breaks("what is saved stands", seed=6)
def survived_failure_outlasts_its_attempt():
    def drop(real, self, error, within=""):
        real(self, ExceptionGroup("", [error, *(each.error for each in self._raised)]), within)

    return [around(Failures, "drop", drop)]


@breaks("a failure that ends an attempt runs again", seed=6)
def fatal_failure_is_dropped():
    return [around(Steps, "conclude", lambda real, self, outcome, *error: real(self, outcome))]


@breaks("a failure that ends an attempt runs again", seed=9)
def cause_of_a_failure_is_dropped():
    return [patch("rota.durable.failures.causes_of", lambda error: {id(error)})]


@breaks("no survived failure runs again", seed=9)
def rerun_keeps_survived_failures():
    def steps_to_keep(real, *arguments):
        return {path: step for path, step in real(*arguments).items() if step.finished_at}

    return [around(children, "steps_to_keep", steps_to_keep)]


@breaks("progress earns an attempt", seed=29)
def progress_is_not_counted_against_a_run():
    def is_last_attempt(self, run):
        return run.attempts >= self.schedule.max_attempts

    return [patch.object(Action, "is_last_attempt", is_last_attempt)]


@breaks("progress earns an attempt", seed=7)
def killed_attempt_keeps_its_progress():
    return [patch.object(RunItems, "has_progressed", lambda self, attempt: False)]


@breaks("attempts are bounded", seed=6)
def progress_needs_a_whole_replay():
    return [patch.object(Past, "unmet", property(lambda self: set(), _nothing), create=True)]


@breaks("never early", seed=7)
def sleep_lasts_its_length():
    return [around(Waits, "_sleep", lambda real, self, _, length: real(self, self._now(), length))]


@breaks("attempts are bounded", seed=6)
def resuming_uses_no_attempt():
    def start(real, planner, run, token):
        started = real(planner, run, token)
        planner.replace_run(started := replace(started, attempts=run.attempts + 1))
        return started

    return [around(starts, "_start", start)]


@breaks("no signal or answer is missed", seed=6)
def signal_or_answer_wakes_its_run():
    return [patch.object(controls, "may_await", _nothing)]


@breaks("no signal or answer is missed", seed=6)
def suspension_looks_again():
    return [patch.object(RunItems, "any_has_ended", _nothing)]


@breaks("no signal or answer is missed", seed=28)
def timeout_needs_a_later_look():
    def time_out(real, self, call, step, now):
        return real(self, call, step, self._now())

    return [around(Waits, "_unless_timed_out", time_out)]


@breaks("each signal once", seed=6)
def signal_is_taken_with_its_step():
    def save(real, self, path, step, *also):
        if also:
            self._records.store.commit(also)
        return real(self, path, step)

    return [around(StoredSteps, "_try", save)]


@breaks("each signal once", seed=8)
def signals_queue():
    def write(real, self, signal, unread, expires_at):
        return real(self, signal, [], expires_at)

    return [around(RunItems, "signal_write", write)]


@breaks("a request acts once", seed=6)
def signal_key_is_kept():
    numbers = count()
    return [patch.object(durable, "digest", lambda *parts: str(next(numbers)))]


@breaks("waits end", seed=6)
def wait_wakes_at_its_end():
    return [patch.object(attempts, "resumes_at", lambda wait: NEVER)]


@breaks("waits end", seed=7)
def max_duration_ends_a_wait():
    return [patch.object(Action, "ends_by", lambda self, run: run.slot + timedelta(days=30))]


@breaks("reruns go on", seed=8)
def rerun_copies_steps():
    return [patch.object(children, "steps_to_keep", lambda *arguments: {})]


@breaks("reruns go on", seed=16)
def rerun_repeats_timed_out_waits():
    return [patch.object(children, "steps_to_keep", lambda steps, *arguments: steps)]


@breaks("keys are not shared", seed=9)
def rerun_keeps_step_keys():
    def begin_with(real, self, kept, *arguments):
        real(self, replace(kept, step_keys=self._run_id), *arguments)

    return [around(RunItems, "begin_with", begin_with)]
