"""Memory.

This is the proportional set size of all of a side's processes, which splits a shared page between
them. An idle schedule lives on disk alone, so the last figure is noise around zero.
"""

from benchmarks.report import Row, among, at_most, size
from benchmarks.sides.choice import sides
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.trial import BURST, LARGE_BURST, burst, typical


def measure(peer: bool) -> list[Row]:
    trials = typical(tuple(sides(peer)))
    idle = {name: each.memory_idle for name, each in trials.items()}
    after = {name: each.memory_after for name, each in trials.items()}
    further = (burst(Rota, LARGE_BURST).memory_idle - idle["Rota"]) / (LARGE_BURST - BURST)
    return [
        among(f"With {BURST:,} idle schedules", idle, size, "DBOS", least=1 / 0.8),
        among("Just after they have all run", after, size, "DBOS"),
        at_most(f"Each further idle schedule, up to {LARGE_BURST:,}", further, 5000, size),
    ]
