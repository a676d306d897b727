"""The checks on what is inside runs: steps, waits, signals, answers and reruns."""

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
    is_rerun: bool = False


class Durable:
    def __init__(self, loop, counts):
        self._loop, self._counts = loop, counts
        self._runs = defaultdict(Inside)
        self._key_owners = {}
        self.on_wait = None

    def committed(self, writes):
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
            require(ends_it, STANDS, "{}: {} was written again", name, step.name)
        if step.finished_at:
            run.saved_at.setdefault(step.name, self._loop.now())
        if is_copy:
            return
        if step.finished_at:
            self._counts[f"saved {step.kind}s{' timed out' * step.timed_out}"] += 1
        elif step.kind != "poll":
            self.on_wait(*name, step)
        if step.kind == "signal" and step.timed_out:
            in_time = [data for data, at in run.unread.values() if at < step.until]
            require(not in_time, NOT_MISSED, "{} timed out beside signal {}", name, in_time)

    def took(self, step):
        """Take a commit to an action."""
        earlier = {run.id: run for run in step.before.active}
        for run in step.active:
            saved = self._runs[step.before.id, run.id].steps.values() if run.progressed_in else ()
            is_earned = not run.progressed_in or run.progressed_in in (s.progress_of for s in saved)
            require(is_earned, "attempts are bounded", "{} saved no step that was progress", run.id)
            if run.token is None:
                self._check_wait(step, run)
        for run in step.started:
            if (last := earlier.get(run.id)) and not (last.token or last.errors):
                require(run.attempts == 1, "attempts are bounded", "{} paid to resume", run.id)
        for run in step.after.triggered if step.after else ():
            if run.rerun_of and run not in step.before.triggered:
                self._check_rerun(step, run)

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
        ended = all(each.finished_at and not each.timed_out for each in new.steps.values())
        require(ended, RERUNS, "{} keeps a wait that came to nothing", run.id)
        if step.actor.reruns_whole:
            new.step_keys = old.step_keys
            began = step.actor.began_at
            done = {name for name, at in old.saved_at.items() if "work" in name and at < began}
            require(done <= new.saved_at.keys(), RERUNS, "{} lacks some of {}", run.id, done)

    def body_began(self, actor, job, name, key):
        """The handler's `since` is its claim. What a rival saved after that, it may not see."""
        run = self._runs[job.action_id, job.run_id]
        is_new = run.saved_at.get(name, actor.since) >= actor.since
        require(is_new, ONCE, "{} of {} in {}", name, job.run_id, job.action_id)
        same = run.step_keys.setdefault(name, key) == key
        own = self._key_owners.setdefault(key, (run.step_keys, name))
        is_own = own[0] is run.step_keys and own[1] == name
        require(same and is_own, "keys are not shared", "{} of {}", name, job.run_id)

    def saw(self, job, name, value):
        same = self._runs[job.action_id, job.run_id].seen.setdefault(name, value) == value
        require(same, "replays agree", "{} of {} in {}", name, job.run_id, job.action_id)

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
