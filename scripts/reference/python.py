"""The public Python interface, from its signatures and docstrings."""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import rota
from rota import testing
from rota.client.resources import Resource
from rota.models.meter import Receipt
from rota.pydantic_ai import RotaDurability
from rota.sdk.fetch import Fetched
from scripts.reference.markdown import code, codes, table
from scripts.reference.meanings import MEANINGS

_PRIVATE = {
    "run.crashes_after",
    "run.host",
    "client.over",
}


def blocks() -> Iterator[str]:
    yield "# Python"
    yield "## Handlers"
    yield "[Write a handler](../how-to/handlers.md) shows these in use."
    names = (name for name in rota.__all__ if name not in ("ApiError", "Client", "Context"))
    rows = [_row(f"rota.{name}", getattr(rota, name)) for name in names]
    yield _table([*rows, _row("rota.pydantic_ai.RotaDurability", RotaDurability)])
    yield "## rota.Context"
    values = ((code(f"ctx.{name}"), about) for name, about in MEANINGS["Context"].items())
    yield _table([*_members("ctx", rota.Context), *values])
    results = {"ctx.approval": rota.Answer, "ctx.fetch": Fetched, "ctx.spend": Receipt}
    yield table(
        ("What this gives", "Has"),
        ((code(call), codes(_names(kind))) for call, kind in results.items()),
    )
    yield "## rota.testing"
    yield _table(_row(name, getattr(testing, name)) for name in ("context", "start"))
    yield "`start` returns a `Run`, which has `status`, `result`, `error` and `crashes`, and these:"
    yield _table(_members("run", testing.Run))
    yield "## rota.Client"
    yield (
        "[Build a backend](../how-to/backend.md) shows it in use. The classes of its replies are "
        "in `rota.client.types`. A list is an iterator that pages by itself: `limit` is the most "
        "items to give in all, and `cursor` is the `next` of an earlier `page()`."
    )
    own = [_row("rota.Client", rota.Client), _row("rota.ApiError", rota.ApiError)]
    yield _table([*own, *_members("client", rota.Client)])
    for name, each in vars(rota.Client("http://127.0.0.1")).items():
        if isinstance(each, Resource):
            yield f"### client.{name}"
            yield _table(_members(name, type(each)))


def _table(rows: Iterable[tuple[str, str]]) -> str:
    return table(("Name", "Meaning"), rows)


def _members(prefix: str, kind: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(kind).items():
        if not name.startswith("_") and f"{prefix}.{name}" not in _PRIVATE:
            yield _row(f"{prefix}.{name}", member)


def _names(kind: type) -> list[str]:
    names = [*inspect.get_annotations(kind), *vars(kind)]
    return [name for name in dict.fromkeys(names) if not name.startswith("_")]


def _row(name: str, member: Any) -> tuple[str, str]:
    is_value = isinstance(member, property | cached_property)
    return code(name if is_value else name + _arguments(member)), inspect.getdoc(member) or ""


def _arguments(function: Any) -> str:
    if inspect.isclass(function) and "__init__" not in vars(function):
        return ""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return re.sub(r"<function .*? at 0x\w+>", "...", str(inspect.Signature(bare)))
