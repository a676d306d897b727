"""Async steps, which finish and are saved though their handler unwinds.

Only a run that has one imports this, and so asyncio.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from rota.durable.scopes import Scope

_SLACK_SECONDS = 1


class StepTask(asyncio.Task[Any]):
    """A task group, and the end of `asyncio.run`, cancel the tasks beside one that suspends."""

    def __init__(
        self, body: Coroutine[Any, Any, Any], scope: Scope, is_suspending: Callable[[], bool]
    ) -> None:
        super().__init__(body)
        self._is_suspending = is_suspending
        scope.bodies.add(self)
        self.add_done_callback(scope.bodies.discard)

    def cancel(self, msg: Any = None) -> bool:
        return not self._is_suspending() and super().cancel(msg)


async def until_cancelled(seconds: float) -> None:
    await asyncio.sleep(seconds + _SLACK_SECONDS)


async def steps_under_way(scope: Scope, seconds: float | None = None) -> None:
    loop = asyncio.get_running_loop()
    if bodies := [each for each in list(scope.bodies) if each.get_loop() is loop]:
        await asyncio.wait(bodies, timeout=seconds)


def finish_stranded(scope: Scope) -> None:
    """A wait in another thread can end a framework's loop with steps still under way on it."""
    for loop in {each.get_loop() for each in list(scope.bodies)}:
        if not (loop.is_running() or loop.is_closed()):
            loop.run_until_complete(steps_under_way(scope))


def run_handler(
    handler: Coroutine[Any, Any, Any], root: Scope, patience: Callable[[], float | None]
) -> Any:
    async def run() -> Any:
        root.owner = asyncio.current_task()
        try:
            return await handler
        except BaseException:
            # After a failure too, so that the retry does not pay for them again.
            await steps_under_way(root, patience())
            raise

    return asyncio.run(run())
