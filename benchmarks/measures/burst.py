"""A thousand schedules due in one second."""

from benchmarks.report import Row, beside_peer, percentile, seconds, verdict
from benchmarks.sides.choice import sides
from benchmarks.sides.trial import BURST, burst


def measure(peer: bool) -> list[Row]:
    starts = {side.name: burst(side, BURST).starts for side in sides(peer)}

    def delay(percent: int) -> list[float]:
        return [percentile(each.delays, percent) for each in starts.values()]

    faults = {name: f"{each.lost}, {each.doubled}" for name, each in starts.items()}
    return [
        beside_peer("Slot to first line, p50", delay(50), seconds),
        beside_peer("Slot to first line, p99", delay(99), seconds, least=25),
        {"Measure": "Lost, doubled", **faults} | verdict("0, 0", faults["Rota"] == "0, 0"),
    ]
