"""Kill workers at random while actions fall due, then check that no promise was broken."""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from rota.adapters.clocks import SystemClock
from rota.adapters.processes.tree import children_of
from tests.chaos import fleets
from tests.chaos.audit import audit, audit_errand
from tests.chaos.crowd import Crowd
from tests.chaos.owner import Owner
from tests.support.aws import Aws
from tests.support.journal import Journal, is_alive, until, wait_for_death

WORKERS = 4
MINUTE = timedelta(minutes=1)
# Past any lease and back-off, and far enough for the executor's sweep.
RECOVERY_STEP = timedelta(minutes=10)
RECOVERY_ROUNDS = 8
LONG_PATIENCE = 300


@dataclass(frozen=True)
class Storm:
    actions: int
    slots_each: int
    # The actions' first slots are spread over this long; each has another every minute.
    spread_seconds: int
    kills: int
    # More actions, each with one run that has steps and waits.
    errands: int
    # And more, whose runs fall due in waves and need a place in one pool.
    crowd: int
    seed: int = 1

    @property
    def seconds(self):
        return self.spread_seconds + 60 * (self.slots_each - 1)


class Chaos:
    def __init__(self, fleet, storm, folder):
        self.fleet, self.storm = fleet, storm
        self.journal = Journal(folder / "journal")
        self.log = folder / "workers.log"
        self.random = random.Random(storm.seed)
        self.workers, self.bereaved, self.figures = [], set(), Counter()
        self.tick_at = time.monotonic()
        self.crowd = Crowd(fleet.world, folder, storm.crowd)
        self.owner = Owner(fleet.world, self.random, [f"e{n}" for n in range(storm.errands)])

    def run(self):
        """The figures, and each broken promise."""
        slots = self._create_actions()
        try:
            self.workers = [self._start(self.fleet.command) for _ in range(WORKERS)]
            self._kill_at_random()
            for worker in self.workers:
                worker.terminate()
            for worker in self.workers:
                worker.wait(LONG_PATIENCE)
            runs, errands = self._recover(len(slots))
        finally:
            for worker in self.workers:
                worker.kill()
                worker.wait()
        return self._judge(slots, runs, errands)

    def _create_actions(self):
        world, storm, slots = self.fleet.world, self.storm, []
        began = world.clock.time = SystemClock().now().replace(microsecond=0)
        for number in range(storm.actions):
            first = began + timedelta(seconds=1 + number * storm.spread_seconds // storm.actions)
            times = [f"{first + n * MINUTE:%FT%TZ}" for n in range(storm.slots_each)]
            schedule = {"every": "1m", "startAt": times[0], "endAt": times[-1]}
            self._create(f"a{number}", "act", schedule, do="work")
            slots += [(f"a{number}", each) for each in times]
        for number, action_id in enumerate(self.owner.told):
            at = began + timedelta(seconds=1 + number * storm.spread_seconds // storm.errands)
            self._create(action_id, "errand", {"at": f"{at:%FT%TZ}"})
        waves = [began + timedelta(seconds=2 + at) for at in range(0, storm.seconds, 20)]
        self.crowd.gather(waves, self.random)
        return slots

    def _create(self, action_id, handler, schedule, **config):
        schedule |= {"overlapPolicy": "allow", "catchUp": "all"}
        schedule |= {"timeout": "20s", "maxAttempts": 10, "retryDelay": "1s"}
        config |= {"journal": str(self.journal.path), "seconds": self.random.uniform(0, 0.6)}
        self.fleet.world.create(action_id, schedule, type=handler, config=config)

    def _start(self, command):
        with self.log.open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def _kill_at_random(self):
        gap = self.storm.seconds / self.storm.kills
        until(lambda: self._tick() or self.journal.entries(), "the first run", LONG_PATIENCE)
        for number in range(self.storm.kills):
            # Every other kill is aimed at a worker in mid-run. The rest may land anywhere.
            started = [each for each in self.workers if children_of(each.pid)] or self.workers
            victim = (number % 2 == 0 and self._busy_worker()) or self.random.choice(started)
            self._kill(victim, with_server=self.random.random() < 1 / 3)
            self.owner.look(SystemClock().now(), eagerness=0.5)
            time.sleep(self.random.uniform(0, 2 * gap))
            self._tick()

    def _tick(self):
        """At most once a minute."""
        if time.monotonic() >= self.tick_at:
            self.tick_at = time.monotonic() + 60
            self.fleet.tick()

    def _busy_worker(self):
        def find():
            # A handler in mid-run has a child.
            began = self.journal.entries("began", "step began")
            servers = {each.server for each in began if is_alive(each.pids[1])}
            return next((each for each in self.workers if children_of(each.pid) & servers), None)

        with suppress(AssertionError):
            return until(find, "a run", seconds=2)
        return None

    def _kill(self, victim, with_server):
        assert victim.poll() is None, f"a worker ended by itself:\n{self.log.read_text()[-3000:]}"
        servers = children_of(victim.pid)
        family = list(servers)
        for pid in family:
            family += children_of(pid)
        self.bereaved.update(family)
        for pid in servers if with_server else ():
            os.kill(pid, signal.SIGKILL)
        victim.kill()
        victim.wait()
        self.workers[self.workers.index(victim)] = self._start(self.fleet.command)
        self.figures["workers killed"] += 1
        self.figures["with their fork server"] += bool(with_server and servers)

    def _recover(self, slots):
        """Let a survivor, whose clock is past the dead workers' leases, finish what is left."""
        world = self.fleet.world
        for step in range(RECOVERY_ROUNDS):
            self.owner.look(SystemClock(step * RECOVERY_STEP).now())
            self.workers.append(self._start(self.fleet.survivor((step + 1) * RECOVERY_STEP)))
            self.workers[-1].wait(LONG_PATIENCE)
            runs = [run for n in range(self.storm.actions) for run in world.runs(f"a{n}")]
            errands = {each: world.runs(each) for each in self.owner.told}
            is_over = _ended(runs) >= slots and _ended(self.crowd.runs()) >= self.storm.crowd
            if is_over and all(_ended(each) >= 2 for each in errands.values()):
                break
        return runs, errands

    def _judge(self, slots, runs, errands):
        began, ended = self.journal.entries("began"), self.journal.entries("ended")
        steps = self.journal.entries("step began", "step saved")
        bodies = [each for each in steps if each.event == "step began"]
        watched = {pid for each in began + bodies for pid in (each.server, *each.pids)}
        watched |= self.bereaved
        with suppress(AssertionError):
            wait_for_death(*watched)
        pooled = self.crowd.runs()
        problems = audit(slots, runs, began, ended) + self.crowd.problems(pooled)
        for name, told in self.owner.told.items():
            own = [each for each in steps if each.action == name]
            if problem := audit_errand(told, errands[name], own):
                problems.append(f"{name}: {problem}")
        problems += [f"orphaned: process {pid}" for pid in watched if is_alive(pid)]
        return {
            "slots": len(slots),
            **self.figures,
            "runs that succeeded": sum(run["status"] == "succeeded" for run in runs),
            "recorded retries": sum(len(run["attemptErrors"]) for run in runs),
            "handlers killed in mid-run": len(began) - len(ended),
            "work finished twice, as a recorded retry": len(ended)
            - len({(each.action, each.run) for each in ended}),
            "errands": len(errands),
            "their recorded retries": sum(
                len(run["attemptErrors"]) for each in errands.values() for run in each
            ),
            "steps begun again, as they were not saved": len(bodies)
            - len({(each.action, each.step) for each in bodies}),
            "runs in the pool": len(pooled),
            "that waited in line": sum(bool(run["secondsInLine"]) for run in pooled),
            "that were tried again": sum(run["attempts"] > 1 for run in pooled),
            "processes watched": len(watched),
            "broken promises": len(problems),
        }, problems


def _ended(runs):
    return sum(bool(run["finishedAt"]) for run in runs)


def _show(title, fleet, storm):
    with tempfile.TemporaryDirectory() as folder, fleet(Path(folder)) as opened:
        figures, problems = Chaos(opened, storm, Path(folder)).run()
    lines = [title, *(f"  {name:42}{value:6}" for name, value in figures.items()), *problems]
    print("\n".join(lines), flush=True)
    return not problems


def on_sqlite(actions, seed):
    storm = Storm(
        actions or 500, slots_each=2, spread_seconds=60, kills=60, errands=100, crowd=200, seed=seed
    )
    return _show("Four `rota serve` processes on one SQLite file", fleets.serves, storm)


def on_dynamodb(actions, seed):
    from scripts.emulator import moto_server

    # moto answers one request at a time, so it bears far less than DynamoDB would.
    storm = Storm(
        actions or 200, slots_each=1, spread_seconds=90, kills=20, errands=15, crowd=20, seed=seed
    )
    with moto_server() as endpoint:
        aws = Aws(endpoint, "chaos")
        aws.create_table(aws.table)
        return _show(
            "Four workers on moto's DynamoDB and SQS", lambda _: fleets.lambdas(aws), storm
        )


def main():
    stores = {"sqlite": on_sqlite, "dynamodb": on_dynamodb}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=stores, help="default: both")
    parser.add_argument("--actions", type=int, help="default: 500 on SQLite, 200 on DynamoDB")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("this finds the workers' processes in Linux's /proc")
    chosen = [options.store] if options.store else stores
    kept = [stores[name](options.actions, options.seed) for name in chosen]
    sys.exit(not all(kept))


if __name__ == "__main__":
    main()
