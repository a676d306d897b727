"""How many runs start on time over a day without faults, on a model of AWS's timing."""

import argparse
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from random import Random

from rota.adapters.aws.sqs import warming_time
from rota.core.entities.run import Outcome, Run
from rota.core.limits import RENEW_AFTER
from rota.core.submission import Submission
from rota.ports.runtime import delay_seconds
from rota.storage import keys
from rota.storage.records import decode
from rota.timing import format_time
from scripts.template import load
from tests.simulation.loop import START, Actor, Loop
from tests.simulation.operators import CALLER
from tests.simulation.store import MemoryStore
from tests.simulation.world import assemble, silence

ON_TIME = 2
_FIRST_BATCHES = 5
_MORE_BATCHES_A_SECOND = 5
_CALL_SECONDS = (0.005, 0.025)
# From the executor's call to a worker's start, and between two of its calls.
_INVOKE_SECONDS, _INVOKE_GAP_SECONDS = (0.02, 0.08), 0.003
_COLD_START_SECONDS = (1, 3)
_IDLE_SECONDS = (5 * 60, 7 * 60)
_LIFE_SECONDS = (2 * 3600, 3 * 3600)
_HANDLER_SECONDS = (2, 60)
# Time for the first tick to see the new actions, and for the last runs to start.
_MARGIN = 600
# Of 1,000 schedules, how many follow each rule.
_MIX = {
    "*/5 * * * *": 5,
    "*/15 * * * *": 15,
    "0 * * * *": 100,
    "every 90m": 30,
    "every 6h": 100,
    "0 {hour} * * *": 550,
    "0 {hour} * * 1-5": 100,
    "0 {hour} * * {day}": 100,
}


@dataclass(frozen=True)
class Figures:
    slots: int
    runs: int
    # Of the runs. Read it beside `skipped`: a slot that never ran was not late.
    on_time_share: float
    skipped: dict[str, int]
    p99_delay_seconds: float
    messages_per_run: float
    most_workers_at_once: int
    cold_share: float
    warmings_per_run: float
    # What is paid for beside runs: every cold start, and the time that warming takes.
    idle_seconds_per_run: float


class _SlowStore(MemoryStore):
    def __init__(self, loop, random):
        super().__init__(shards=8)
        self._loop, self._random, self.is_slow = loop, random, False

    def get(self, keys):
        self.wait()
        return super().get(keys)

    def commit(self, writes):
        self.wait()
        return super().commit(writes)

    def wait(self):
        if self.is_slow:
            self._loop.sleep(self._random.uniform(*_CALL_SECONDS))


class _Lambda:
    """The queue and its workers. Each wake-up has a worker to itself, which is the worst case."""

    def __init__(self, loop, random, wait, most):
        self._loop, self._random, self._wait = loop, random, wait
        self.most = most
        self._visible = deque()
        self._busy, self._ramping = 0, False
        # For each idle worker, the latest used last: when it is reclaimed, and when it retires.
        self._warm = []
        self.wake = None
        self.messages = self.most_busy = self.cold_runs = self.warmings = self.idle_seconds = 0

    def send(self, wake_ups, now):
        self._wait()
        self.messages += len(wake_ups)
        for wake_up in wake_ups:
            self._loop.after(delay_seconds(wake_up, now), self._arrive, wake_up)

    def warm(self, count):
        work = partial(self._stay_busy, self._loop.now() + warming_time(count))
        for number in range(count):
            delay = number * _INVOKE_GAP_SECONDS + self._random.uniform(*_INVOKE_SECONDS)
            self._loop.after(delay, self._loop.spawn, Actor("warming"), work)
        self.warmings += count
        # The executor's own.
        self.idle_seconds += count * _INVOKE_GAP_SECONDS + _CALL_SECONDS[1]

    def _stay_busy(self, until):
        retires_at = self._warm_worker() or self._cold_start()
        self._idle(max(_CALL_SECONDS[0], (until - self._loop.now()).total_seconds()))
        self._free(retires_at)

    def _arrive(self, wake_up):
        self._visible.append(wake_up)
        self._loop.after(0, self._poll)

    def _poll(self):
        """Past the first few, a poller that finds nothing is lost, and must be ramped up again."""
        while self._visible and self._busy < min(_FIRST_BATCHES, self.most):
            self._invoke()
        if self._visible and self._busy < self.most and not self._ramping:
            self._ramping = True
            self._loop.after(1 / _MORE_BATCHES_A_SECOND, self._ramp)

    def _ramp(self):
        self._ramping = False
        if self._visible and self._busy < self.most:
            self._invoke()
        self._poll()

    def _invoke(self):
        self._busy += 1
        self.most_busy = max(self.most_busy, self._busy)
        actor = Actor("worker", self._visible.popleft())
        self._loop.spawn(actor, partial(self._work, actor.message), self._ended)

    def _work(self, wake_up):
        if not (retires_at := self._warm_worker()):
            self.cold_runs += 1
            retires_at = self._cold_start()
        self.wake(wake_up)
        self._free(retires_at)

    def _free(self, retires_at):
        self._warm.append((min(retires_at, self._within(_IDLE_SECONDS)), retires_at))

    def _warm_worker(self):
        while self._warm:
            gone_at, retires_at = self._warm.pop()
            if gone_at > self._loop.now():
                return retires_at
        return None

    def _cold_start(self):
        self._idle(self._random.uniform(*_COLD_START_SECONDS))
        return self._within(_LIFE_SECONDS)

    def _idle(self, seconds):
        self.idle_seconds += seconds
        self._loop.sleep(seconds)

    def _within(self, seconds):
        return self._loop.now() + timedelta(seconds=self._random.uniform(*seconds))

    def _ended(self, actor):
        assert not actor.failed
        self._busy -= 1
        if self._visible:
            self._invoke()


class _Runner:
    def __init__(self, loop, random):
        self._loop, self._random = loop, random
        self.starts = []

    def run(self, job, supervisor):
        self.starts.append((job.action_id, job.slot, self._loop.now()))
        left = self._random.uniform(*_HANDLER_SECONDS)
        while left > (renew_after := RENEW_AFTER.total_seconds()):
            self._loop.sleep(renew_after)
            supervisor.check()
            left -= renew_after
        self._loop.sleep(left)
        return Outcome("succeeded", result={})


def measure(concurrency, warms=True, *, schedules=10_000, hours=24, seed=0):
    loop, random = Loop(), Random(seed)
    store, runner = _SlowStore(loop, random), _Runner(loop, random)
    queue = _Lambda(loop, random, store.wait, concurrency)
    app = assemble(loop, random, store, queue, runner)
    app.executor = replace(app.executor, workers=queue if warms else None)
    queue.wake = app.worker.wake
    first = START + timedelta(seconds=_MARGIN)
    last = first + timedelta(hours=hours, seconds=-1)
    submissions = (_submission(f"a{n}", random, first, last) for n in range(schedules))
    actions = {each.id: app.operations.actions.submit(CALLER, each)[0] for each in submissions}
    store.is_slow = True
    # The last slots' jitter is up to half an hour.
    minutes = (2 * _MARGIN) // 60 + 60 * hours + 30
    for minute in range(minutes):
        at = 60 * minute + random.uniform(0, 59.999)
        loop.after(at, loop.spawn, Actor("tick"), app.executor.tick)
    with silence(), closing(loop):
        loop.run_for(60 * minutes)
    delays = sorted(
        (at - actions[name].due_at(slot)).total_seconds()
        for name, slot, at in runner.starts
        if slot <= last
    )
    slots = sum(action.timetable.count(first, last) for action in actions.values())
    return Figures(
        slots=slots,
        runs=len(delays),
        on_time_share=sum(0 <= delay <= ON_TIME for delay in delays) / len(delays),
        skipped=_skipped(store, last),
        p99_delay_seconds=delays[len(delays) * 99 // 100],
        messages_per_run=queue.messages / len(runner.starts),
        most_workers_at_once=queue.most_busy,
        cold_share=queue.cold_runs / len(runner.starts),
        warmings_per_run=queue.warmings / len(runner.starts),
        idle_seconds_per_run=queue.idle_seconds / len(runner.starts),
    )


def _skipped(store, last):
    """Slots by reason, of the rows that begin by `last`."""
    reasons = Counter()
    for key, item in store.items.items():
        if key.sort.startswith(keys.RUN) and (row := decode(item, Run)).reason and row.slot <= last:
            reasons[row.reason] += row.count
    return dict(reasons)


def default_concurrency():
    return load()["Parameters"]["WorkerConcurrency"]["Default"]


def _submission(action_id, random, first, last):
    [rule] = random.choices([*_MIX], [*_MIX.values()])
    rule = rule.format(hour=random.randrange(24), day=random.randrange(7))
    is_interval = rule.startswith("every")
    # Intervals begin whenever they were made, not on the hour.
    start = first + timedelta(seconds=random.uniform(0, (last - first).total_seconds() / 4))
    schedule = {
        "every" if is_interval else "cron": rule,
        "jitter": random.choice(["5m", "15m", "30m"]),
        "start_at": format_time(start.replace(microsecond=0) if is_interval else first),
    }
    config = {"scheduledType": "simulated", "schedule": schedule}
    return Submission.read({"id": action_id, "taskConfig": config})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency", type=int, nargs="+", default=[default_concurrency()])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--hours", type=int, default=24)
    options = parser.parse_args()
    for most in options.concurrency:
        figures = measure(most, schedules=options.schedules, hours=options.hours, seed=options.seed)
        print(
            f"At most {most} workers, {figures.most_workers_at_once} at the peak: "
            f"{figures.on_time_share:.3%} of {figures.runs:,} runs started within {ON_TIME} s, "
            f"p99 {figures.p99_delay_seconds:.2f} s; {figures.cold_share:.1%} met a cold start; "
            f"{figures.slots:,} slots, skipped: {figures.skipped or 'none'}; "
            f"{figures.messages_per_run:.2f} messages a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
