"""A simulated day, with workers to spare and with as few as a stack starts with."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.report import Row, seconds, verdict
from scripts import template
from tests.simulation import punctuality


def measure(peer: bool) -> list[Row]:
    limits = (punctuality.AMPLE, template.load()["Parameters"]["WorkerConcurrency"]["Default"])
    # Time is simulated, so the two days do not disturb each other.
    with ProcessPoolExecutor(len(limits), get_context("spawn")) as pool:
        days = list(pool.map(punctuality.measure, limits))
    return [
        {
            "`WorkerConcurrency`": f"{limit:,}",
            "Most in use": f"{day.most_batches_at_once:,}",
            "Slots": f"{day.slots:,}",
            "Not run": f"{day.slots - day.runs:,}",
            "Delay, p99": seconds(day.p99_delay_seconds),
            f"Runs started within {punctuality.ON_TIME} s": f"{day.on_time_share:.2%}",
        }
        | verdict("99.9%", day.on_time_share >= 0.999)
        for limit, day in zip(limits, days, strict=True)
    ]
