"""One short world: a few actions, hours of faults, then quiet in which all must come to rest."""

import logging
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from random import Random

from rota.settings import Settings
from rota.wiring.engine import Engine
from tests.simulation.checks.observer import Observer
from tests.simulation.checks.step import Violation, require
from tests.simulation.durable import HANDLER_FAULTS, DurableOperators, ScriptRunner
from tests.simulation.faults import HARMFUL, HARMLESS, LONGEST_DELAY, Faults
from tests.simulation.handlers import Receiver
from tests.simulation.loop import Actor, Loop
from tests.simulation.operators import CALLER, Operators
from tests.simulation.queue import FaultyQueue
from tests.simulation.store import FaultyStore
from tests.support.operations import runs_of

ACTIONS = 8
_STORM = 3 * 3600
_DURABLE_STORM = 3600
_LONGEST_BLACKOUT = 24 * 3600
# A last stall or late index, then the sweep's longest gap, and two ticks to spare.
_RECOVERY = LONGEST_DELAY + 600 + 120
_LONGEST_DRAIN = 6 * 3600
_VISIBILITY_TIMEOUT = 5400


@dataclass(frozen=True)
class Result:
    seed: int
    counts: Counter
    faults: Counter
    most_writes: int
    # A digest of every commit to an action, and its time.
    trace: str
    violation: Violation | None


def is_calm(seed):
    """Such a world has only the faults that may not cost time, and is held to punctuality."""
    return seed % 5 == 1


def is_durable(seed):
    """In such a world, most handlers have steps and waits."""
    return seed % 10 >= 6


def assemble(loop, random, store, queue, runner, **settings):
    """Rota's own wiring, on the given ports."""
    app = Engine(Settings(**settings), loop)
    app.store, app.queue, app.runner = store, queue, runner
    app.new_token = lambda: f"{random.getrandbits(64):016x}"
    app.executor = replace(app.executor, each=lambda function, items: [*map(function, items)])
    return app


@contextmanager
def silence():
    logging.disable()
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def simulate(seed, show=None):
    """Run a world until its end or its first violation, printing the commits to action `show`."""
    world = _World(seed, show)
    violation, observer = _played(world), world.observer
    lives = [life for each in observer.all_lives.values() for life in each]
    counts = observer.counts + Counter(
        slots=sum(life.account.named for life in lives), notices=world.receiver.received
    )
    trace = observer.trace.hexdigest()
    return Result(seed, counts, world.faults.struck, observer.most_writes, trace, violation)


def result_of(seed, world):
    """For a world that is its own observer."""
    violation, trace = _played(world), world.trace.hexdigest()
    return Result(seed, world.counts, world.faults.struck, world.most_writes, trace, violation)


def _played(world):
    with silence(), closing(world.loop):
        try:
            world.play()
        except Violation as found:
            return Violation(found.check, f"{world.loop.now():%H:%M:%S.%f} {found.detail}")
    return None


class _World:
    def __init__(self, seed, show):
        self.seed = seed
        self.loop, self.random = loop, random = Loop(), Random(seed)
        self.faults = faults = Faults(loop, random, {})
        self.observer = observer = Observer(loop, calm=is_calm(seed), show=show)
        self.receiver, self.runner = Receiver(faults), ScriptRunner(faults, observer)
        self.chances = dict(HARMLESS)
        if not is_calm(seed):
            # Worlds differ in which faults they lack, since one fault can hide another's harm.
            self.chances |= {name: p * random.choice([0, 1, 1, 3]) for name, p in HARMFUL.items()}
            self.chances |= HANDLER_FAULTS
        store, queue = FaultyStore(faults, observer), FaultyQueue(faults, observer, self._deliver)
        quota = random.choice([None, None, None, 600])
        self.app = assemble(loop, random, store, queue, self.runner, max_runs_per_day=quota)
        self.app.gateways = lambda user: self.receiver
        self.runner.app = self.app
        operators = DurableOperators if is_durable(seed) else Operators
        self.operators = operators(self.app.operations, faults, observer, ACTIONS)

    def play(self):
        storm = _DURABLE_STORM if is_durable(self.seed) else _STORM
        self.operators.begin()
        self._minute()
        self.loop.run_for(10)
        self.faults.chances = self.chances
        self.loop.run_for(storm / 2)
        if not is_calm(self.seed) and self.random.random() < 0.5:
            seconds = self.random.uniform(0, _LONGEST_BLACKOUT)
            self.faults.black_out(seconds)
            self.loop.run_for(seconds)
        self.loop.run_for(storm / 2)
        self.faults.cease()
        self.operators.at_work, self.runner.behaves = False, True
        self.loop.run_for(_RECOVERY)
        self._check_recovered()
        # A fault may have lost the last resume, and a suspended run waits for its agent.
        self.operators.resume_agent()
        self._drain(_has_work)
        self.operators.disable_all()
        self._drain(lambda action: action.wake_at or action.next_slot or _has_work(action))
        self.loop.spawn(Actor("operator"), self._check_history, self._must_not_fail)
        self.loop.run_for(60)

    def _minute(self):
        faults = self.faults
        faults.begin_outages()
        if not (faults.down_for("tick") or faults.strikes("tick lost")):
            for _ in range(1 + faults.strikes("tick doubled")):
                late = faults.delay() if faults.strikes("tick late") else 0
                self.loop.after(late + self.random.uniform(0, 59), self._tick)
        self.loop.after(60, self._minute)

    def _tick(self):
        self.loop.spawn(Actor("tick"), self.app.executor.tick, self.observer.ended)

    def _deliver(self, wake_up):
        def ended(actor):
            self.observer.ended(actor)
            if actor.failed:
                self.loop.after(_VISIBILITY_TIMEOUT, self._deliver, wake_up)

        self.loop.spawn(Actor("worker", wake_up), lambda: self.app.worker.wake(wake_up), ended)

    def _actions(self):
        return [life.action for life in self.observer.lives.values()]

    def _check_recovered(self):
        a_while_ago = self.loop.now() - timedelta(seconds=5)
        for life in self.observer.lives.values():
            action = life.action
            owed = [run.until for run in action.active]
            if action.next_slot and not action.active:
                owed.append(life.due_at(action.next_slot))
            overdue = min(owed, default=a_while_ago) < a_while_ago
            require(not overdue, "all drains", "{} is still overdue", action.id)

    def _drain(self, is_busy):
        for _ in range(_LONGEST_DRAIN // 20):
            self.loop.run_for(20)
            if not (busy := [action.id for action in self._actions() if is_busy(action)]):
                return
        raise Violation("all drains", f"{', '.join(busy)} never came to rest")

    def _check_history(self):
        """What users are shown agrees with the account that was kept of the commits."""
        for action_id, lives in self.observer.all_lives.items():
            named = sum(life.account.named for life in lives)
            ref = CALLER.ref(action_id)
            rows = runs_of(self.app.operations, ref, deleted=True) if named else ()
            shown = sum(row.count for row in rows if row.trigger == "schedule")
            require(shown == named, "each slot once", "{}: {} of {}", action_id, shown, named)

    def _must_not_fail(self, actor):
        require(not actor.failed, "each slot once", "a history could not be read")


def _has_work(action):
    backfilling = action.backfill and action.backfill.remaining
    waiting = action.triggered or action.waiting or action.backlog or action.notices
    return action.active or waiting or backfilling
