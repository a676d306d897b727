"""Expressions: JMESPath, checked when it is given and bounded when it runs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from rota.core.errors import choices
from rota.core.text import counted, short_line

MAX_EXPRESSION_CHARACTERS = 500
MAX_EXPRESSION_DEPTH = 50
# A step is a part of the expression applied to one value, or a value that it builds.
MAX_EXPRESSION_STEPS = 1_000_000

_CHARACTERS_A_STEP = 16
# Only these can give more than they were given.
_BUILDERS = ("multi_select_list", "multi_select_dict", "function_expression")
_LITERALS = "Write text as 'opened', and other values in backticks, as `0` or `true`"


class TooCostly(Exception):
    """An expression needs too many steps for some value, so it neither holds nor fails to."""


def holds(expression: str, value: object) -> bool:
    """False for false, null, 0 and empty values, and where the value has the wrong types."""
    import jmespath
    from jmespath.visitor import TreeInterpreter

    steps = iter(range(MAX_EXPRESSION_STEPS))

    class Bounded(TreeInterpreter):
        def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
            result = super().visit(node, *args, **kwargs)
            for _ in _parts(result if node["type"] in _BUILDERS else None):
                if next(steps, None) is None:
                    raise TooCostly(f"the expression takes over {MAX_EXPRESSION_STEPS:,} steps")
            return result

    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        return bool(Bounded().visit(jmespath.compile(expression).parsed, value))
    return False


def _parts(value: object) -> Iterator[object]:
    """One for each value within, however often it is shared, and more for long text."""
    unseen = [value]
    while unseen:
        yield (part := unseen.pop())
        if isinstance(part, str):
            yield from range(len(part) // _CHARACTERS_A_STEP)
        elif isinstance(part, list | dict):
            unseen += [*part, *part.values()] if isinstance(part, dict) else part


def _checked(expression: str) -> str:
    import jmespath

    try:
        tree = jmespath.compile(expression).parsed
    except RecursionError:
        raise ValueError(f"is nested more than {MAX_EXPRESSION_DEPTH} levels deep") from None
    except ValueError as error:
        at = getattr(error, "lex_position", None) or 0
        where = f"at {rest!r}" if (rest := short_line(expression[at:], 20)) else "at its end"
        raise ValueError(f"is not JMESPath, {where}. {_LITERALS}") from None
    _check(tree, MAX_EXPRESSION_DEPTH)
    return expression


def _check(node: Any, depth_left: int) -> None:
    """Refuse what JMESPath would find only when it runs, or would silently misread."""
    if not depth_left:
        raise ValueError(f"is nested more than {MAX_EXPRESSION_DEPTH} levels deep")
    match node:
        case {"type": "slice", "children": [_, _, 0]}:
            raise ValueError("has a slice whose step is 0")
        case {"type": "comparator", "children": [_, {"type": "field", "value": word}]} if (
            word.lower() in ("true", "false", "null")
        ):
            raise ValueError(f"compares with a field named {word}. {_LITERALS}")
        case {"type": "function_expression", "value": name, "children": arguments}:
            _check_call(name, arguments)
    for child in node["children"]:
        if isinstance(child, dict):
            _check(child, depth_left - 1)


def _check_call(name: str, arguments: list[Any]) -> None:
    from jmespath.functions import Functions

    known: Any = Functions.FUNCTION_TABLE
    if name not in known:
        raise ValueError(f"calls {name}(), which is unknown; {choices(name, known)}")
    takes = known[name]["signature"]
    if len(arguments) < len(takes) or (arguments[len(takes) :] and "variadic" not in takes[-1]):
        raise ValueError(f"calls {name}(), which takes {counted(len(takes), 'argument')}")
    # Else one step could build the square of the value's size.
    if name == "join" and arguments[0]["type"] != "literal":
        raise ValueError("calls join(), whose separator should be text in single quotes")


Expression = Annotated[str, Field(max_length=MAX_EXPRESSION_CHARACTERS), AfterValidator(_checked)]
