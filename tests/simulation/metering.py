"""The spending world, in which handlers know nothing of Rota and their requests come to the door.

The provider writes on until a request's limit stops it. The handler asks in any order, and takes
no notice of a refusal.
"""

import json
from contextlib import suppress
from random import Random

from rota.core.errors import OverBudget
from rota.core.limits import LEASE_GRACE
from rota.durable.endings import TryAgain
from rota.ports.loopback import Outgoing, Streamed
from rota.sdk.context import runtime_of
from rota.sdk.registry import handler
from tests.simulation.checks.bills import Call
from tests.simulation.checks.step import require
from tests.simulation.spending import SpendingWorld, simulate_spending

_URL = "https://models.example/v1/chat/completions"


def simulate_metering(seed, show=None):
    return simulate_spending(seed, show, _MeteringWorld)


@handler("asks")
def _asks(ctx):
    world, random = runtime_of(ctx).host.world, Random(ctx.idempotency_key)
    questions = [f"{n} " + "?" * random.randint(1, 600) for n in range(random.randint(1, 4))]
    return [world.ask(ctx, each) for each in world.random.sample(questions, len(questions))]


class _MeteringWorld(SpendingWorld):
    handler = "asks"

    def __init__(self, seed, show):
        super().__init__(seed, show)
        # The runs and questions whose whole reply a handler has had.
        self._answered = set()

    def ask(self, ctx, question):
        asked, random = (ctx.idempotency_key, question), Random(question + ctx.idempotency_key)
        body = {"model": "m", "messages": [{"role": "user", "content": question}], "stream": True}
        body |= random.choice([{}, {"max_tokens": 128_000}])
        request = Outgoing("POST", _URL, {}, json.dumps(body).encode())

        def upstream(content):
            self._judge(
                require, asked not in self._answered, "a call is paid for once", "{}", asked
            )
            return self._provider(ctx, json.loads(content), random.randint(1, 2500))

        response, text = runtime_of(ctx).door().exchange(request).send(upstream), None
        with suppress(OverBudget):
            text = b"".join(response.chunks)
        if response.status == 402 or text is None:
            self.counts["refusals ignored"] += 1
            return None
        if b"[DONE]" not in text:
            raise TryAgain
        self.counts["replayed calls"] += asked in self._answered
        self._answered.add(asked)
        self._judge(
            require, f'"{question}"'.encode() in text, "a reply is its request's", "{}", asked
        )
        self._judge(require, b"length" not in text, "a reply is whole", "{}", asked)
        return "answered"

    def _provider(self, ctx, body, wanted):
        now, question, random = self.loop.now(), body["messages"][0]["content"], self.random
        if random.random() < 0.05:
            return Streamed(503, {}, [b"{}"])
        used = len(question), min(wanted, body.get("max_tokens", wanted))
        call = Call(ctx.idempotency_key, ctx.agent.id, used, now, ctx.deadline + LEASE_GRACE)
        call.day = now.date()
        self.bills.calls.append(call)
        self.counts["model calls"] += 1
        self._judge(self.bills.charge, call, used)
        self.loop.sleep(random.uniform(0, 4))
        self.faults.step()
        events = [
            {"choices": [{"delta": {"content": question}}]},
            {"choices": [{"finish_reason": "length" if used[1] < wanted else "stop"}]},
            {"usage": {"prompt_tokens": used[0], "completion_tokens": used[1]}},
        ]
        lines = [*map(json.dumps, events), "[DONE]"][: 1 if random.random() < 0.1 else None]
        chunks = [f"data: {each}\n\n".encode() for each in lines]
        return Streamed(200, {"content-type": "text/event-stream"}, chunks)

    def _check_success(self, key, run):
        super()._check_success(key, run)
        require(None not in run.result, "a refusal fails its run", "{}", run.id)
