"""Letting async steps that are under way finish and be saved while their handler unwinds."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from rota.durable.endings import Suspend
from rota.durable.scopes import Scope, StepCall, thread_or_task

if TYPE_CHECKING:
    from rota.durable.steps import Steps

_SLACK_SECONDS = 1


class _Body(asyncio.Task[Any]):
    """A task group, and the end of `asyncio.run`, cancel the tasks beside one that suspends."""

    steps: "Steps"

    def cancel(self, msg: Any = None) -> bool:
        return not self.steps.is_suspending and super().cancel(msg)


async def as_a_body(
    steps: "Steps", call: StepCall, start: Callable[[], Coroutine[Any, Any, Any]]
) -> Any:
    scope = call.scope
    try:
        body = _Body(start())
        body.steps = steps
        scope.bodies.add(body)
        body.add_done_callback(scope.bodies.discard)
        return await body
    except Suspend:
        with steps.lock:
            scope.unwound.add(thread_or_task())
        # Here, before the handler's `async with` blocks close what the others are using.
        await _others(scope)
        raise


async def until_cancelled(seconds: float) -> None:
    await asyncio.sleep(seconds + _SLACK_SECONDS)


def run_handler(steps: "Steps", handler: Coroutine[Any, Any, Any]) -> Any:
    async def run() -> Any:
        steps.root.owner = thread_or_task()
        try:
            return await handler
        except BaseException:
            # After a failure too, so that the retry does not pay for them again.
            left = (steps.job.deadline - steps.host.clock.now()).total_seconds()
            await _others(steps.root, None if steps.is_suspending else left / 2)
            raise

    return asyncio.run(run())


async def _others(scope: Scope, seconds: float | None = None) -> None:
    loop = asyncio.get_running_loop()
    if bodies := [each for each in list(scope.bodies) if each.get_loop() is loop]:
        await asyncio.wait(bodies, timeout=seconds)
