"""Calls to the API.

Two hundred of each are made one after another on one connection, and timed at the client.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.report import Row, beside_peer, seconds
from benchmarks.sides.choice import servers
from benchmarks.sides.side import HOUR, Server
from benchmarks.timing import timed

CALLS = 200
# For work that a server does after answering, so that it does not slow the next kind of call.
_SETTLE_SECONDS = 2


def medians(kind: type[Server]) -> dict[str, float]:
    names, found = [f"api-{index}" for index in range(CALLS)], {}
    with kind.running() as side:
        calls: dict[str, Callable[[str], None]] = {
            "Create": partial(side.create, slot=int(time.time()) + HOUR),
            "Get": side.get,
            "Pause": side.pause,
        }
        for verb, call in calls.items():
            time.sleep(_SETTLE_SECONDS)
            found[verb] = median(timed(partial(call, name)) for name in names)
    return found


def measure(peer: bool) -> list[Row]:
    each = [medians(side) for side in servers(peer)]
    return [
        beside_peer(f"{verb}, p50", [found[verb] for found in each], seconds, least=3)
        for verb in each[0]
    ]
