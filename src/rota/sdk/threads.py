"""Keeping a thread's work inside the step that started it, as asyncio does for a task's.

Python hands a thread no context variable. Its steps would be keyed at the handler's top, where
another's could be taken for them, and its changes to memory would be missing from a replay.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from threading import Thread
from typing import Any

from rota.sdk.endings import Suspend
from rota.sdk.scopes import Scope

# The step whose body is running, and the top scope of its handler.
innermost: ContextVar[tuple[Scope, Scope] | None] = ContextVar("innermost", default=None)
# A pool's thread does one piece of work after another, and this tells them apart.
work_item: ContextVar[object] = ContextVar("work_item", default=None)


@cache
def carry_into_threads() -> None:
    start, submit = Thread.start, ThreadPoolExecutor.submit

    def start_inside(thread: Thread) -> None:
        # A thread that waits ends there, and its run is suspended all the same.
        vars(thread)["run"] = _carried(thread.run, Suspend)
        start(thread)

    def submit_inside(pool: ThreadPoolExecutor, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(pool, _carried(work), *args, **kwargs)

    Thread.start = start_inside  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_inside  # type: ignore[method-assign, assignment]


def _carried(work: Callable[..., Any], *quietly: type[BaseException]) -> Callable[..., Any]:
    place = innermost.get()

    def carry(*args: Any, **kwargs: Any) -> Any:
        innermost.set(place)
        work_item.set(carry)
        with suppress(*quietly):
            return work(*args, **kwargs)

    return carry
