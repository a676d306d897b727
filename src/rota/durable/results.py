"""What a step returns or raises, as JSON and back, so that a replay takes the same path."""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import BaseModel, TypeAdapter, ValidationError

from rota.core.limits import KB, MAX_STEP_BYTES
from rota.core.payloads import check_json, to_json
from rota.core.text import well_formed
from rota.core.values import STORED
from rota.durable.endings import StepFailed

_LARGEST_BYTES = 100 * KB
_LONGEST_MESSAGE = 20_000
_DEEPEST_STATE, _DEEPEST_JSON = 5, 64
# Each comes back as it was. A datetime is a date too, so it comes first.
_EXACT = {kind.__name__: kind for kind in (datetime, date, timedelta, Decimal, UUID, Path)}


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
        check_json(value, MAX_STEP_BYTES, _DEEPEST_JSON)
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


class _StandIn(SimpleNamespace):
    """For an object in an error, which is most often an HTTP response."""

    def json(self) -> Any:
        return json.loads(self.text)


class _Headers(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        return dict(self)[key.lower()]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key.lower(), default)


def message_of(error: BaseException) -> str:
    try:
        return well_formed(str(error)[:_LONGEST_MESSAGE])
    except BaseException:
        return "(its message could not be read)"


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")


def causes_of(error: BaseException | None) -> set[int]:
    """The ids of an error, and of all that led to it."""
    found: set[int] = set()
    errors = [error]
    for each in errors:
        if each is not None and id(each) not in found:
            found.add(id(each))
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            errors += [each.__cause__, each.__context__, *members]
    return found


def pack_error(error: BaseException) -> str:
    """Its class and message, and as much of its state as is plain and not too large."""
    for depth in (_DEEPEST_STATE, 1):
        with suppress(Exception):
            check_json(packed := _packed(error, depth), _LARGEST_BYTES, _DEEPEST_JSON)
            return to_json(packed)
    return to_json({"error": _kinds(error), "message": message_of(error)})


def unpack_error(text: str) -> BaseException:
    error: BaseException = _unpacked(json.loads(text))
    return error


def _kinds(error: BaseException) -> list[str]:
    return [_name(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _packed(value: Any, depth: int) -> Any:
    if isinstance(value, Enum):
        return {"enum": _name(type(value)), "name": value.name}
    for name, kind in _EXACT.items():
        if isinstance(value, kind):
            return {"exact": name, "text": TypeAdapter(kind).dump_python(value, mode="json")}
    if isinstance(value, bytes):
        return {"bytes": value[:_LONGEST_MESSAGE].hex()}
    if (is_plain := isinstance(value, str | int | float | None)) or not depth:
        return {"value": value if is_plain else None}
    if isinstance(value, list | tuple):
        items = [_packed(each, depth - 1) for each in value]
        return {"items": items, "is_tuple": isinstance(value, tuple)}
    if isinstance(value, dict):
        return {"pairs": {str(key): _packed(each, depth - 1) for key, each in value.items()}}
    return (_packed_error if isinstance(value, BaseException) else _packed_object)(value, depth)


def _packed_error(error: BaseException, depth: int) -> Any:
    reduced: Any = error.__reduce__()
    # A class may need more than its `args`, as `OSError` does, and says so for pickling.
    make, arguments = reduced[:2]
    return {
        "error": _kinds(error),
        "message": message_of(error),
        "made_by": "" if make is type(error) else getattr(make, "__name__", ""),
        "args": _packed(error.args, depth),
        "arguments": _packed(arguments, depth + 1),
        "state": _packed(vars(error), depth + 1),
        "cause": _packed(error.__cause__, depth - 1),
    }


def _packed_object(value: Any, depth: int) -> Any:
    if hasattr(value, "items"):
        pairs = {str(name).lower(): str(each) for name, each in value.items()}
        return {"headers": {name: each for name, each in pairs.items() if "cookie" not in name}}
    fields = {key: each for key, each in getattr(value, "__dict__", {}).items() if key[0] != "_"}
    if not hasattr(value, "status_code"):
        # Such as a request, whose headers may hold a key.
        return {"fields": _packed({k: v for k, v in fields.items() if k != "headers"}, 1)}
    for name in ("text", "ok", "is_success"):
        with suppress(Exception):
            fields[name] = getattr(value, name)
    fields["text"] = fields.get("text", "")[:_LONGEST_MESSAGE]
    return {"fields": _packed(fields, min(depth, 2))}


def _unpacked(packed: dict[str, Any]) -> Any:
    match packed:
        case {"value": value}:
            return value
        case {"enum": kind, "name": name}:
            found = [each for each in _subclasses(Enum) if _name(each) == kind]
            return getattr(found[-1], name, name) if found else name
        case {"exact": kind, "text": text}:
            return TypeAdapter(_EXACT[kind]).validate_python(text)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"items": items, "is_tuple": is_tuple}:
            return (tuple if is_tuple else list)(map(_unpacked, items))
        case {"pairs": pairs}:
            return {key: _unpacked(each) for key, each in pairs.items()}
        case {"headers": headers}:
            return _Headers(headers)
        case {"fields": fields}:
            return _StandIn(**_unpacked(fields))
    error = _unpacked_error(packed)
    error.__cause__ = _unpacked(packed.get("cause", {"value": None}))
    return error


def _unpacked_error(packed: dict[str, Any]) -> BaseException:
    # A class that a handler defines is made anew at each call, and the latest comes last.
    known = {_name(kind): kind for kind in _subclasses(BaseException)}
    names, message = packed["error"], packed["message"]
    with suppress(Exception):
        return _saying(message, known[names[0]], packed)
    for base in (known[name] for name in names[1:] if name in known):
        with suppress(Exception):
            # It is still caught as whatever its class derived from.
            both = type("StepFailed", (StepFailed, base), {"__init__": Exception.__init__})
            return _saying(message, both, {**packed, "made_by": ""})
    return StepFailed(message)


def _saying(message: str, kind: Any, packed: dict[str, Any]) -> BaseException:
    """No constructor of the program's own is called, since `args` need not be its arguments."""
    args, arguments = (_unpacked(packed.get(key, {"value": []})) for key in ("args", "arguments"))
    error: Any
    if maker := getattr(kind, packed.get("made_by", ""), None):
        error = maker(*arguments)
    else:
        error = kind.__new__(kind, *arguments)
        built_in: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
        with suppress(TypeError):
            built_in.__init__(error, *arguments)
        error.args = tuple(args)
        vars(error).update(_unpacked(packed.get("state", {"value": {}})))
    if message_of(error) != message:
        says = {"__str__": lambda _: message, "__module__": kind.__module__}
        with suppress(TypeError):
            error.__class__ = type(kind.__name__, (kind,), says | {"__slots__": ()})
    if message_of(error) != message and not maker:
        error.args = (message,)
    return cast(BaseException, error)


def _subclasses(kind: type) -> Iterator[Any]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for each in children:
        # The stand-ins that are made here must not take the place of what they stand for.
        if each.__qualname__ != kind.__name__ or each.__module__ != kind.__module__:
            yield from _subclasses(each)
