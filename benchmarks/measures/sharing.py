"""Sharing workers.

The first three rows are of `rota serve` on SQLite, with its 100 workers. It claims up to 32 runs
together, so that many may be on their way when the other user's slot comes. The last row counts
calls on the store and messages, on a simulated clock. A run that is still in line after 1, 4 and 16
minutes, and then every 15, makes about ten more requests each time.
"""

import math
import time
from collections import deque
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

from benchmarks.report import Row, figure, number, seconds, verdict
from benchmarks.sides.rota_side import Rota
from benchmarks.stack import CALLER, Stack
from rota import Client
from rota.adapters.sqlite import SqliteStore
from rota.contract.stack import CreatePool
from rota.core.entities.budget import Pool
from rota.core.entities.run import Job, Outcome
from rota.core.submission import Submission
from rota.engine.attempt import Claim
from rota.operations.pools import create_pool
from rota.ports.runner import Supervisor

SIZE, LINE, SECONDS = 10, 1000, 0.5
BACKLOG, BACKLOG_SECONDS = 2000, 5
# The light user's slot comes this long after the backlog's, when every worker is taken.
_LATER = 7
# A dispatcher claims this many together, so as many may be on their way as a slot comes.
_GROUP = 8
_SECONDS_TO_CREATE_ONE = 0.015


def _create(client: Client, names: Iterable[str], slot: int, nap: float, pool: str | None) -> None:
    schedule = {"at": datetime.fromtimestamp(slot, UTC).isoformat(), "input": {"seconds": nap}}
    for name in names:
        client.actions.create(name, type="nap", schedule=schedule, pool=pool)


def _crowded(count: int, nap: float, pool: str | None) -> list[Row]:
    with Rota.running() as side, Client(side.url) as client:
        if pool:
            client.pools.create(pool, SIZE)
        heavy, light = client.as_user("heavy"), client.as_user("light")
        slot = math.ceil(time.time() + 2 + count * _SECONDS_TO_CREATE_ONE)
        slots = {f"heavy-{index}": slot for index in range(count)}
        _create(heavy, slots, slot, nap, pool)
        _create(light, ["light"], slot + _LATER, nap, pool)
        if time.time() > slot:
            raise RuntimeError("actions were still being created at their slot; is the CPU busy?")
        time.sleep(slot + _LATER + nap + 1 - time.time())
        rows = _busy(side, slots) if pool else []
        (mine,) = light.actions.history("light")
        mine = light.runs.wait(mine)
        assert mine.started_at
        theirs = (run.started_at for name in slots for run in heavy.actions.history(name))
        ahead = sum(mine.slot < at < mine.started_at for at in theirs if at)
    name = f"One run behind another user's {count:,} of {seconds(nap)}"
    text = f"{seconds(mine.delay_seconds or 0)} late; {ahead} of theirs started meanwhile"
    row = figure(name + f", in a pool of {SIZE}" * bool(pool), text)
    return [row | verdict("the next free worker", ahead <= _GROUP), *rows]


def _busy(side: Rota, slots: dict[str, int]) -> list[Row]:
    starts = side.wait_for(slots)
    took = max(starts.delays) + SECONDS - min(starts.delays)
    share = (len(starts.delays) + 1) * SECONDS / (SIZE * took)
    is_met = share >= 0.9 and not (starts.lost or starts.doubled)
    return [figure("That pool's permits in use", f"{share:.1%}") | verdict("90%", is_met)]


class _Pooled(Stack):
    def run(self, job: Job, supervisor: Supervisor) -> Outcome:
        self.runs += 1
        self.clock.sleep(SECONDS / SIZE)
        return Outcome("succeeded")


def _requests(line: int) -> float:
    """For each run: calls on the store, each one request on DynamoDB, and messages."""
    store = Mock(wraps=SqliteStore(":memory:"))
    stack = _Pooled(store)
    operations, worker = stack.app.operations, stack.app.worker
    create_pool(operations.call(CALLER), CreatePool(Pool(id="llm", concurrency=SIZE)))
    task = {"scheduledType": "noop", "schedule": {"at": stack.clock.time.isoformat()}}
    for index in range(line):
        body = {"id": f"a{index}", "pool": "llm", "taskConfig": task}
        operations.actions.submit(CALLER, Submission.read(body))
    store.reset_mock()
    running = deque[Claim]()
    while stack.runs < line:
        claims = map(worker.claim, stack.arrivals(stack.clock.time + timedelta(milliseconds=1)))
        running += (claim for claim in claims if claim and claim.has_work)
        worker.carry_out(running.popleft())
    # A waiter's own wake-up, stale by the time it comes, costs a read too.
    for wake_up in stack.arrivals(stack.clock.time + timedelta(hours=1)):
        stack.wake(wake_up)
    return (len(store.method_calls) + len(stack.sent)) / line


def measure(peer: bool) -> list[Row]:
    short, long = _requests(LINE // 5), _requests(LINE)
    name = f"Requests for each run, with {LINE // 5:,} and with {LINE:,} in line"
    return [
        *_crowded(BACKLOG, BACKLOG_SECONDS, None),
        *_crowded(LINE, SECONDS, "llm"),
        figure(name, f"{number(short)} and {number(long)}") | verdict("flat", long <= 1.1 * short),
    ]
