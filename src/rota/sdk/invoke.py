"""Calling a handler, and turning whatever it returns or raises into an outcome."""

import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from rota.core.entities.run import Job, Outcome
from rota.core.entities.step import RESULT
from rota.core.errors import OVER_RUN_BUDGET, Invalid, OverQuota, RotaError, Unavailable
from rota.core.limits import LONGEST_RETRY_DELAY, MAX_RESULT_BYTES
from rota.core.payloads import check_json
from rota.core.secrets import fill_refs
from rota.durable.endings import ChildFailed, Fail, TryAgain, TurnedAway
from rota.durable.results import message_of, summary_of
from rota.durable.scopes import carried_into_threads
from rota.durable.steps import Steps
from rota.ports.host import BuiltInHost
from rota.ports.web import WebError
from rota.sdk import registry
from rota.sdk.context import Context, as_current, runtime_of
from rota.sdk.expectations import latest_news, saved_result, unmet

# Far more than is stored, so that secrets are struck out before the text is cut to size.
_LONGEST_TRACEBACK = 100_000
# Made beforehand, while there is memory to make it with.
_OUT_OF_MEMORY = Outcome(
    "failed", error="MemoryError: the handler ran out of memory; see ROTA_HANDLER_MEMORY_MB"
)


def invoke(
    job: Job,
    host: BuiltInHost,
    handler: registry.Handler | None = None,
    on_failure: Callable[[BaseException], None] | None = None,
) -> Outcome:
    ctx = Context(job, host)
    runtime, result = runtime_of(ctx), None
    steps, expect = runtime.steps, None if job.dry_run or job.stopping else job.expect
    try:
        with as_current(ctx), carried_into_threads, _ungrouped():
            if job.step_keys and RESULT in steps.saved:
                result = saved_result(steps)
            else:
                result = _storable(call(ctx, handler or _registered(job.handler)))
            miss = unmet(runtime, expect, result) if expect else None
    except BaseException as error:
        if (outcome := _outcome_of(error, steps)).kind == "failed":
            (on_failure or _print_traceback)(error)
        outcome = steps.conclude(outcome, error)
    else:
        outcome = steps.conclude(Outcome("failed" if miss else "succeeded", result, miss))
    if expect and expect.news_within:
        with suppress(RotaError):
            return replace(outcome, news_at=latest_news(runtime, result))
    return outcome


def call(ctx: Context, handler: registry.Handler) -> Any:
    """What the handler returns, given the config of its context's job."""
    runtime = runtime_of(ctx)
    try:
        config = handler.read_config(fill_refs(runtime.job.config, runtime.host.reveal))
    except Invalid as error:
        raise Fail(f"the config is not valid: {error}") from None
    reader = runtime.steps.reader
    reader.handler = handler.function
    reader.given = {"ctx": ctx, "agent": ctx.agent, "config": config}
    if handler.is_built_in:
        return handler.function(ctx, runtime, config)
    result = handler.function(ctx, config) if handler.takes_config else handler.function(ctx)
    if inspect.iscoroutine(result):
        result = runtime.steps.run_async_handler(result)
    return result.model_dump(mode="json") if isinstance(result, BaseModel) else result


def _outcome_of(error: BaseException, steps: Steps) -> Outcome:
    match error:
        case MemoryError():
            return _OUT_OF_MEMORY
        case TryAgain():
            return Outcome("try_again", error=message_of(error), after=_wait(error.after))
        case Unavailable() | WebError(transient=True):
            return Outcome("try_again", error=message_of(error))
        case OverQuota() if isinstance(error, TurnedAway) or not steps.has_any:
            is_too_large = error.code == OVER_RUN_BUDGET
            return Outcome("over_quota", error=message_of(error), is_too_large=is_too_large)
        case Fail() | RotaError() | WebError():
            return Outcome("failed", error=message_of(error))
    if steps.is_suspending:
        return Outcome("suspended")
    # `sys.exit()` in a handler is that run's failure too, not the end of the process.
    return Outcome("failed", error=summary_of(error))


def _registered(name: str) -> registry.Handler:
    try:
        return registry.find(name)
    except Invalid as error:
        where = "Runs have their own process, which imports only the modules in ROTA_HANDLERS"
        raise Fail(f"{error}. {where} or in a folder's `handlers`") from None


@contextmanager
def _ungrouped() -> Iterator[None]:
    """A task group wraps what its tasks raise. Rota's own signals keep their meaning in one."""
    try:
        yield
    except ExceptionGroup as group:
        if group.split((TryAgain, Fail, RotaError, WebError))[1]:
            raise
        cause: Exception = group
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        raise cause from None


def _storable(value: Any) -> Any:
    """As it will be read back, which is how `expect` and a parent should see it."""
    try:
        return json.loads(check_json(_with_failures_told(value), MAX_RESULT_BYTES))
    except ValueError as error:
        raise Fail(f"the handler's result cannot be stored: it {error}") from None


def _with_failures_told(value: Any, depth: int = 3) -> Any:
    """A handler may return what a map gave it, whole or as a part of its result."""
    if isinstance(value, ChildFailed):
        return {"runId": value.run_id, "input": value.input, "error": value.error}
    if depth and isinstance(value, list | tuple):
        return [_with_failures_told(each, depth - 1) for each in value]
    if depth and isinstance(value, dict):
        return {key: _with_failures_told(each, depth - 1) for key, each in value.items()}
    return value


def _wait(after: object) -> timedelta | None:
    seconds = after.total_seconds() if isinstance(after, timedelta) else after
    if not isinstance(seconds, int | float) or not seconds > 0:
        return None
    return timedelta(seconds=min(seconds, LONGEST_RETRY_DELAY.total_seconds()))


def _print_traceback(error: BaseException) -> None:
    if isinstance(error, Fail | RotaError | WebError | MemoryError):
        return
    # The handler may have closed the stream.
    with suppress(Exception):
        text = "".join(traceback.format_exception(error, limit=-8))
        print(text[-_LONGEST_TRACEBACK:], end="", file=sys.__stderr__)
