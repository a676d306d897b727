"""A step's result as JSON and back, in the type that its function declares."""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError

from rota.core.limits import MAX_STEP_BYTES
from rota.core.payloads import check_json, to_json
from rota.core.values import STORED

_DEEPEST = 64


class ResultType:
    """Each method raises ValueError with the end of a sentence that begins "its result"."""

    def __init__(self, hint: Any = Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        try:
            if hint is not Any:
                self._adapter = TypeAdapter(hint)
                self._adapter.rebuild()
        except (TypeError, NameError, RuntimeError):
            raise ValueError(f"is declared as {hint}, which JSON cannot carry") from None

    def written(self, value: object) -> str:
        try:
            if self._adapter:
                options: dict[str, Any] = {"round_trip": True, "warnings": False, "context": STORED}
                value = self._adapter.dump_python(value, mode="json", by_alias=True, **options)
            elif isinstance(value, BaseModel):
                value = value.model_dump(mode="json")
        except (TypeError, ValueError) as error:
            raise ValueError(f"is not JSON: {error}") from None
        check_json(value, MAX_STEP_BYTES, _DEEPEST)
        return to_json(value)

    def read(self, text: str) -> Any:
        try:
            return self._adapter.validate_json(text) if self._adapter else json.loads(text)
        except ValidationError as error:
            cause = error.errors()[0]
            at = "".join(f"{key}: " for key in cause["loc"])
            raise ValueError(f"is not of the declared type: {at}{cause['msg']}") from None


UNTYPED = ResultType()


def result_type(function: Callable[..., Any]) -> ResultType:
    callee = inspect.unwrap(_callee(function))
    hint = callee if isinstance(callee, type) else _return_hint(callee)
    if get_origin(hint) in (Awaitable, Coroutine):
        hint = get_args(hint)[-1]
    try:
        return _of_hint(hint)
    except TypeError:
        return ResultType(hint)


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(_callee(function))


_of_hint: Callable[[Any], ResultType] = lru_cache(maxsize=256)(ResultType)


def _callee(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    is_plain = inspect.isroutine(function) or isinstance(function, type)
    return function if is_plain or hasattr(function, "__wrapped__") else function.__call__


def _return_hint(function: Any) -> object:
    """Alone, since the parameters' types are often imported for type checkers only."""
    written = getattr(function, "__annotations__", {}).get("return", Any)
    if written is Any or isinstance(written, type):
        return written
    scope = getattr(function, "__globals__", {})
    # A class that is local to the handler is found if the function uses it.
    cells = inspect.getclosurevars(function).nonlocals if isinstance(written, str) else {}
    try:
        holder = SimpleNamespace(__annotations__={"return": written})
        return get_type_hints(holder, scope, dict(cells), include_extras=True)["return"]
    except NameError:
        return Any
