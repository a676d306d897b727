"""`@rota.step`: a function that is a step wherever a handler calls it, as an agent's tool too."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar, overload

from rota.durable.endings import Rejected, Suspend
from rota.durable.identity import Arguments
from rota.durable.results import as_json, is_async
from rota.durable.scopes import work_item
from rota.durable.waits import Length
from rota.sdk.context import current_runtime
from rota.sdk.runtime import Runtime

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# What frameworks hand a tool beside the model's arguments, by its class or by its annotation.
_CONTEXTS = re.compile(
    r"(Run|Tool)?Context|RunContextWrapper|(Tool)?Runtime|BaseCallbackManager|CancellationToken"
)
_INJECTED = re.compile(r"\b(Injected(State|Store|ToolArg|ToolCallId)|RunnableConfig)\b")
# Where those keep the program's own values, and what a framework adds to them afresh in each run.
_OWN_VALUES = ("deps", "context", "state", "config")
_FRESH = re.compile(r"__|checkpoint|(messages|thread_id|run_id)$")
# A tool that is a class does its work in one of these methods, and has a `name`.
_TOOL_METHODS = {"_run", "_arun", "forward", "__call__"}


@overload
def step(function: FunctionT, /) -> FunctionT: ...


@overload
def step(
    *, approve: bool | str = ..., timeout: Length | None = ...
) -> Callable[[FunctionT], FunctionT]: ...


def step(
    function: Any = None, /, *, approve: bool | str = False, timeout: Length | None = None
) -> Any:
    """Make each call of a function a step of the handler that is running, if there is one.

    With `approve`, which is True or a question, a person is first shown the arguments. The call
    raises `Rejected` if they say no, or if `timeout` passes.
    """
    if not isinstance(approve, bool | str) or approve == "":
        raise TypeError(f"approve should be True or a question, not {approve!r}")
    if function is None:
        return partial(step, approve=approve, timeout=timeout)
    if not inspect.isroutine(function):
        raise TypeError("@rota.step goes directly on a function, beneath any tool's decorator")
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (runtime := current_runtime()) is None:
            if work_item.get():
                # A handler has left this thread behind, and a plain call would skip the approval.
                raise Suspend
            return function(*args, **kwargs)
        return _run(runtime, function, signature.bind(*args, **kwargs), approve, timeout)

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return call_async if is_async(function) else call


def _run(
    runtime: Runtime,
    function: Callable[..., Any],
    bound: inspect.BoundArguments,
    approve: bool | str,
    timeout: Length | None,
) -> Any:
    steps, name = runtime.steps, function.__name__
    hidden = _hidden(bound, steps.reader.is_own)
    if name in _TOOL_METHODS:
        name = getattr(hidden.get("self"), "name", name)
    work = partial(function, *bound.args, **bound.kwargs)
    given = {key: each for key, each in bound.arguments.items() if key not in hidden}
    bound.apply_defaults()
    shown = {key: each for key, each in bound.arguments.items() if key not in hidden}

    def ask() -> None:
        # Inside the step, so that an answer is for this call alone, and for one try of it.
        tries = len(saved.failures) if (saved := steps.saved.get(steps.scope.path)) else 0
        question = approve if isinstance(approve, str) else f"May the run call {name}?"
        if not (answer := runtime.waits.approval(question, as_json(shown), timeout, tries)):
            raise Rejected(name, answer)

    @wraps(function)
    def once_approved() -> Any:
        ask()
        return work()

    @wraps(function)
    async def once_approved_async() -> Any:
        ask()
        return await work()

    body = (once_approved_async if is_async(function) else once_approved) if approve else work
    holder = partial(function, **hidden)
    return steps.run(name, Arguments((), given), body, function=holder, shown=shown)


def _hidden(bound: inspect.BoundArguments, is_own: Callable[[str], bool]) -> dict[str, Any]:
    """The arguments that no caller chose, each with as much of it as tells calls apart.

    Two agents may call one tool alike, each for the customer in its own context.
    """
    hidden: dict[str, Any] = {}
    for place, (name, value) in enumerate(bound.arguments.items()):
        kinds = (kind.__name__ for kind in type(value).__mro__ if not is_own(kind.__module__))
        marker = _INJECTED.search(str(bound.signature.parameters[name].annotation))
        if place == 0 and name in ("self", "cls"):
            hidden[name] = value
        elif any(map(_CONTEXTS.fullmatch, kinds)):
            fields = getattr(value, "__dict__", {})
            hidden[name] = [_steady(fields.get(each)) for each in _OWN_VALUES]
        elif marker:
            is_fresh = marker[2] in ("Store", "ToolCallId") or _FRESH.match(name)
            hidden[name] = None if is_fresh else _steady(value)
    return hidden


def _steady(value: Any) -> Any:
    """A graph's state or config, without its messages and the framework's own entries."""
    entries = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    if not entries.keys() & {"configurable", "messages"}:
        return value
    pairs = entries.get("configurable", entries).items()
    return {key: each for key, each in pairs if not _FRESH.match(str(key))}
