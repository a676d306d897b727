"""Handlers with steps and waits, on the real context, and the people who answer them."""

from types import SimpleNamespace

from rota.core.entities.run import Outcome
from rota.core.entities.step import Signal
from rota.core.errors import Unavailable
from rota.core.payloads import to_json
from rota.sdk.context import Context
from rota.sdk.endings import Fail, Suspend, TryAgain
from rota.wiring.host import RunHost
from tests.simulation.handlers import RandomRunner
from tests.simulation.loop import Actor
from tests.simulation.operators import CALLER, Operators

_STALLS = "handler stalled"
# As one does whose worker is frozen, or whose last request is still on its way.
_OUTLIVES = "handler outlives its claim"
HANDLER_FAULTS = {_STALLS: 0.25, _OUTLIVES: 0.8}
_MOVES = ["work"] * 4 + ["sleep", "approval", "approval", "tool", "signal", "signal", "poll"]
_SIGNAL = "go"


class Script:
    """One stretch of a handler whose config lists its moves. It tells the checks what it meets."""

    def __init__(self, ctx, faults, checks):
        self._ctx, self._faults, self._checks = ctx, faults, checks
        self._loop, self._random = faults.loop, faults.random

    def outcome(self):
        try:
            for number, (move, seconds) in enumerate(self._ctx.job.config["moves"]):
                name = f"{move} {number}"
                self._checks.saw(self._ctx.job, name, getattr(self, move)(name, seconds))
            outcome = Outcome("succeeded", result={"mark": self._random.getrandbits(48)})
        except Suspend:
            outcome = Outcome("suspended")
        except (TryAgain, Unavailable):
            outcome = Outcome("try_again", error="it broke")
        except (Fail, TimeoutError):
            outcome = Outcome("failed", error="it broke")
        return self._ctx.steps.conclude(outcome)

    def work(self, name, seconds):
        def body():
            self._checks.body_began(self._loop.actor, self._ctx.job, name, self._ctx.step_key)
            self._loop.sleep(self._random.uniform(0, (seconds or 200) / 10))
            if self._faults.strikes(_STALLS):
                self._loop.sleep(self._random.uniform(60, 200))
            if self._random.random() < 0.1:
                raise self._random.choice([TryAgain, Fail])
            return self._random.getrandbits(48)

        return self._ctx.step(name, body)

    def sleep(self, name, seconds):
        self._checks.sleep_began(self._ctx.job, name, seconds or 200)
        self._ctx.sleep(seconds or 200)
        self._checks.sleep_ended(self._ctx.job, name)

    def approval(self, name, seconds):
        answer = self._ctx.approval(name, timeout=seconds)
        return [answer.approved, answer.note]

    def tool(self, name, seconds):
        """A step with a step and a wait inside it."""
        return self._ctx.step(
            name, lambda: [self.work(f"work in {name}", 10), self.approval(f"in {name}", seconds)]
        )

    def signal(self, name, seconds):
        return self._ctx.wait_for(_SIGNAL, seconds)

    def poll(self, name, seconds):
        def look():
            return self._random.choice([None, None, self._random.getrandbits(48)])

        return self._ctx.poll(name, look, every=15, timeout=seconds)


def _stalling(save, faults):
    """Have a handler that has just saved a wait stall until its timeout, now and then."""

    def stalling(path, step):
        stands = save(path, step)
        left = (step.until - faults.loop.now()).total_seconds() if step.until else 0
        if 0 < left < 50 and faults.strikes(_STALLS):
            faults.loop.sleep(left)
        return stands

    return stalling


class ScriptRunner(RandomRunner):
    """A handler with moves is an actor of its own, as a process is, and its worker watches it."""

    app = None

    def _attempt(self, job, supervisor):
        if "moves" not in job.config or (self.behaves and not job.step_keys):
            return super()._attempt(job, supervisor)
        loop, process = self._loop, Actor("handler", since=self._loop.actor.claimed_at)
        line = SimpleNamespace(stop_requested=lambda: bool(supervisor.stop_by), report_secret=None)

        def work():
            ctx = Context(job, host := RunHost(self.app, job, line))
            host.steps.save = _stalling(host.steps.save, self._faults)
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
        self._services.approvals.answer(CALLER, step.approval.id, approved=approved, note=note)
        self._observer.durable.answered(action_id, run_id, step.name, approved)

    def signal_early(self, action_id):
        if action := self._observer.action(action_id):
            for run in (*action.active, *action.triggered)[:1]:
                self._signal(0, action_id, run.id)

    def _signal(self, wait, action_id, run_id):
        data = to_json(next(self._numbers))
        key = self._random.choice([None, f"key-{data}"])

        def send():
            signal = Signal(name=_SIGNAL, data=data, at=self._loop.now())
            self._services.durable.signal(CALLER, action_id, run_id, signal, key)
            self._observer.durable.signalled(action_id, run_id, data)

        self._request(wait, send)
        if key:
            self._request(wait + self._random.choice([0, 5]), send)

    def rerun(self, action_id):
        rows = self._services.history.runs(CALLER.ref(action_id))
        ran = [row for row, _ in zip(rows, range(6), strict=False) if row.attempts]
        if ended := [row for row in ran if row.finished_at]:
            old = self._random.choice(ended)
            start, fresh = self._random.choice(
                [(None, False)] * 4 + [("work 1", False), (None, True)]
            )
            self._loop.actor.reruns_whole = not (start or fresh)
            self._services.durable.rerun(
                CALLER, action_id, old.id, start=start, fresh=fresh, key=None
            )
