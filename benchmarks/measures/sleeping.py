"""Sleeping runs.

Each run has saved a step and gone to sleep, on SQLite. The requests are those of the executor's
ticks, which look for due work whether or not there is any. At the end, the benchmark checks that
every run is woken.
"""

import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import Mock

import psutil

from benchmarks.report import Row, figure, verdict
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import scratch_folder
from benchmarks.stack import CALLER, MINUTE, Stack
from rota.adapters.sqlite import SqliteStore
from rota.ports.runtime import WakeUp

RUNS = 10_000
SLEEP = timedelta(hours=3)
# The executor sends a wake-up this far ahead of its time, at most.
_AHEAD = 3 * MINUTE
_SETTLING_SECONDS = 3


def _processes(folder: Path) -> int:
    with ExitStack() as stack:
        (side := Rota(folder)).start(stack)
        time.sleep(_SETTLING_SECONDS)
        return 1 + len(psutil.Process(side.processes[0].pid).children(recursive=True))


def _tick_until(stack: Stack, end: datetime) -> None:
    while stack.clock.time < end:
        stack.executor.tick()
        stack.clock.time += MINUTE


def _use(runs: int) -> tuple[int, int]:
    """The processes of a server, and the requests to the store and the queue until they are due."""
    with scratch_folder() as folder, closing(SqliteStore(str(folder / "rota.db"))) as store:
        stack = Stack(store).with_handlers()
        stack.clock.time = now = datetime.now(UTC).replace(microsecond=0)
        for name in (f"a{index}" for index in range(runs)):
            stack.create_now(name, "steps", {"steps": 1, "sleep": SLEEP.total_seconds()})
            stack.wake(WakeUp(CALLER.ref(name)))
            stack.expect(name, "pending")
        stack = Stack(watched := Mock(wraps=store, shards=store.shards))
        stack.clock.time = now
        _tick_until(stack, now + SLEEP - _AHEAD)
        requests = len(watched.method_calls) + len(stack.sent)
        _tick_until(stack, now + SLEEP)
        if len(stack.sent) != runs:
            raise RuntimeError(f"{runs} runs were due, and {len(stack.sent)} were woken")
        return _processes(folder), requests


def measure(peer: bool) -> list[Row]:
    names = (
        f"Processes of `rota serve`, with {RUNS:,} sleeping runs against none",
        "Requests to the store and the queue, in the three hours until they are due",
    )
    return [
        figure(name, f"{full} against {empty}") | verdict("the same", full == empty)
        for name, full, empty in zip(names, _use(RUNS), _use(0), strict=True)
    ]
