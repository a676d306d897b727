"""A backend's calls.

These are medians, taken in turns. Bare HTTP is `http.client` and `json`, against the same `rota
serve`. The page is 100 runs of 20 actions, on SQLite.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.report import Row, compared
from benchmarks.sides.rota_side import Rota
from benchmarks.sides.side import scratch_folder
from benchmarks.stack import CALLER, MINUTE, Stack
from benchmarks.timing import in_turns, timed
from rota import Client
from rota.adapters.sqlite import SqliteStore
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.ports.runtime import WakeUp

CALLS = 500
PAGES = 101
ACTIONS = 20
RUNS_OF_EACH = (500, 50)


def _in_turns(rounds: int, *calls: Callable[[], object]) -> list[float]:
    return in_turns(rounds, *(partial(timed, call) for call in calls))


def _calls() -> list[Row]:
    with Rota.running() as bare, Client(bare.url) as rota:
        for index in range(ACTIONS):
            rota.actions.create(f"a-{index}", type="noop", schedule="0 0 29 2 *")
        get = _in_turns(CALLS, partial(rota.actions.get, "a-0"), partial(bare.get, "a-0"))
        listing = _in_turns(
            PAGES, lambda: list(rota.actions.list()), partial(bare.call, "GET", "/actions")
        )
    return [
        compared("Getting an action through the client, against bare kept-alive HTTP", *get, 1.5),
        compared(f"Listing {ACTIONS} actions, the same", *listing, 1.5),
    ]


def _with_history(folder: Path, runs: int) -> Stack:
    stack, names = Stack(SqliteStore(str(folder / f"{runs}.db"))), map(str, range(ACTIONS))
    refs = [CALLER.ref(name) for name in names]
    for ref in refs:
        stack.create(ref.id, "* * * * *")
    for _ in range(runs):
        stack.clock.time = stack.clock.time.replace(second=0, microsecond=0) + MINUTE
        for ref in refs:
            stack.wake(WakeUp(ref))
    if stack.runs != runs * ACTIONS:
        raise RuntimeError(f"{stack.runs} runs were made, not {runs * ACTIONS}")
    return stack


def _page(stack: Stack) -> None:
    response = respond(stack.app.operations, ApiRequest(method="GET", path="/runs", caller=CALLER))
    if response.body.count('"actionId"') != 100:
        raise RuntimeError(f"not a page of 100 runs: {response.body[:200]}")


def measure(peer: bool) -> list[Row]:
    with scratch_folder() as folder:
        stacks = [_with_history(folder, runs) for runs in RUNS_OF_EACH]
        times = _in_turns(PAGES, *(partial(_page, stack) for stack in stacks))
    many, few = (ACTIONS * runs for runs in RUNS_OF_EACH)
    name = f"A page of `GET /runs`, among {many:,} runs against {few:,}"
    return [*_calls(), compared(name, *times, 1.2)]
