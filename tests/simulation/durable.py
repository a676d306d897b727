"""Handlers with steps and waits, on the real context, and the people who answer them."""

from functools import partial
from types import SimpleNamespace

from rota.contract.runs import Approve, Reject, Rerun, SendSignal
from rota.core.entities.run import Outcome
from rota.core.errors import Unavailable
from rota.core.payloads import to_json
from rota.durable.endings import Fail, Suspend, TryAgain
from rota.sdk.context import Context, runtime_of
from rota.wiring.host import RunHost
from tests.simulation.checks.durable import AGREE
from tests.simulation.checks.step import require
from tests.simulation.handlers import RandomRunner
from tests.simulation.loop import Actor
from tests.simulation.operators import CALLER, Operators
from tests.support.operations import runs_of

_STALLS = "handler stalled"
# As one does whose worker is frozen, or whose last request is still on its way.
_OUTLIVES = "handler outlives its claim"
HANDLER_FAULTS = {_STALLS: 0.25, _OUTLIVES: 0.8}
_MOVES = [
    *["work"] * 6,
    *["approval", "signal"] * 4,
    *["fallback", "tries"] * 3,
    *["sleep", "tool", "poll"] * 2,
    "drift",
]
_SIGNAL = "go"
_TRIES = 3


class Declined(Exception):
    """The failure that scripts catch."""


class Script:
    """One stretch of a handler whose config lists its moves. It tells the checks what it meets."""

    def __init__(self, ctx, faults, checks):
        self._ctx, self._faults, self._checks = ctx, faults, checks
        self._loop, self._random = faults.loop, faults.random
        # The messages of the steps' failures that it has not caught. No two bodies give the same.
        self._uncaught = []
        self._store_failed = False
        runtime_of(ctx).host.steps.save = partial(self._save, runtime_of(ctx).host.steps.save)

    def outcome(self):
        job, steps = runtime_of(self._ctx).job, runtime_of(self._ctx).steps
        try:
            for number, (move, seconds) in enumerate(job.config["moves"]):
                name = f"{move} {number}"
                self._checks.saw(job, name, getattr(self, move)(name, seconds))
        except Suspend as suspension:
            return steps.conclude(Outcome("suspended"), suspension)
        except (TryAgain, Unavailable, Declined, Fail, TimeoutError) as error:
            is_stopped = isinstance(error, Fail) and str(error) not in self._uncaught
            require(not is_stopped, AGREE, "{} was stopped: {}", job.run_id, error)
            kind = "failed" if isinstance(error, Fail | TimeoutError) else "try_again"
            outcome = steps.conclude(Outcome(kind, error="it broke"), error)
            if not self._store_failed:
                self._checks.ended_by(job, self._uncaught)
            return outcome
        return steps.conclude(Outcome("succeeded", result={"mark": self._mark()}))

    def work(self, name, seconds, declines=0, turn=0):
        def body():
            job, key = runtime_of(self._ctx).job, self._ctx.step_key
            self._checks.body_began(self._loop.actor, job, name, turn, key)
            self._loop.sleep(self._random.uniform(0, (seconds or 200) / 10))
            if self._faults.strikes(_STALLS):
                self._loop.sleep(self._random.uniform(60, 200))
            if self._random.random() < 0.1:
                raise self._random.choice([TryAgain, TryAgain, Fail])(self._mark())
            if self._random.random() < declines:
                raise Declined(self._mark())
            return self._mark()

        return self._step(name, body)

    def fallback(self, name, seconds):
        """A step that may be declined, and another that then runs instead."""
        paid = self._try(f"work of {name}", seconds, 0)
        return paid or self.work(f"work instead of {name}", seconds)

    def tries(self, name, seconds):
        """A loop of tries at one step, perhaps with sleeps between. The last is not caught."""
        step = f"work of {name}"
        for turn in range(_TRIES - 1):
            if paid := self._try(step, seconds, turn):
                return paid
            if seconds == 10:
                self.sleep(f"sleep {turn} of {name}", seconds)
        return self.work(step, seconds, 0.5, _TRIES - 1)

    def drift(self, name, seconds):
        """A new step in each attempt, as with an agent whose requests differ each time."""
        self.work(f"work {self._mark()} of {name}", seconds)
        raise TryAgain("it gets no further")

    def sleep(self, name, seconds):
        self._checks.sleep_began(runtime_of(self._ctx).job, name, seconds or 200)
        self._ctx.sleep(seconds or 200)
        self._checks.sleep_ended(runtime_of(self._ctx).job, name)

    def approval(self, name, seconds):
        answer = self._ctx.approval(name, timeout=seconds)
        return [answer.approved, answer.note]

    def tool(self, name, seconds):
        """A step with a step and a wait inside it."""

        def body():
            try:
                return [self.work(f"work in {name}", 10), self.approval(f"in {name}", seconds)]
            except (TryAgain, Fail) as error:
                raise type(error)(self._mark()) from error

        return self._step(name, body)

    def signal(self, name, seconds):
        return self._ctx.wait_for(_SIGNAL, seconds)

    def poll(self, name, seconds):
        # A poll is known by what its look closes over, and `self` holds the whole world.
        random = self._random

        def look():
            return random.choice([None, None, random.getrandbits(48)])

        return self._ctx.poll(name, look, every=15, timeout=seconds)

    def _try(self, name, seconds, turn):
        """The step's result, or None if it was declined."""
        paid = declined = None
        try:
            paid = self.work(name, seconds, 0.6, turn)
        except Declined as error:
            self._uncaught.remove(declined := str(error))
            self._checks.survived(runtime_of(self._ctx).job, name, turn, declined)
        self._checks.saw(runtime_of(self._ctx).job, f"try {turn} of {name}", [paid, declined])
        return paid

    def _step(self, name, body):
        self._loop.actor.met.add(name)
        try:
            return runtime_of(self._ctx).steps.named(name, body)
        except (TryAgain, Fail, Declined) as error:
            self._checks.failed(self._loop.actor, runtime_of(self._ctx).job, name, str(error))
            self._uncaught.append(str(error))
            raise

    def _mark(self):
        return f"{self._random.getrandbits(48):012x}"

    def _save(self, save, path, step):
        """A handler that has just saved a wait stalls until its timeout, now and then."""
        try:
            stands = save(path, step)
        except Unavailable:
            self._store_failed = True
            raise
        left = (step.until - self._loop.now()).total_seconds() if step.until else 0
        if 0 < left < 50 and self._faults.strikes(_STALLS):
            self._loop.sleep(left)
        return stands


class ScriptRunner(RandomRunner):
    """A handler with moves is an actor of its own, as a process is, and its worker watches it."""

    app = None

    def _attempt(self, job, supervisor):
        if "moves" not in job.config or (self.behaves and not job.step_keys):
            return super()._attempt(job, supervisor)
        loop = self._loop
        process = Actor("handler", since=loop.actor.claimed_at, attempt=job.attempt)
        line = SimpleNamespace(stop_requested=lambda: bool(supervisor.stop_by), report_secret=None)

        def work():
            ctx = Context(job, RunHost(self.app, job, line))
            process.outcome = Script(ctx, self._faults, self._observer.durable).outcome()

        loop.spawn(process, work)
        try:
            return self._watch(process, job, supervisor)
        finally:
            process.is_killed = not (process.outcome or self._faults.strikes(_OUTLIVES))

    def _watch(self, process, job, supervisor):
        loop, pause = self._loop, 0.1
        while not (process.outcome or process.failed):
            kill_at = self._kill_at(job, supervisor)
            if (left := (kill_at - loop.now()).total_seconds()) <= 0:
                return self._killed(job, supervisor, kill_at)
            loop.sleep(min(max(left, 0.001), pause))
            if 2 < (pause := min(2 * pause, 6)) < left:
                supervisor.check()
        return process.outcome or Outcome("try_again", error="its process died")


class DurableOperators(Operators):
    """They also signal, answer and rerun: as a run goes to sleep, or as its wait times out."""

    def begin(self):
        super().begin()
        self._observer.durable.on_wait = self._aim_at
        self._loop.after(10, self._now_and_then)

    def create(self, action_id):
        random = self._random
        moves = random.choices(_MOVES, k=random.randint(2, 6))
        config = {"moves": [[move, random.choice([10, 40, 40, 200, None])] for move in moves]}
        super().create(action_id, config if random.random() < 0.8 else {})

    def _parts(self):
        return [*super()._parts(), {"max_duration": self._random.choice(["3m", "10m", "10m"])}]

    def _now_and_then(self):
        if self.at_work:
            self._loop.after(
                self._random.expovariate(1 / 60) + self._faults.down_for("store"),
                self._now_and_then,
            )
            operation = self._random.choice([self.rerun, self.signal_early])
            self._request(0, operation, self._random.choice(self.ids))

    def _aim_at(self, action_id, run_id, step):
        random = self._random
        left = (step.until - self._loop.now()).total_seconds() if step.until else 60
        moments = [
            random.uniform(0, 0.3),
            left + random.uniform(-0.1, 0.1),
            random.uniform(0, left),
        ]
        for wait in random.choices(moments, k=random.choice([0, 1, 1, 1, 2])):
            if step.approval:
                self._request(wait, self._answer, action_id, run_id, step)
            else:
                self._signal(wait, action_id, run_id)

    def _answer(self, action_id, run_id, step):
        approved, note = self._random.random() < 0.5, str(next(self._numbers))
        request = (Approve if approved else Reject)(step.approval.id, note=note)
        self._ask(request)
        self._observer.durable.answered(action_id, run_id, step.name, approved)

    def signal_early(self, action_id):
        if action := self._observer.action(action_id):
            for run in (*action.active, *action.triggered)[:1]:
                self._signal(0, action_id, run.id)

    def _signal(self, wait, action_id, run_id):
        data = to_json(number := next(self._numbers))
        key = self._random.choice([None, f"key-{data}"])

        def send():
            signal = SendSignal(action_id, run_id, _SIGNAL, number, idempotency_key=key)
            self._ask(signal)
            self._observer.durable.signalled(action_id, run_id, data)

        self._request(wait, send)
        if key:
            self._request(wait + self._random.choice([0, 5]), send)

    def rerun(self, action_id):
        rows = runs_of(self._services, CALLER.ref(action_id), limit=6)
        ran = [row for row in rows if row.attempts]
        if ended := [row for row in ran if row.finished_at]:
            old = self._random.choice(ended)
            start, fresh = self._random.choice(
                [(None, False)] * 4 + [("work 1", False), (None, True)]
            )
            self._loop.actor.reruns_whole = not (start or fresh)
            request = Rerun(action_id, old.id, from_step=start, fresh=fresh)
            self._ask(request)
