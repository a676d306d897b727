"""Memory of all of a side's processes, around its burst."""

from benchmarks.report import Row, at_most, beside_peer, size
from benchmarks.sides.choice import sides
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.trial import BURST, LARGE_BURST, burst


def measure(peer: bool) -> list[Row]:
    trials = [burst(side, BURST) for side in sides(peer)]
    idle, after = [each.memory_idle for each in trials], [each.memory_after for each in trials]
    further = (burst(Rota, LARGE_BURST).memory_idle - idle[0]) / (LARGE_BURST - BURST)
    return [
        beside_peer(f"With {BURST:,} idle schedules", idle, size, least=2),
        beside_peer("Just after they have all run", after, size, least=2),
        at_most(f"Each further idle schedule, up to {LARGE_BURST:,}", further, 5000, size),
    ]
