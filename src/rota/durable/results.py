"""What a step returns or raises, as JSON and back, so that a replay takes the same path.

What it is given becomes JSON too, but only to be shown.
"""

import dataclasses
import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from operator import is_
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, Literal, cast, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic import AnyUrl, BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from rota.core.limits import KB, MAX_JSON_DEPTH, MAX_SHOWN_ARGUMENTS_BYTES, MAX_STEP_CHARACTERS
from rota.core.payloads import JsonObject, characters_in, check_json, clip, size_of, to_json
from rota.core.secrets import HIDDEN, hide
from rota.core.text import well_formed
from rota.core.values import STORED
from rota.durable.endings import ChildFailed, StepFailed

_LARGEST_BYTES = 100 * KB
_LONGEST_MESSAGE = 20_000
_SHORTEST_SHOWN = 20
_DEEPEST_STATE, _DEEPEST_JSON = 5, 64
# Each comes back as it was. A datetime is a date too, so it comes first.
_EXACT = {kind.__name__: kind for kind in (datetime, date, timedelta, Decimal, UUID, Path)}
_SHOWN_AS_TEXT = (str, time, AnyUrl, *_EXACT.values())
# The one key of an object that stands for bytes. They are Latin-1, in which secrets can be found.
_BYTES = "$bytes"
_CREDENTIAL = re.compile(r"(?i)(password|secret|token|api.?key|authorization|cookie)$")


class ResultType:
    """Each method raises ValueError with the end of a sentence that begins "its result"."""

    def __init__(self, hint: Any = Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        # A value of just this type is JSON already.
        self._scalar = hint if hint in (str, int, bool) else None
        try:
            if hint is not Any:
                self._adapter = TypeAdapter(hint)
                self._adapter.rebuild()
        except (TypeError, NameError, RuntimeError):
            raise ValueError(f"is declared as {hint}, which JSON cannot carry") from None

    def written(self, value: object) -> str:
        try:
            if type(value) is not self._scalar:
                plain = self._dumped(value, "python")
                has_bytes = (marked := _marked(plain)) is not plain
                value = to_jsonable_python(marked) if has_bytes else self._dumped(value, "json")
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"is not JSON: {error}") from None
        text = check_json(value, math.inf, _DEEPEST_JSON)
        if (size := characters_in(text)) > MAX_STEP_CHARACTERS:
            raise ValueError(f"is {size:,} characters; the limit is {MAX_STEP_CHARACTERS:,}")
        return text

    def read(self, text: str) -> Any:
        try:
            if f'{{"{_BYTES}":' in text:
                value = json.loads(text, object_hook=_unmarked)
                return self._adapter.validate_python(value) if self._adapter else value
            return self._adapter.validate_json(text) if self._adapter else json.loads(text)
        except ValidationError as error:
            cause = error.errors()[0]
            at = "".join(f"{key}: " for key in cause["loc"])
            raise ValueError(f"is not of the declared type: {at}{cause['msg']}") from None

    def _dumped(self, value: object, mode: Literal["python", "json"]) -> object:
        if self._adapter:
            options: dict[str, Any] = {"round_trip": True, "warnings": False, "context": STORED}
            return self._adapter.dump_python(value, mode=mode, by_alias=True, **options)
        return value.model_dump(mode=mode) if isinstance(value, BaseModel) else value


UNTYPED = ResultType()


def _marked(value: object) -> object:
    """With an object in place of all bytes; or the value itself, if it needs none."""
    if isinstance(value, bytes | bytearray):
        return {_BYTES: value.decode("latin-1")}
    if isinstance(value, ChildFailed):
        # It stands in a failed child's place, among a map's results.
        return {_BYTES: {"message": str(value), "fields": _marked(vars(value))}}
    if not isinstance(value, dict | list | tuple):
        return value
    children = list(value.values() if isinstance(value, dict) else value)
    marked = list(map(_marked, children))
    if isinstance(value, dict) and value.keys() == {_BYTES}:
        # It only looks like bytes, which a list in place of the text shows.
        return {_BYTES: marked}
    if all(map(is_, marked, children)):
        return value
    return dict(zip(value, marked, strict=True)) if isinstance(value, dict) else marked


def _unmarked(entries: JsonObject) -> object:
    if entries.keys() != {_BYTES}:
        return entries
    held = entries[_BYTES]
    if isinstance(held, dict):
        vars(failure := ChildFailed(held["message"])).update(held["fields"])
        return failure
    return held.encode("latin-1") if isinstance(held, str) else {_BYTES: held[0]}


def by_name(call: partial[Any]) -> Mapping[str, object]:
    """A call's arguments, under the names of its function's parameters if it has any."""
    if not call.args:
        return call.keywords
    # Only a function with attributes can have another signature than its code's.
    if isinstance(call.func, FunctionType) and not (call.keywords or vars(call.func)):
        code = call.func.__code__
        if len(call.args) <= code.co_argcount:
            return dict(zip(code.co_varnames, call.args, strict=False))
    try:
        return inspect.signature(call.func).bind(*call.args, **call.keywords).arguments
    except (TypeError, ValueError):
        return {"args": call.args, **call.keywords}


def as_json(value: Any, *, masks: bool = False, inside: tuple[int, ...] = ()) -> Any:
    """Any value, for a person to read. `masks` hides whatever is named as a credential."""
    if id(value) in inside or len(inside) >= MAX_JSON_DEPTH:
        return "…"
    if isinstance(value, Enum):
        return as_json(value.value, masks=masks, inside=inside)
    if value is None or isinstance(value, (int, float)):
        return value if not isinstance(value, float) or math.isfinite(value) else str(value)
    if isinstance(value, _SHOWN_AS_TEXT):
        return well_formed(str(value))
    inside += (id(value),)
    if (fields := _shown_fields(value)) is not None:
        shown = {}
        for key, each in fields:
            name = well_formed(str(key))
            is_masked = masks and _CREDENTIAL.search(name)
            shown[name] = HIDDEN if is_masked else as_json(each, masks=masks, inside=inside)
        return shown
    if isinstance(value, list | tuple | Set):
        return [as_json(each, masks=masks, inside=inside) for each in list(value)]
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else f"<{type(value).__name__}>"


def _shown_fields(value: Any) -> list[tuple[object, object]] | None:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, BaseModel):
        return [(name, each) for name, each in value.__repr_args__() if name]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in dataclasses.fields(value) if each.repr)
        return [(name, getattr(value, name, None)) for name in names]
    return None


def shown_arguments(arguments: Mapping[str, object], secrets: Collection[str]) -> JsonObject:
    """The smallest are whole. Each of the others is the start of its text, or of its JSON."""
    shown: JsonObject = hide(as_json(dict(arguments), masks=True), secrets)
    if size_of(shown) <= MAX_SHOWN_ARGUMENTS_BYTES:
        return shown
    room = MAX_SHOWN_ARGUMENTS_BYTES - size_of(dict.fromkeys(shown))
    for done, name in enumerate(sorted(shown, key=lambda name: size_of(shown[name]))):
        share, value = max(room // (len(shown) - done), _SHORTEST_SHOWN), shown[name]
        if size_of(value) > share:
            shown[name] = clip(value if isinstance(value, str) else to_json(value), share)
        room -= size_of(shown[name])
    return shown if room >= 0 else {"…": clip(to_json(shown), MAX_SHOWN_ARGUMENTS_BYTES - KB)}


def result_type(function: Callable[..., Any]) -> ResultType:
    if hasattr(callee := _callee(function), "__wrapped__"):
        callee = inspect.unwrap(callee)
    hint = callee if isinstance(callee, type) else _return_hint(callee)
    if not isinstance(hint, type) and get_origin(hint) in (Awaitable, Coroutine):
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
    is_plain = isinstance(function, (FunctionType, type)) or inspect.isroutine(function)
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


def causes_of(error: BaseException | None) -> dict[int, BaseException]:
    """An error, and all that led to it, by their ids."""
    found: dict[int, BaseException] = {}
    errors = [error]
    for each in errors:
        if each is not None and id(each) not in found:
            found[id(each)] = each
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            errors += [each.__cause__, each.__context__, *members]
    return found


def pack_error(error: BaseException) -> str:
    """Its class and message, and as much of its state as is plain and not too large."""
    for depth in (_DEEPEST_STATE, 1):
        with suppress(Exception):
            return check_json(_packed(error, depth), _LARGEST_BYTES, _DEEPEST_JSON)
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
