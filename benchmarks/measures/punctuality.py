"""A simulated day.

Ten thousand mixed, jittered schedules run on the simulation's model of AWS, with cold starts and
batches of one. With ample workers, the slots that are not run are overlaps, since wide jitter can
start a slot just after the one before it.

In that model a tick falls anywhere in its minute. Five workers start at once, and five more each
second. A cold start takes 1 to 3 s, a request 5 to 25 ms and a handler 2 to 60 s, and a worker
lasts 5 to 7 minutes idle or 2 to 3 hours in all.
A call that warms a worker takes 20 to 80 ms to reach it.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

from benchmarks.aws import prices
from benchmarks.report import Row, dollars, seconds, verdict
from rota.cli.deploy.stack import workers_for
from tests.simulation import punctuality

_DEFAULTS, _UNWARMED = "The template's defaults", "If no worker were warmed"


@cache
def _days() -> dict[str, punctuality.Figures]:
    workers = punctuality.default_concurrency()
    stacks = {
        _DEFAULTS: (workers, True),
        _UNWARMED: (workers, False),
        "An account that allows 10 invocations": (workers_for(10), True),
    }
    # Time is simulated, so the days do not disturb each other.
    with ProcessPoolExecutor(len(stacks), get_context("spawn")) as pool:
        days = pool.map(punctuality.measure, *zip(*stacks.values(), strict=True))
        return dict(zip(stacks, days, strict=True))


def idle_price(stack: str = _DEFAULTS) -> float:
    """What a run's share of the cold starts and of the warming costs."""
    day = _days()[stack]
    calls = day.warmings_per_run * (prices.LAMBDA_REQUEST + prices.logs(0))
    return calls + day.idle_seconds_per_run * prices.LAMBDA_GB_SECOND


def measure(peer: bool) -> list[Row]:
    rows = [
        {
            "Stack": name,
            "Most workers": f"{day.most_workers_at_once:,}",
            "Runs that met a cold start": f"{day.cold_share:.2%}",
            "Slots not run": f"{day.slots - day.runs:,} of {day.slots:,}",
            "Delay, p99": seconds(day.p99_delay_seconds),
            "Cold starts and warming, for a million runs": dollars(1e6 * idle_price(name)),
            f"Runs started within {punctuality.ON_TIME} s": f"{day.on_time_share:.2%}",
        }
        for name, day in _days().items()
    ]
    is_met = _days()[_DEFAULTS].on_time_share >= 0.999 and idle_price() <= 3e-6
    rows[0] |= verdict("99.9%, for at most $3.00", is_met)
    return rows
