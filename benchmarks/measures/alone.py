"""One schedule at a time.

Fifteen schedules are due a second apart.
"""

import time

from benchmarks.report import Row, beside_peer, percentile, seconds
from benchmarks.sides.choice import servers
from benchmarks.sides.side import Side

RUNS = 15


def delays(kind: type[Side]) -> list[float]:
    with kind.running() as side:
        first = int(time.time()) + 3
        slots = {f"alone-{index}": first + index for index in range(RUNS)}
        for schedule, slot in slots.items():
            side.create(schedule, slot)
        starts = side.wait_for(slots)
    if starts.lost or starts.doubled:
        raise RuntimeError(f"{kind.name} lost {starts.lost} runs and doubled {starts.doubled}")
    return starts.delays


def measure(peer: bool) -> list[Row]:
    each = [delays(side) for side in servers(peer)]
    medians = [percentile(values, 50) for values in each]
    return [
        beside_peer("Slot to first line, p50", medians, seconds, least=5),
        beside_peer("Slot to first line, slowest", [max(values) for values in each], seconds),
    ]
