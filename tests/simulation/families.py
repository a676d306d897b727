"""A world in which runs' children race for their parent's budget, while an operator meddles."""

from functools import partial
from random import Random

from rota import ChildFailed
from rota.contract.agents import AgentRequest, CreateAgent
from rota.contract.runs import CancelRun, ListChildren, Rerun
from rota.contract.stack import CreatePool
from rota.core.entities.budget import Pool
from rota.core.entities.run import Children, Run
from rota.core.ids import depth_of, digest, parent_run
from rota.core.submission import Submission
from rota.ports.store import Put
from rota.sdk.context import runtime_of
from rota.sdk.registry import handler
from rota.storage import keys
from rota.storage.records import decode
from tests.simulation.checks.bills import PRICE, Bills, cost
from tests.simulation.checks.step import require
from tests.simulation.operators import CALLER
from tests.simulation.spending import SpendingWorld, simulate_spending
from tests.support.operations import ask, runs_of

ONCE, ORPHAN = "each child ends once", "no orphan starts"
ADDS_UP, OVERSTATED = "a parent's counts add up", "usage is not overstated"
_PARENTS, _MEDDLINGS = 4, 6


@handler("fans-out")
def _fans_out(ctx):
    random = Random(str(ctx.input))
    items = [{"n": n, "of": ctx.input["n"]} for n in range(random.randint(2, 7))]
    done = ctx.map("works", items, concurrency=random.randint(1, 4), allow_failures=len(items))
    pairs = zip(items, done, strict=True)
    return all(item == (got.input if isinstance(got, ChildFailed) else got) for item, got in pairs)


@handler("works")
def _works(ctx):
    runtime, random = runtime_of(ctx), Random(str(ctx.input))
    most = (random.randint(100, 900), random.randint(100, 1500))
    runtime.steps.named("call", partial(runtime.host.world.call_model, ctx), 0, most)
    if depth_of(ctx.run_id) == 1 and random.random() < 0.2:
        ctx.call("works", {"below": ctx.input})
    return ctx.input


def simulate_families(seed, show=None):
    return simulate_spending(seed, show, _World)


class _World(SpendingWorld):
    def __init__(self, seed, show):
        super().__init__(seed, show)
        self.bills = Bills({("usd", "run"): self.random.randint(30_000, 120_000)})
        # When each run's row was first written, and its status.
        self._ended = {}

    def quotas(self, ceilings):
        return {}

    def _set_up(self):
        operations, random = self.app.operations, self.random
        budget = {"usd_per_run": self.bills.ceilings["usd", "run"] / 10**6}
        model = {"provider": "bedrock", "name": "m", "price": PRICE}
        agent = AgentRequest.read({"id": "ann", "model": model, "budget": budget})
        ask(operations, CALLER, CreateAgent(agent))
        pool = Pool(id="api", concurrency=random.randint(1, 3), rate="4/5s")
        ask(operations, CALLER, CreatePool(pool))
        for number in range(_PARENTS):
            schedule = {"cron": "1-2 9 * * *", "timeout": "20s", "overlapPolicy": "allow"}
            schedule["input"] = {"n": random.getrandbits(16)}
            action = {
                "id": f"a{number}",
                "agentId": "ann",
                "pool": "api" if number % 2 else None,
                "taskConfig": {"scheduledType": "fans-out", "schedule": schedule},
            }
            operations.actions.submit(CALLER, Submission.read(action))
        for _ in range(_MEDDLINGS):
            at = random.choice([60, 120]) + random.uniform(0, 15)
            self.loop.after(at, self._as, "operator", self._meddle)

    def _meddle(self):
        operations, random = self.app.operations, self.random
        ref = CALLER.ref(f"a{random.randrange(_PARENTS)}")
        for run in runs_of(operations, ref)[:1]:
            if run.finished_at:
                ask(operations, CALLER, Rerun(ref.id, run.id))
            else:
                children = ask(operations, CALLER, ListChildren(ref.id, run.id)).items
                chosen = random.choice([run, random.choice([run, *children])])
                ask(operations, CALLER, CancelRun(ref.id, chosen.id))

    def committed(self, actor, since, writes):
        super().committed(actor, since, writes)
        for put in (each for each in writes if isinstance(each, Put)):
            if put.key.sort.startswith((keys.RUN, keys.CHILD)):
                self._judge(self._check_row, actor, decode(put.item, Run))

    def _check_row(self, actor, row):
        if row.finished_at:
            ending = (row.status, row.finished_at)
            _, first = self._ended.setdefault(row.id, (self.loop.now(), ending))
            require(first == ending or not parent_run(row.id), ONCE, "{} ends again", row.id)
            return
        self.counts["children started"] += 1
        require(row.id not in self._ended, ONCE, "{} starts after its end", row.id)
        parent_ended_at, _ = self._ended.get(parent_run(row.id), (actor.began_at, None))
        require(parent_ended_at >= actor.began_at, ORPHAN, "{} was taken", row.id)

    def _check_history(self):
        if self.violation:
            raise self.violation
        left = [key for key in self.app.store.items if key.sort.startswith(keys.LANE)]
        require(not left, "all drains", "{} is left", left[:1])
        for ref in (CALLER.ref(f"a{number}") for number in range(_PARENTS)):
            for run in runs_of(self.app.operations, ref):
                self.counts[f"parents {run.status}"] += run.count
                self._check_family(ref, run)

    def _check_family(self, ref, run):
        require(run.finished_at, "all drains", "{} is {}", run.id, run.status)
        key = digest(ref.user, ref.id, run.id)
        most = sum(cost("usd", each.most) for each in self.bills.calls if each.run == key)
        require(round(run.usage.usd * 10**6) <= most, OVERSTATED, "{} {}", run.id, run.usage)
        if run.status == "succeeded":
            children = ask(self.app.operations, CALLER, ListChildren(ref.id, run.id)).items
            tally = sum(map(Children.of, children), Children(len(children)))
            require(run.result and run.children == tally, ADDS_UP, "{} {}", run.children, tally)
            self.bills.check_usage(key, run.usage)
