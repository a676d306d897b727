"""The context of the handler that is running, for a library that it cannot be passed through."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rota.sdk.context import Context

_inherited: ContextVar[Context] = ContextVar("context")
# A thread that a handler starts inherits nothing, but its process runs one handler at a time.
_running: list[Context] = []


def current_context() -> Context | None:
    return _inherited.get(None) or next(reversed(_running), None)


@contextmanager
def as_current(ctx: Context) -> Iterator[None]:
    token = _inherited.set(ctx)
    _running.append(ctx)
    try:
        yield
    finally:
        _running.remove(ctx)
        _inherited.reset(token)
