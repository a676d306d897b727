"""A world in which senders post to hooks, while an operator meddles."""

import json
from collections import Counter
from functools import partial
from hashlib import sha256
from random import Random

from rota.contract.actions import PauseAction
from rota.contract.runs import CancelRun
from rota.contract.stack import CreatePool
from rota.core.entities.budget import Pool
from rota.core.entities.run import Outcome, Run
from rota.core.submission import Submission
from rota.operations import hooks
from rota.ports.store import Put
from rota.storage import keys
from rota.storage.actions import action_of
from rota.storage.records import decode
from rota.timing import format_time
from tests.simulation.checks.step import Violation, require
from tests.simulation.faults import HARMFUL, HARMLESS, Faults
from tests.simulation.loop import Actor, Loop
from tests.simulation.operators import CALLER
from tests.simulation.queue import FaultyQueue
from tests.simulation.store import FaultyStore
from tests.simulation.world import assemble, is_calm, result_of
from tests.support.operations import ask

LOST = "no accepted event is lost"
ONCE = "an event is in one run"
_IDS = ("a0", "a1", "a2")
_STORM, _LONGEST_DRAIN = 300, 4 * 3600
_KINDS = {"succeeded": 70, "failed": 5, "try_again": 15, "over_quota": 10}


def simulate_arriving(seed, show=None):
    return result_of(seed, _World(seed, show))


class _World:
    """Also the observer of its store and queue, and the runner of its handlers."""

    def __init__(self, seed, show):
        self.loop, self.random = loop, random = Loop(), Random(seed)
        self.faults, self.show, self.calm = Faults(loop, random, {}), show, is_calm(seed)
        self.counts, self.most_writes, self.trace = Counter(), 0, sha256()
        self.store = FaultyStore(self.faults, self)
        self.store.page = partial(self._page, self.store.page)
        queue = FaultyQueue(self.faults, self, self._wake)
        self.app = assemble(loop, random, self.store, queue, self)
        self.operations = self.app.operations
        self.actions, self.accepted = {}, {name: set() for name in _IDS}
        # The delivery of each stored event, the run that ended with each, and each run's own.
        self.deliveries, self.ended_in, self.given = {}, {}, {}

    def play(self):
        self._as("operator", self._set_up)
        self.loop.run_for(10)
        self.faults.chances = HARMLESS if self.calm else HARMLESS | HARMFUL
        self._minute()
        for number in range(30):
            at = self.random.uniform(0, _STORM)
            self.loop.after(at, self._send, self.random.choice(_IDS), f"d{number}")
        for _ in range(8):
            self.loop.after(self.random.uniform(0, _STORM), self._as, "operator", self._meddle)
        self.loop.run_for(_STORM)
        self.faults.cease()
        for _ in range(_LONGEST_DRAIN // 700):
            # Longer than any stall, so that no sender is still under way.
            self.loop.run_for(700)
            if not any(each.wake_at for each in self.actions.values()):
                return [*map(self._check_at_rest, _IDS)]
        raise Violation("all drains", "some events are still being looked for")

    def _check_at_rest(self, action_id):
        lost = self.accepted[action_id] - self.ended_in.keys()
        require(not lost, LOST, "{} would never run", sorted(lost))

    def _set_up(self):
        choice = self.random.choice
        ask(self.operations, CALLER, CreatePool(Pool(id="pool", concurrency=1)))
        for action_id in _IDS:
            schedule = {"at": "manual", "overlapPolicy": choice(["skip", "allow", "cancel"])}
            action = {
                "id": action_id,
                "pool": choice([None, "pool"]),
                "hook": {"debounce": choice(["0s", "0s", "3s"]), "maxEvents": choice([1, 3, 100])},
                "taskConfig": {"scheduledType": "simulated", "schedule": schedule},
            }
            self.operations.actions.submit(CALLER, Submission.read(action))

    def _send(self, action_id, delivery):
        """Some senders try again after a failure, and some even after a success."""

        def post():
            token, headers = self.actions[action_id].hook_token, {"idempotency-key": delivery}
            reply = hooks.receive(self.operations, token, headers, b"{}")
            self.counts[f"events {reply['status']}"] += 1
            self.accepted[action_id].add(delivery)

        self._as("sender", post)
        if self.random.random() < 0.3:
            self.loop.after(self.random.choice([0, 5]), self._send, action_id, delivery)

    def _page(self, real, partition, low, high, **options):
        """The worst moment for an event is just after a look has found none."""
        found = real(partition, low, high, **options)
        is_empty_look = low.startswith(keys.ACCEPTED) and not found
        if is_empty_look and self.faults.chances and self.random.random() < 0.3:
            self._send(keys.action_ref(partition).id, f"late-{self.random.getrandbits(32)}")
            self.loop.sleep(0.2)
        return found

    def _meddle(self):
        action = self.actions[self.random.choice(_IDS)]
        if action.active and self.random.random() < 0.5:
            ask(self.operations, CALLER, CancelRun(action.id, action.active[0].id))
        else:
            ask(self.operations, CALLER, PauseAction(action.id, until="in 20s"))

    def run(self, job, supervisor):
        seen = [event.delivery_id for event in job.events]
        is_same = self.given.setdefault((job.action_id, job.run_id), seen) == seen
        require(seen and is_same, ONCE, "{} was given {}", job.run_id, seen)
        self.loop.sleep(self.random.random() * self.random.choice([1, 8]))
        [kind] = self.random.choices([*_KINDS], [*_KINDS.values()])
        return Outcome(kind, error="it broke")

    def committed(self, actor, since, writes):
        self.most_writes = max(self.most_writes, len(writes))
        require(
            len({each.key for each in writes}) == len(writes) <= 100, "commits fit", "{}", writes
        )
        line = f"{format_time(self.loop.now())} {actor.role} {[' '.join(e.key) for e in writes]}"
        self.trace.update(line.encode())
        if self.show == "events":
            print(line)
        for item in (each.item for each in writes if isinstance(each, Put)):
            if item.key.sort == keys.ACTION:
                action = action_of(item)
                self.actions[action.id] = action
                if not (action.inbox or action.active):
                    self._check_at_rest(action.id)
            elif item.key.sort.startswith(keys.ACCEPTED):
                event = json.loads(item.body)
                self.deliveries[event["id"]] = event["delivery_id"]
            elif item.key.sort.startswith(keys.RUN):
                self._ended(decode(item, Run))

    def _ended(self, row):
        self.counts[f"event runs {row.status}"] += 1
        for delivery in map(self.deliveries.get, row.events):
            require(delivery not in self.ended_in, ONCE, "{} is also in {}", delivery, row.id)
            if row.status != "skipped":
                self.ended_in[delivery] = row.id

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
