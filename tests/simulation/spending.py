"""A world in which parallel runs spend from shared budgets until these are gone.

The handler is real, with its context, steps and waits; only its process and the provider are not.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from functools import partial
from hashlib import sha256
from random import Random
from unittest.mock import patch

from rota.contract.agents import AgentRequest, CreateAgent
from rota.contract.runs import Approve, ListApprovals, Reject
from rota.core.entities.run import Outcome, Usage
from rota.core.errors import OverBudget, RotaError, Unavailable
from rota.core.ids import digest
from rota.core.limits import LEASE_GRACE
from rota.core.submission import Submission
from rota.durable.endings import Suspend, TryAgain
from rota.ports.store import Add
from rota.sdk.context import runtime_of
from rota.sdk.invoke import invoke
from rota.sdk.registry import handler
from rota.wiring.host import RunHost
from tests.simulation.checks.bills import PRICE, Bills, Call
from tests.simulation.checks.step import Violation, require
from tests.simulation.faults import HARMFUL, HARMLESS, Faults
from tests.simulation.handlers import Receiver
from tests.simulation.loop import Actor, Killed, Loop
from tests.simulation.operators import CALLER
from tests.simulation.queue import FaultyQueue
from tests.simulation.store import FaultyStore
from tests.simulation.world import assemble, is_calm, result_of
from tests.support.operations import ask, runs_of

ACTIONS = 12
_AGENTS = ("ann", "bob")
_STORM, _RECOVERY = 240, 1800


@handler("spends")
def _spends(ctx):
    world, random = runtime_of(ctx).host.world, Random(ctx.idempotency_key)
    for number in range(random.randint(1, 3)):
        most = (random.randint(100, 900), random.randint(100, 1500))
        runtime_of(ctx).steps.named("call", partial(world.call_model, ctx), number, most)


def simulate_asking(seed, show=None):
    """Around midnight, with one agent that asks for more and one that waits for the next day."""
    return simulate_spending(seed, show, _AskingWorld)


def simulate_spending(seed, show=None, kind=None):
    with patch("rota.sdk.invoke._print_traceback"):
        return result_of(seed, (kind or SpendingWorld)(seed, show))


class _Faults(Faults):
    """A handler's process does nothing more once it has died, or has met its deadline."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.deadlines, self.dead, self.unsure = {}, set(), set()
        self.failures = Counter()

    def call(self, port, refusal):
        try:
            super().call(port, refusal)
        except Unavailable:
            self.failures[self.loop.actor] += 1
            raise

    def step(self):
        actor = self.loop.actor
        try:
            if actor not in self.dead:
                super().step()
        except Killed:
            self.dead.add(actor)
        if actor in self.dead or (
            actor in self.deadlines and self.loop.now() >= self.deadlines[actor]
        ):
            raise Killed

    def strikes(self, fault):
        if (struck := super().strikes(fault)) and fault == "commit raised, landed later":
            self.unsure.add(self.loop.actor)
        return struck


class SpendingWorld:
    """Also the observer of its own store and queue."""

    handler = "spends"
    periods, when_spent = ("day", "month"), ("fail", "fail")
    schedule = (("cron", "1-3 9 * * *"),)

    def __init__(self, seed, show):
        self.show = show
        self.loop, self.random = loop, random = Loop(), Random(seed)
        self.faults = faults = _Faults(loop, random, {})
        self.chances = dict(HARMLESS)
        if not is_calm(seed):
            self.chances |= {name: p * random.choice([0, 1, 1, 3]) for name, p in HARMFUL.items()}
        self.counts, self.trace, self.most_writes, self.violation = Counter(), sha256(), 0, None
        ceilings = {
            ("tokens", "run"): random.randint(3500, 7000),
            ("usd", "run"): random.randint(35_000, 70_000),
            ("tokens", "agent"): random.randint(8000, 60_000),
            ("usd", "agent"): random.randint(80_000, 600_000),
            ("tokens", "user"): random.randint(15_000, 100_000),
            ("usd", "user"): random.randint(150_000, 1_000_000),
        }
        self.bills = Bills(ceilings)
        store, queue = FaultyStore(faults, self), FaultyQueue(faults, self, self._deliver)
        self.app = assemble(loop, random, store, queue, _Runner(self), **self.quotas(ceilings))
        receiver = Receiver(faults)
        self.app.gateways = lambda user: receiver

    def quotas(self, ceilings):
        tokens, usd = ceilings["tokens", "user"], ceilings["usd", "user"] / 10**6
        return {"max_tokens_per_day": tokens, "max_usd_per_day": usd}

    def play(self):
        self._as("operator", self._set_up)
        self.loop.run_for(10)
        self.faults.chances = self.chances
        self._minute()
        self.loop.run_for(_STORM)
        self.faults.cease()
        self.loop.run_for(_RECOVERY)
        self._as("operator", self._check_history)
        self.loop.run_for(60)

    def call_model(self, ctx, number, most):
        now, actor = self.loop.now, self.loop.actor
        # Worked out here, not taken from the job, so that a wrong key there would show.
        topmost = digest(CALLER.user, ctx.action_id, ctx.run_id.partition(".")[0])
        call = Call(topmost, ctx.agent.id, most, now(), ctx.deadline + LEASE_GRACE)
        self.bills.calls.append(call)

        def note_day():
            call.day = call.day or (now().date() if now().date() == call.began.date() else None)

        try:
            with ctx.spend(input_tokens=most[0], output_tokens=most[1]) as paid:
                note_day()
                self._provider(call, paid)
                failures = self.faults.failures[actor]
            # A settlement that met a failing store may have been given up.
            call.is_unsettled = self.faults.failures[actor] > failures + 3
            call.ended = None if call.is_unsettled or actor in self.faults.unsure else now()
        except (OverBudget, Suspend) as refusal:
            call.ended = None if actor in self.faults.unsure else now()
            note_day()
            self.counts[cause := _cause(refusal, runtime_of(ctx).steps._waits)] += 1
            if cause not in ("waits for room", "rejected calls"):
                self._judge(self.bills.turned_away, call, now())
            raise

    def _provider(self, call, paid):
        random = self.random
        self.counts["model calls"] += 1
        if random.random() < 0.05:
            paid.unused()
            raise TryAgain("busy")
        used = random.choice([call.most, tuple(random.randint(1, each) for each in call.most)])
        self._judge(self.bills.charge, call, used)
        self.loop.sleep(random.uniform(0, 4))
        self.faults.step()
        if random.random() < 0.05:
            call.is_lost = True
            raise TryAgain("the reply was lost")
        paid.used(input_tokens=used[0], output_tokens=used[1])

    def _judge(self, check, *arguments):
        """A violation raised inside a handler would only fail its run."""
        try:
            check(*arguments)
        except Violation as violation:
            self.violation = self.violation or violation

    def _set_up(self):
        operations, ceilings = self.app.operations, self.bills.ceilings
        period = self.random.choice(self.periods)
        budget = {
            "per_run": ceilings["tokens", "run"],
            "usd_per_run": ceilings["usd", "run"] / 10**6,
            f"per_{period}": ceilings["tokens", "agent"],
            f"usd_per_{period}": ceilings["usd", "agent"] / 10**6,
        }
        model = {"provider": "bedrock", "name": "m", "price": PRICE}
        for name, when_spent in zip(_AGENTS, self.when_spent, strict=True):
            budget["when_spent"] = when_spent
            agent = AgentRequest.read({"id": name, "model": model, "budget": budget})
            ask(operations, CALLER, CreateAgent(agent))
        schedule = {**dict(self.schedule), "timeout": "20s", "overlapPolicy": "allow"}
        for number in range(ACTIONS):
            action = {
                "id": f"a{number}",
                "agentId": _AGENTS[number % 2],
                "taskConfig": {"scheduledType": self.handler, "schedule": schedule},
                "notify": {"webhook": "https://owner.example/"},
            }
            operations.actions.submit(CALLER, Submission.read(action))

    def _check_history(self):
        for number in range(ACTIONS):
            ref = CALLER.ref(f"a{number}")
            for run in runs_of(self.app.operations, ref):
                key = digest(ref.user, ref.id, run.id)
                self.counts[f"paying runs {run.status}"] += run.count
                require(run.finished_at, "all drains", "{} is {}", ref.id, run.status)
                has_worked = any(each.run == key and any(each.billed) for each in self.bills.calls)
                is_hidden = has_worked and run.status == "skipped"
                require(not is_hidden, "work is not skipped", "{} {}", ref.id, run.id)
                if run.status == "succeeded":
                    self._check_success(key, run)

    def _check_success(self, key, run):
        self.bills.check_usage(key, run.usage)

    def _as(self, role, work):
        self.loop.spawn(Actor(role), work)

    def _minute(self):
        self.faults.begin_outages()
        self.loop.after(self.random.uniform(0, 59), self._as, "tick", self.app.executor.tick)
        self.loop.after(60, self._minute)

    def _deliver(self, wake_up):
        self._as("worker", lambda: self.app.worker.wake(wake_up))

    def committed(self, actor, since, writes):
        self.most_writes = max(self.most_writes, len(writes))
        line = f"{self.loop.now():%H:%M:%S.%f} {actor.role} {[each.key.sort for each in writes]}"
        self.trace.update(line.encode())
        if self.show == "budgets" and any(isinstance(each, Add) for each in writes):
            print(line, [each.amount for each in writes if isinstance(each, Add)])

    def read(self, *arguments):
        """Only the protocol's own world checks reads and wake-ups."""

    sent = read


class _AskingWorld(SpendingWorld):
    periods, when_spent = ("day",), ("ask", "wait")
    schedule = (("cron", "0,58,59 0,23 * * *"), ("maxDuration", "20m"))

    def play(self):
        self.loop.run_for(15 * 3600 - 150)
        self.verdicts = {}
        self._owner()
        super().play()

    def _owner(self):
        self._as("operator", self._answer)
        self.loop.after(self.random.uniform(1, 5 if self.loop.now().hour else 30), self._owner)

    def _answer(self):
        """Each twice, as from a phone that lost the reply."""
        operations, bills = self.app.operations, self.bills
        with suppress(RotaError):
            for asked in ask(operations, CALLER, ListApprovals()).items * 2:
                unit = "usd" if asked.question.startswith("Allow $") else "tokens"
                budget = (unit, "agent", (_AGENTS[0], (asked.until - timedelta(minutes=5)).date()))
                if "in this run" in asked.question:
                    budget = (unit, "run", digest(CALLER.user, asked.action_id, asked.run_id))
                if is_yes := self.verdicts.setdefault(asked.id, self.random.random() < 0.7):
                    bills.yeses[asked.id] = budget
                with suppress(RotaError):
                    ask(operations, CALLER, (Approve if is_yes else Reject)(asked.id))
                    self.counts["yeses"] += is_yes and asked.id not in bills.confirmed
                    bills.confirmed.setdefault(asked.id, self.loop.now())


def _cause(refusal, waits):
    if isinstance(refusal, OverBudget):
        return "rejected calls" if "no more was approved" in str(refusal) else "refused calls"
    if waits and waits[0].shown.kind == "approval":
        return "questions"
    is_for_midnight = waits and waits[0].shown.until.time() == time()
    return "waits for tomorrow" if is_for_midnight else "waits for room"


class _Runner:
    def __init__(self, world):
        self._world = world

    def run(self, job, supervisor):
        world, line = self._world, _Line()
        actor, host = world.loop.actor, RunHost(world.app, job, line)
        host.world, world.faults.deadlines[actor] = world, job.deadline
        outcome = invoke(job, host)
        del world.faults.deadlines[actor]
        if world.violation:
            raise world.violation
        if world.loop.now() >= job.deadline:
            outcome = Outcome("timed_out", error="timed out")
        world.faults.step()
        return replace(outcome, usage=line.usage)


class _Line:
    usage = Usage()

    def stop_requested(self):
        return False

    def report_secret(self, secret):
        raise AssertionError("these runs have no secrets")

    def report_usage(self, usage):
        self.usage += usage
