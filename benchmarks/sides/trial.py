"""Bursts, each on a new server. Several measures read them, so they are kept."""

import math
import time
from dataclasses import dataclass
from functools import cache

from benchmarks.report import percentile
from benchmarks.sides.side import HOUR, Side
from benchmarks.sides.stamps import Starts

BURST = 1000
LARGE_BURST = 10_000

_ROUNDS = 5
_SAMPLE = 100
# The slot is chosen before the schedules are created, so leave this many times the estimate.
_MARGINS = (2, 5)
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Trial:
    starts: Starts
    memory_idle: int
    memory_after: int


@cache
def burst(kind: type[Side], count: int) -> Trial:
    return _burst(kind, count)


@cache
def typical(kinds: tuple[type[Side], ...]) -> dict[str, Trial]:
    """The first two sides are close, so they take turns, and each gives its median burst."""
    rounds = [[_burst(kind, BURST) for kind in kinds[:2]] for _ in range(_ROUNDS)]
    medians = [
        sorted(trials, key=lambda each: percentile(each.starts.delays, 99))[_ROUNDS // 2]
        for trials in zip(*rounds, strict=True)
    ]
    trials = [*medians, *(burst(kind, BURST) for kind in kinds[2:])]
    return {kind.name: trial for kind, trial in zip(kinds, trials, strict=True)}


def _burst(kind: type[Side], count: int) -> Trial:
    for margin in _MARGINS:
        with kind.running() as side:
            lead = _seconds_to_create(side) * count * margin + 2 * _SETTLE_SECONDS
            slot = math.ceil(time.time() + max(lead, kind.settles_in))
            slots = {f"burst-{index}": slot for index in range(count)}
            for schedule in slots:
                side.create(schedule, slot)
            if (spare := slot - time.time()) < _SETTLE_SECONDS:
                continue
            time.sleep(spare - 1)
            idle = side.memory()
            return Trial(side.wait_for(slots), idle, side.memory())
    raise RuntimeError(f"{kind.name} was still creating schedules at their slot; is the CPU busy?")


def _seconds_to_create(side: Side) -> float:
    began = time.time()
    for index in range(_SAMPLE):
        side.create(f"sample-{index}", int(began) + HOUR // 2)
    return (time.time() - began) / _SAMPLE
