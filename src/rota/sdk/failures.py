"""A step's error as JSON and back, so that a replay's `except` takes the same path."""

import json
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

from rota.core.limits import KB
from rota.core.payloads import check_json, to_json
from rota.core.text import well_formed
from rota.sdk.endings import StepFailed

_LARGEST_BYTES = 100 * KB
_LONGEST_MESSAGE = 20_000
_DEEPEST = 4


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


def written(error: BaseException) -> str:
    """Its class and message, and as much of its state as is plain and not too large."""
    for depth in (_DEEPEST, 1):
        with suppress(Exception):
            check_json(packed := _packed(error, depth), _LARGEST_BYTES)
            return to_json(packed)
    return to_json({"error": _kinds(error), "message": message_of(error)})


def rebuilt(text: str) -> BaseException:
    error: BaseException = _unpacked(json.loads(text))
    return error


def _kinds(error: BaseException) -> list[str]:
    return [_name(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _packed(value: Any, depth: int) -> Any:
    with suppress(ValueError):
        check_json(value, _LARGEST_BYTES)
        return {"value": value}
    if isinstance(value, bytes):
        return {"bytes": value[:_LONGEST_MESSAGE].hex()}
    if not depth:
        return {"value": None}
    if isinstance(value, list | tuple):
        return {"items": [_packed(each, depth - 1) for each in value]}
    if isinstance(value, dict):
        return {"pairs": {str(key): _packed(each, depth - 1) for key, each in value.items()}}
    if isinstance(value, BaseException):
        reduced: Any = value.__reduce__()
        make, arguments = reduced[:2]
        # A class may need more than its `args`, as `OSError` does, and says so for pickling.
        is_plain = make is type(value) and len(reduced) < 4
        return {
            "error": _kinds(value),
            "message": message_of(value),
            "made_by": "" if is_plain else getattr(make, "__name__", ""),
            "args": _packed(value.args, depth),
            "arguments": _packed(arguments, depth + 1),
            "state": _packed(vars(value), depth),
        }
    # Such as an HTTP response, of which a handler reads the status and the text.
    fields = {key: each for key, each in getattr(value, "__dict__", {}).items() if key[0] != "_"}
    with suppress(Exception):
        fields["text"] = value.text[:_LONGEST_MESSAGE]
    return {"fields": _packed(fields, 1)}


def _unpacked(packed: dict[str, Any]) -> Any:
    match packed:
        case {"value": value}:
            return value
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"items": items}:
            return list(map(_unpacked, items))
        case {"pairs": pairs}:
            return {key: _unpacked(each) for key, each in pairs.items()}
        case {"fields": fields}:
            return SimpleNamespace(**_unpacked(fields))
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


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for each in type.__subclasses__(kind):
        # The stand-ins that are made here must not take the place of what they stand for.
        if each.__qualname__ != kind.__name__ or each.__module__ != kind.__module__:
            yield from _subclasses(each)
