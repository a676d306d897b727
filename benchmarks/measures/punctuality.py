"""A simulated day.

Ten thousand mixed, jittered schedules run on the simulation's model of AWS, with cold starts and
batches of one. With ample workers, the slots that are not run are overlaps, since wide jitter can
start a slot just after the one before it.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.aws import prices
from benchmarks.report import Row, dollars, seconds, verdict
from rota.cli.deploy.stack import workers_for
from tests.simulation import punctuality


def measure(peer: bool) -> list[Row]:
    workers, early = punctuality.defaults()
    stacks = {
        "The template's defaults": (workers, early),
        "`WakeEarlySeconds=0`": (workers, 0),
        "An account that allows 10 invocations": (workers_for(10), early),
    }
    # Time is simulated, so the days do not disturb each other.
    with ProcessPoolExecutor(len(stacks), get_context("spawn")) as pool:
        days = list(pool.map(punctuality.measure, *zip(*stacks.values(), strict=True)))
    rows = [
        {
            "Stack": name,
            "Most workers": f"{day.most_workers_at_once:,}",
            "Cold starts": f"{day.cold_share:.1%}",
            "Slots not run": f"{day.slots - day.runs:,} of {day.slots:,}",
            "Delay, p99": seconds(day.p99_delay_seconds),
            "Waiting, for a million runs": dollars(
                1e6 * day.seconds_waited_per_run * prices.LAMBDA_GB_SECOND
            ),
            f"Runs started within {punctuality.ON_TIME} s": f"{day.on_time_share:.2%}",
        }
        for name, day in zip(stacks, days, strict=True)
    ]
    rows[0] |= verdict("99.9%", days[0].on_time_share >= 0.999)
    return rows
