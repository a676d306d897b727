"""A thousand schedules due in one second.

Each side has a new database and ten warm-up runs. Its handler appends the time to a file at its
first line, and the delays and the counts of lost and doubled runs come from that file.
Rota and APScheduler take turns at five bursts, and each shows the one with the median p99.
"""

from benchmarks.report import Row, among, percentile, seconds, verdict
from benchmarks.sides.choice import sides
from benchmarks.sides.trial import typical


def measure(peer: bool) -> list[Row]:
    starts = {name: each.starts for name, each in typical(tuple(sides(peer))).items()}

    def delay(percent: int) -> dict[str, float]:
        return {name: percentile(each.delays, percent) for name, each in starts.items()}

    faults = {name: f"{each.lost}, {each.doubled}" for name, each in starts.items()}
    return [
        among("Slot to first line, p50", delay(50), seconds, "APScheduler"),
        among("Slot to first line, p99", delay(99), seconds, "APScheduler", least=1 / 0.7),
        {"Measure": "Lost, doubled", **faults} | verdict("0, 0", faults["Rota"] == "0, 0"),
    ]
