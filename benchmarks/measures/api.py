"""Calls to the API.

Two hundred of each are made one after another on one connection, and timed at the client. Against
the first release, both servers are up, and they take turns for a thousand calls of each kind.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from statistics import median

from benchmarks.report import Row, beside_peer, compared, seconds
from benchmarks.sides.choice import servers
from benchmarks.sides.rota_side import FirstRelease, Rota
from benchmarks.sides.side import HOUR, Server
from benchmarks.timing import in_turns, timed

CALLS = 200
TURNS = 1000
# For work that a server does after answering, so that it does not slow the next kind of call.
_SETTLE_SECONDS = 2


def _timings(side: Server) -> dict[str, Callable[[], float]]:
    """For each kind of call, what times the next one, which is on a schedule of its own."""

    def timing(call: Callable[[str], None], numbers: Iterator[int]) -> float:
        return timed(partial(call, f"api-{next(numbers)}"))

    calls: dict[str, Callable[[str], None]] = {
        "Create": partial(side.create, slot=int(time.time()) + HOUR),
        "Get": side.get,
        "Pause": side.pause,
    }
    return {verb: partial(timing, call, count()) for verb, call in calls.items()}


def medians(kind: type[Server]) -> dict[str, float]:
    found = {}
    with kind.running() as side:
        for verb, timing in _timings(side).items():
            time.sleep(_SETTLE_SECONDS)
            found[verb] = median(timing() for _ in range(CALLS))
    return found


def against_first_release() -> list[Row]:
    if not (FirstRelease.home / ".ready").exists():
        return [{"Result": "not measured against the first release, which is not installed"}]
    with Rota.running() as own, FirstRelease.running() as released:
        new, old = _timings(own), _timings(released)
        found = {verb: in_turns(TURNS, new[verb], old[verb]) for verb in new}
    return [
        compared(f"{verb}, against the first release", now, then, 1)
        for verb, (now, then) in found.items()
    ]


def measure(peer: bool) -> list[Row]:
    each = [medians(side) for side in servers(peer)]
    rows = [
        beside_peer(f"{verb}, p50", [found[verb] for found in each], seconds, least=3)
        for verb in each[0]
    ]
    return [*rows, *against_first_release()]
