"""A world in which three users crowd one pool, under quotas, while an operator meddles."""

from collections import Counter
from datetime import timedelta
from hashlib import sha256
from random import Random

from rota.contract.actions import PauseAction
from rota.contract.runs import CancelRun
from rota.contract.stack import CreatePool, PatchPool, SetLimits
from rota.core.entities.budget import Pool, Quota
from rota.core.entities.run import Outcome, Run, Wait, WaitingFor
from rota.core.ids import Caller
from rota.core.submission import Submission
from rota.ports.store import Delete, Put
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.records import decode
from rota.timing import parse_rate
from tests.simulation.checks.places import LOST, POOL, QUOTA, Places
from tests.simulation.checks.step import Violation, require
from tests.simulation.faults import HARMFUL, HARMLESS, Faults
from tests.simulation.loop import Actor, Loop
from tests.simulation.queue import FaultyQueue
from tests.simulation.store import FaultyStore
from tests.simulation.world import assemble, is_calm, result_of
from tests.support.operations import ask

_ACTIONS = {"heavy": 14, "capped": 7, "light": 2}
_PROJECT = "reports"
_RATES = (None, None, None, "3/10s", None, None, "12/m")
_STORM, _LONGEST_DRAIN = 300, 4 * 3600
_KINDS = {"succeeded": 80, "failed": 4, "try_again": 8, "suspended": 8}


def simulate_sharing(seed, show=None):
    return result_of(seed, _World(seed, show))


class _World:
    """Also the observer of its store and queue, and the runner of its handlers."""

    def __init__(self, seed, show):
        self.loop, self.random = loop, random = Loop(), Random(seed)
        self.faults, self.show, self.calm = Faults(loop, random, {}), show, is_calm(seed)
        self.counts, self.most_writes, self.trace = Counter(), 0, sha256()
        self.sizes = {POOL: random.randint(1, 4), "capped": random.randint(2, 3), _PROJECT: 1}
        self.runs_a_day = {"capped": random.randint(6, 14)}
        self.rate = _RATES[seed % len(_RATES)]
        rate = self.rate and parse_rate(self.rate)
        self.places = Places(
            loop, self.sizes, self.runs_a_day, self.counts, calm=self.calm, rate=rate
        )
        self.store = FaultyStore(self.faults, self)
        self.app = assemble(
            loop, random, self.store, FaultyQueue(self.faults, self, self._wake), self
        )
        self.operations = self.app.operations

    def play(self):
        self._as("operator", self._set_up)
        self.loop.run_for(10)
        self.faults.chances = HARMLESS if self.calm else HARMLESS | HARMFUL
        self._minute()
        for _ in range(12):
            self.loop.after(self.random.uniform(50, _STORM), self._as, "operator", self._meddle)
        for second in range(0, _LONGEST_DRAIN, 2):
            self.loop.run_for(2)
            if self.calm:
                self.places.look()
            if second == _STORM:
                self.faults.cease()
            if second > _STORM and not any(each.wake_at for each in self.places.actions.values()):
                return self._check_at_rest()
        raise Violation("all drains", "some runs never ended")

    def _set_up(self):
        operations, random = self.operations, self.random
        pool = Pool(id=POOL, concurrency=self.sizes[POOL], rate=self.rate)
        ask(operations, Caller(), CreatePool(pool))
        most = Quota(
            max_concurrent_runs=self.sizes["capped"], max_runs_per_day=self.runs_a_day["capped"]
        )
        ask(operations, Caller(), SetLimits("capped", most))
        operations.users.set_project_quota(Caller("capped"), _PROJECT, Quota(max_concurrent_runs=1))
        for user, count in _ACTIONS.items():
            for number in range(count):
                policy = random.choice(["skip", "allow", "buffer_all", "cancel", "terminate"])
                schedule = {"cron": "* * * * *", "overlapPolicy": policy, "retryDelay": "5s"}
                schedule |= {"startAt": "2027-01-04T09:01:00Z", "endAt": "2027-01-04T09:03:30Z"}
                action = {
                    "id": f"a{number}",
                    "pool": random.choice([POOL, POOL, None]) if user == "capped" else POOL,
                    "project": random.choice([_PROJECT, None]) if user == "capped" else None,
                    "priority": random.choice([None, None, "high", "low"]),
                    "taskConfig": {"scheduledType": "simulated", "schedule": schedule},
                }
                self.operations.actions.submit(Caller(user), Submission.read(action))

    def _meddle(self):
        operations, random = self.operations, self.random
        ref, action = random.choice(sorted(self.places.actions.items()))
        caller = Caller(ref.user)
        match random.choice(["resize", "trigger", "cancel", "pause", "delete", "disable"]):
            case "resize":
                ask(operations, Caller(), PatchPool(POOL, {"concurrency": random.randint(1, 4)}))
            case "trigger":
                operations.actions.trigger(caller, ref.id)
            case "cancel" if action.active:
                ask(operations, caller, CancelRun(ref.id, action.active[0].id))
            case "pause":
                ask(operations, caller, PauseAction(ref.id))
            case "delete":
                operations.actions.delete(caller, ref.id)
            case "disable":
                patch = {"taskConfig": {"schedule": {"enabled": False}}}
                operations.actions.patch(caller, ref.id, patch)

    def _check_at_rest(self):
        self.loop.run_for(20)
        for key, item in self.store.items.items():
            is_live = self.operations.ledger.records.is_live(item)
            is_held = key.sort.startswith(("place#", "line#")) and is_live
            require(not is_held, LOST, "{} outlives its run", key)
        tallies = [item.tally for key, item in self.store.items.items() if "#runs#" in key.sort]
        require(tallies == [self.places.begun["capped"]], QUOTA, "the count is {}", tallies)

    def run(self, job, supervisor):
        loop, random = self.loop, self.random
        self.places.handler_started(actor := loop.actor, job)
        done_at = loop.now() + timedelta(seconds=random.random() * random.choice([1, 8, 8, 70]))
        try:
            while (left := (done_at - loop.now()).total_seconds()) > 0.001:
                loop.sleep(min(left, 2))
                supervisor.check()
                if supervisor.stop_by or loop.now() >= supervisor.lease_until:
                    return Outcome("try_again", error="killed")
        finally:
            del self.places.handlers[actor]
        [kind] = random.choices([*_KINDS], [*_KINDS.values()])
        nap = WaitingFor(kind="sleep", until=loop.now() + timedelta(seconds=random.randint(0, 20)))
        return Outcome(kind, error="it broke", waits=(Wait(shown=nap),) * (kind == "suspended"))

    def committed(self, actor, since, writes):
        head, self.most_writes = writes[0], max(self.most_writes, len(writes))
        require(len({each.key for each in writes}) == len(writes), "commits fit", "{}", writes)
        line = f"{self.loop.now():%H:%M:%S.%f} {actor.role} {[' '.join(e.key) for e in writes]}"
        self.trace.update(line.encode())
        if self.show == "pools":
            print(line)
        if head.key == keys.pool(POOL):
            self.places.resized(POOL, decode(head.item, Pool).concurrency)
        elif head.key.sort == "action":
            after = None if isinstance(head, Delete) else action_of(head.item)
            puts = (each.item for each in writes if isinstance(each, Put))
            rows = [decode(item, Run) for item in puts if item.key.sort.startswith(keys.RUN)]
            self.places.changed(actor, keys.action_ref(head.key.partition), after, rows)

    def read(self, *arguments):
        """Only the protocol's own world checks reads and wake-ups."""

    sent = read

    def _as(self, role, work):
        self.loop.spawn(Actor(role), work)

    def _wake(self, wake_up):
        self._as("worker", lambda: self.app.worker.wake(wake_up))

    def _minute(self):
        self.faults.begin_outages()
        self.loop.after(self.random.uniform(0, 59), self._as, "tick", self.app.executor.tick)
        self.loop.after(60, self._minute)
