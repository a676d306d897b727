"""Long runs.

These are CPU times on SQLite, with handlers in this process and a clock that costs no time: medians
of five, taken in turns. A page has 100 items. Each long sleep replays the run so far.
"""

import json
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from benchmarks.report import Row, compared, figure, number, verdict
from benchmarks.sides.side import scratch_folder
from benchmarks.stack import CALLER, Stack
from benchmarks.timing import in_turns
from rota.adapters.sqlite import SqliteStore
from rota.api.app import respond
from rota.api.http import ApiRequest
from rota.ports.runtime import WakeUp
from rota.ports.store import Item, Key, Put

ROUNDS = 5
EXPIRED = 100_000


def _cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def _ran(handler: str, given: dict[str, Any]) -> Stack:
    stack = Stack(SqliteStore(":memory:")).with_handlers()
    stack.create_now("a", handler, given)
    while due := stack.app.ledger.load(CALLER.ref("a")).action.wake_at:
        stack.wake(WakeUp(CALLER.ref("a"), due))
    stack.expect("a", "succeeded")
    return stack


def _read(stack: Stack, path: str, pages: int) -> None:
    query: dict[str, str] = {}
    for _ in range(pages):
        request = ApiRequest(method="GET", path=path, query=query, caller=CALLER)
        if not (cursor := json.loads(respond(stack.app.operations, request).body)["next"]):
            return
        query = {"cursor": cursor}


def _steps(count: int) -> tuple[Stack, str]:
    stack = _ran("steps", {"steps": count})
    return stack, f"/actions/a/runs/{stack.only_run('a').id}/steps"


def _agenda(count: int) -> tuple[Stack, str]:
    stack = Stack(SqliteStore(":memory:"))
    for index in range(count):
        stack.create(f"a{index}", "0 12 * * *")
    return stack, "/agenda"


def _against(name: str, most: float | None, *works: Callable[[], object]) -> Row:
    large, small = in_turns(ROUNDS, *(partial(_cpu, work) for work in works))
    return compared(name, large, small, most)


def _deleting() -> Row:
    with scratch_folder() as folder, closing(SqliteStore(str(folder / "rota.db"))) as store:
        (stack := Stack(store)).clock.time = now = datetime.now(UTC)
        long_ago = now - timedelta(days=1)
        items = (
            Item(Key("p", str(n)), "x" * 400, "r", expires_at=long_ago) for n in range(EXPIRED)
        )
        store.commit([*map(Put, items)])
        rate, left = EXPIRED / _cpu(stack.app.tidy), store.page("p", "", "~", limit=EXPIRED)
    text = f"{len(left):,}; it deleted {number(rate)} a second"
    return figure(f"Left by one tick, of {EXPIRED:,} expired items", text) | verdict("0", not left)


def measure(peer: bool) -> list[Row]:
    steps, agendas = [*map(_steps, (4000, 400))], [*map(_agenda, (2000, 200))]

    def reading(lists: list[tuple[Stack, str]], pages: int = 1000) -> list[Callable[[], None]]:
        return [partial(_read, *each, pages) for each in lists]

    def looping(gap: float, *counts: int) -> list[Callable[[], object]]:
        return [partial(_ran, "turns", {"turns": count, "sleep": gap}) for count in counts]

    return [
        _against("One page of 4,000 steps, against one of 400", 1.5, *reading(steps, 1)),
        _against("All pages of 4,000 steps, against 400", 12, *reading(steps)),
        _against("All pages of 2,000 actions' agenda, against 200", None, *reading(agendas)),
        _against(
            "A step and a sleep of 0.1 s, 1,000 times against 100", 12, *looping(0.1, 1000, 100)
        ),
        _against(
            "A step and a sleep of an hour, 100 times against 10", None, *looping(3600, 100, 10)
        ),
        _deleting(),
    ]
