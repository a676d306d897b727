"""Timing calls."""

import time
from collections.abc import Callable
from statistics import median


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turns(rounds: int, *timings: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that all meet the same noise, after one unscored."""
    results = [[timing() for timing in timings] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*results[1:], strict=True)]
