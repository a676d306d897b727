"""The checks on what is inside runs: steps, failures, progress, waits, signals and reruns."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import timedelta

from rota.core.entities.step import Signal, Step
from rota.ports.store import Delete
from rota.storage import keys
from rota.storage.records import decode
from tests.simulation.checks.step import require

ONCE = "no saved step runs again"
AGREE = "replays agree"
SURVIVED = "no survived failure runs again"
RETRIED = "a failure that ends an attempt runs again"
BOUNDED = "attempts are bounded"
PROGRESS = "progress earns an attempt"
STANDS = "what is saved stands"
EACH_SIGNAL = "each signal once"
NOT_MISSED = "no signal or answer is missed"
WAITS_END = "waits end"
RERUNS = "reruns go on"
# The longest `max_duration` that the operators set.
_LONGEST_RUN = timedelta(minutes=10)


@dataclass
class Inside:
    """What one run has stored, and what its handlers have met."""

    steps: dict = field(default_factory=dict)
    # By name, when each finished step was saved.
    saved_at: dict = field(default_factory=dict)
    # By key, each unread signal's data and when it was stored.
    unread: dict = field(default_factory=dict)
    sent: set = field(default_factory=set)
    seen: dict = field(default_factory=dict)
    step_keys: dict = field(default_factory=dict)
    sleeps_end: dict = field(default_factory=dict)
    # By a step's name and which try it was, when a handler first caught its failure, and what.
    survived: dict = field(default_factory=dict)
    # By a failure's message, when it had ended an attempt.
    fatal: dict = field(default_factory=dict)
    # The attempts that may have made progress; and, for those that surely did, when.
    may_have_progressed: set = field(default_factory=set)
    progressed_at: dict = field(default_factory=dict)
    is_rerun: bool = False


class Durable:
    def __init__(self, loop, counts):
        self._loop, self._counts = loop, counts
        self._runs = defaultdict(Inside)
        self._key_owners = {}
        self.on_wait = None

    def committed(self, actor, writes):
        own = [each for each in writes if each.key.sort.startswith((keys.STEP, keys.SIGNAL))]
        if not own:
            return
        name = keys.action_ref(own[0].key.partition).id, own[0].key.sort.split("#")[1]
        run, taken, given = self._runs[name], [], []
        is_copy = any(each.key.sort.startswith(keys.KEPT) for each in writes)
        if is_copy:
            # A rerun's first items are written again after a lost reply.
            run.unread, run.sent = {}, set()
        for write in own:
            if isinstance(write, Delete):
                require(write.key == next(iter(run.unread), None), EACH_SIGNAL, "{}: order", name)
                taken.append(run.unread.pop(write.key)[0])
            elif write.key.sort.startswith(keys.SIGNAL):
                self._signal_stored(run, write.key, decode(write.item, Signal))
            else:
                step = decode(write.item, Step)
                self._step_stored(name, write.key, step, is_copy=is_copy)
                if step.kind in ("step", "poll") and step.finished_at and not is_copy:
                    self._note_progress(actor, run, step)
                if step.kind == "signal" and step.finished_at and not step.timed_out:
                    given.append(step.result)
        require(is_copy or taken == given, EACH_SIGNAL, "{} took {} for {}", name, taken, given)

    def _signal_stored(self, run, key, signal):
        require(key not in run.unread, EACH_SIGNAL, "{} took the place of another", signal.data)
        require(signal.data not in run.sent, "a request acts once", "signal {} again", signal.data)
        run.unread[key] = signal.data, self._loop.now()
        run.sent.add(signal.data)
        self._counts["signals"] += 1

    def _step_stored(self, name, key, step, *, is_copy):
        run = self._runs[name]
        earlier, run.steps[key] = run.steps.get(key), step
        if earlier and earlier != step:
            ends_it = step.finished_at and not earlier.finished_at
            is_open = step.kind == "step" and not earlier.finished_at
            require(ends_it or is_open, STANDS, "{}: {} was written again", name, step.name)
            lost = "".join(each.text for each in earlier.failures if each not in step.failures)
            kept = all(message not in lost for _, message in run.survived.values())
            require(kept, STANDS, "{}: {} lost a survived failure", name, step.name)
        if step.finished_at:
            run.saved_at.setdefault(step.name, self._loop.now())
        if is_copy:
            return
        if step.finished_at:
            self._counts[f"saved {step.kind}s{' timed out' * step.timed_out}"] += 1
        elif step.kind in ("approval", "signal"):
            self.on_wait(*name, step)
        if step.kind == "signal" and step.timed_out:
            in_time = [data for data, at in run.unread.values() if at < step.until]
            require(not in_time, NOT_MISSED, "{} timed out beside signal {}", name, in_time)

    def _note_progress(self, actor, run, step):
        """What a rival saved after the handler's claim, it may or may not have seen."""
        outermost = (each for key, each in run.steps.items() if "/" not in key.sort)
        unmet = {each.name for each in outermost if each.kind == "step"} - actor.met
        if all(run.saved_at.get(name, actor.since) >= actor.since for name in unmet):
            run.may_have_progressed.add(actor.attempt)
        else:
            self._counts["steps that were no progress"] += 1
        # A rerun may also have waits that are still to be met.
        if step.kind == "step" and not (unmet or run.is_rerun):
            run.progressed_at.setdefault(actor.attempt, self._loop.now())

    def took(self, step):
        """Take a commit to an action."""
        earlier = {run.id: run for run in step.before.active}
        for run in step.before.active:
            if run.token and (inside := self._runs.get((step.before.id, run.id))):
                self._check_credit(step, run, inside)
        for run in step.active:
            if run.progressed_in:
                is_earned = (
                    run.progressed_in in self._runs[step.before.id, run.id].may_have_progressed
                )
                require(is_earned, BOUNDED, "{} saved no step that was progress", run.id)
            if run.token is None:
                self._check_wait(step, run)
        for run in step.started:
            if (last := earlier.get(run.id)) and not (last.token or last.errors):
                require(run.attempts == 1, BOUNDED, "{} paid to resume", run.id)
        for run in step.after.triggered if step.after else ():
            if run.rerun_of and run not in step.before.triggered:
                self._check_rerun(step, run)

    def _check_credit(self, step, run, inside):
        """However an attempt ends, the progress that it had saved by then counts."""
        after = next((each for each in step.active if each.id == run.id), None)
        has_progressed = inside.progressed_at.get(run.attempts, step.since) < step.since
        if not has_progressed or run.stop_requested_at or (after and after.token == run.token):
            return
        outcome, most = step.actor.outcome, step.before.schedule.max_attempts
        if after:
            counts = after.progressed_in == run.attempts
            require(counts, PROGRESS, "attempt {} of {} was not credited", run.attempts, run.id)
            self._counts["attempts earned"] += run.attempts >= most and after.errors != run.errors
        elif outcome and outcome.kind == "try_again" and step.actor.held[1] == run.id:
            gave_up = any(row.id == run.id and row.status == "failed" for row in step.rows)
            require(most == 1 or not gave_up, PROGRESS, "{} ran out of attempts", run.id)

    def _check_wait(self, step, run):
        inside, wait = self._runs[step.before.id, run.id], run.waiting_for
        if self.on_wait:
            ends_by = run.started_at + _LONGEST_RUN
            require(step.since <= ends_by, WAITS_END, "{} outlived its max_duration", run.id)
        if wait is None or run.until <= step.at:
            return
        # One that waits for a paused agent looks again later.
        suspends = step.actor.outcome and step.actor.held[1] == run.id
        if step.before.definition.agent_id and not suspends:
            return
        latest = max(step.at, wait.next_look_at or wait.until) + timedelta(milliseconds=1)
        wakes = step.after.wake_at and step.after.wake_at <= latest
        require(wakes, WAITS_END, "{} will not wake at {}", run.id, latest)
        waits = [each for each in inside.steps.values() if each.kind == wait.kind]
        if wait.kind in ("signal", "approval"):
            is_open = any(not each.finished_at for each in waits)
            has_come = not is_open or (wait.kind == "signal" and inside.unread)
            require(not has_come, NOT_MISSED, "{} waits for a {} that came", run.id, wait.kind)

    def _check_rerun(self, step, run):
        old, new = (self._runs[step.before.id, each] for each in (run.rerun_of, run.id))
        new.is_rerun = True
        self._counts["reruns"] += 1
        waits = (each for each in new.steps.values() if each.kind != "step")
        ended = all(each.finished_at and not each.timed_out for each in waits)
        began = step.actor.began_at
        new.fatal = {message: at for message, at in old.fatal.items() if at < began}
        require(ended, RERUNS, "{} keeps a wait that came to nothing", run.id)
        if step.actor.reruns_whole:
            new.step_keys = old.step_keys
            new.survived = {key: each for key, each in old.survived.items() if each[0] < began}
            done = {name for name, at in old.saved_at.items() if "work" in name and at < began}
            require(done <= new.saved_at.keys(), RERUNS, "{} lacks some of {}", run.id, done)

    def body_began(self, actor, job, name, turn, key):
        """The handler's `since` is its claim. What a rival saved after that, it may not see."""
        run = self._runs[job.action_id, job.run_id]
        is_new = run.saved_at.get(name, actor.since) >= actor.since
        require(is_new, ONCE, "{} of {} in {}", name, job.run_id, job.action_id)
        caught_at, _ = run.survived.get((name, turn), (actor.since, None))
        require(caught_at >= actor.since, SURVIVED, "try {} of {} of {}", turn, name, job.run_id)
        same = run.step_keys.setdefault(name, key) == key
        own = self._key_owners.setdefault(key, (run.step_keys, name))
        is_own = own[0] is run.step_keys and own[1] == name
        require(same and is_own, "keys are not shared", "{} of {}", name, job.run_id)

    def survived(self, job, name, turn, message):
        survived = self._runs[job.action_id, job.run_id].survived
        self._counts[f"survived failures{' replayed' * ((name, turn) in survived)}"] += 1
        survived.setdefault((name, turn), (self._loop.now(), message))

    def ended_by(self, job, messages):
        """The attempt has concluded, and the store took all that it saved."""
        for message in messages:
            self._runs[job.action_id, job.run_id].fatal.setdefault(message, self._loop.now())
            self._counts["failures that ended attempts"] += 1

    def failed(self, actor, job, name, message):
        ended_at = self._runs[job.action_id, job.run_id].fatal.get(message, actor.since)
        require(ended_at >= actor.since, RETRIED, "{} of {} only failed again", name, job.run_id)

    def saw(self, job, name, value):
        same = self._runs[job.action_id, job.run_id].seen.setdefault(name, value) == value
        require(same, AGREE, "{} of {} in {}", name, job.run_id, job.action_id)

    def sleep_began(self, job, name, seconds):
        end = self._loop.now() + timedelta(seconds=seconds)
        self._runs[job.action_id, job.run_id].sleeps_end.setdefault(name, end)

    def sleep_ended(self, job, name):
        run = self._runs[job.action_id, job.run_id]
        slept = run.is_rerun or run.sleeps_end[name] <= self._loop.now()
        require(slept, "never early", "{} of {} was cut short", name, job.run_id)

    def signalled(self, action_id, run_id, data):
        require(data in self._runs[action_id, run_id].sent, EACH_SIGNAL, "{} was not kept", data)

    def answered(self, action_id, run_id, name, approved):
        [step] = [
            each for each in self._runs[action_id, run_id].steps.values() if each.name == name
        ]
        stands = not step.timed_out and json.loads(step.result)["approved"] == approved
        require(stands, STANDS, "the answer to {} of {} was not kept", name, run_id)
        self._counts["answers"] += 1
