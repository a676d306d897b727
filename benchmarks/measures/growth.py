"""As the table grows.

The ticks are the real executor's on SQLite, with a list for a queue: medians of 31, taken in turns.
moto cannot hold 100,000 items at a usable speed, so requests are counted at smaller sizes. The
bursts run on `rota serve`.
"""

from functools import partial
from pathlib import Path

from benchmarks.aws.tables import metered_table
from benchmarks.report import Row, compared, figure, verdict
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import scratch_folder
from benchmarks.sides.trial import BURST, LARGE_BURST, burst
from benchmarks.stack import MINUTE, Stack
from benchmarks.timing import in_turns, timed
from rota.adapters.sqlite import SqliteStore

DUE = 100
SIZES = (100_000, 1000)
# moto reads all of a table for each query.
MOTO_SIZES = (1000, 200)
ROUNDS = 31

_HOURLY = "0 * * * *"
_YEARLY = "0 0 1 1 *"


def _on_sqlite(folder: Path, size: int) -> Stack:
    stack = Stack(SqliteStore(str(folder / f"{size}.db")))
    for index in range(DUE):
        stack.create(f"due-{index}", _HOURLY)
    stack.create("idle", _YEARLY)
    stack.multiply("idle", size - DUE - 1)
    return stack


def _approach_the_hour(stack: Stack) -> None:
    """Leave the clock at the first tick that will see the next hour's slots."""
    stack.clock.time = stack.clock.time.replace(minute=57, second=0, microsecond=0)
    stack.executor.tick()
    stack.clock.time += MINUTE


def _tick(stack: Stack) -> None:
    if (sent := stack.executor.tick()) != DUE:
        raise RuntimeError(f"the tick sent {sent} wake-ups, not {DUE}")


def _run_all(stack: Stack) -> None:
    runs = stack.runs
    for wake_up in stack.arrivals(stack.clock.time + 30 * MINUTE):
        stack.wake(wake_up)
    if stack.runs - runs != DUE:
        raise RuntimeError(f"{stack.runs - runs} actions ran, not {DUE}")


def _time_tick(stack: Stack) -> float:
    _approach_the_hour(stack)
    return timed(partial(_tick, stack))


def _time_runs(stack: Stack) -> float:
    return timed(partial(_run_all, stack))


def _tick_times() -> list[Row]:
    with scratch_folder() as folder:
        stacks = [_on_sqlite(folder, size) for size in SIZES]
        timings = (partial(each, stack) for stack in stacks for each in (_time_tick, _time_runs))
        large_tick, large_runs, small_tick, small_runs = in_turns(ROUNDS, *timings)
    among = f"among {SIZES[0]:,} actions against {SIZES[1]:,}"
    return [
        compared(f"A tick with {DUE} due, {among}", large_tick, small_tick, 1.2),
        compared(f"Claiming and recording those {DUE} runs", large_runs, small_runs, 1.2),
    ]


def _tick_requests(size: int) -> int:
    with metered_table() as (store, meter):
        stack = Stack(store)
        stack.create("due", _HOURLY)
        stack.create("idle", _YEARLY)
        stack.multiply("due", DUE - 1)
        stack.multiply("idle", size - DUE - 1)
        _approach_the_hour(stack)
        with meter.counting() as used:
            _tick(stack)
    return used.requests


def measure(peer: bool) -> list[Row]:
    large, small = map(_tick_requests, MOTO_SIZES)
    name = f"That tick's DynamoDB requests, among {MOTO_SIZES[0]:,} against {MOTO_SIZES[1]:,}"
    many, few = burst(Rota, LARGE_BURST).starts, burst(Rota, BURST).starts
    bursts = f"The last start in a burst of {LARGE_BURST:,} against {BURST:,}"
    faults = f"{many.lost}, {many.doubled}"
    return [
        *_tick_times(),
        figure(name, f"{large} against {small}") | verdict("the same", large == small),
        compared(bursts, max(many.delays), max(few.delays), 11),
        figure(f"Lost, doubled of {LARGE_BURST:,}", faults) | verdict("0, 0", faults == "0, 0"),
    ]
