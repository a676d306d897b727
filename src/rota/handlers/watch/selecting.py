"""The part of a response that is watched, as lines that differ only if its content does."""

import json
import re
from contextlib import suppress
from typing import Any

from selectolax.lexbor import LexborNode, SelectolaxError

from rota.handlers.pages import is_markup, lines_of, parse, tidied
from rota.sdk.fetch import Page

MAX_LINE_CHARACTERS = 400
MAX_ITEMS = 200_000

_as_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
_SENTENCE = re.compile(
    rf"\S.{{0,{MAX_LINE_CHARACTERS - 2}}}?[.!?](?= )|\S.{{0,{MAX_LINE_CHARACTERS - 1}}}"
)
# What an element with no text, such as `meta` or `img`, has to say.
_TELLING_ATTRIBUTES = ("content", "value", "href", "src", "alt")


def selected(page: Page, select: str | None) -> list[str]:
    """Raises ValueError, with words for the action's owner."""
    with suppress(json.JSONDecodeError):
        return _short(_of_json(json.loads(page.text), select))
    if select is None:
        lines = lines_of(parse(page.text).root) if is_markup(page) else page.text.splitlines()
        return _short(tidied(lines))
    try:
        nodes = parse(page.text).css(select)
    except SelectolaxError:
        raise ValueError(f"the response is not JSON, and {select!r} is no CSS selector") from None
    if not nodes:
        raise ValueError(f"nothing on the page matches {select!r}")
    return _short([line for node in _outermost(nodes) for line in _of_element(node)])


def _outermost(nodes: list[LexborNode]) -> list[LexborNode]:
    covered, kept = set[int](), []
    for node in nodes:
        if node.mem_id not in covered:
            kept.append(node)
            covered.update(each.mem_id for each in node.traverse())
    return kept


def _of_element(node: LexborNode) -> list[str]:
    return lines_of(node) or tidied(node.attributes.get(name) or "" for name in _TELLING_ATTRIBUTES)


def _of_json(value: Any, path: str | None) -> list[str]:
    keys = re.findall(r"[^.\[\]]+", re.sub(r"^\$(?=[.\[]|$)", "", path or ""))
    for depth, key in enumerate(keys):
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"the JSON has nothing at {'.'.join(keys[: depth + 1])!r}") from None
    return _leaves(value, keys[-1] if keys else "")


def _leaves(value: Any, path: str) -> list[str]:
    """A line for each value. A list's items go unnumbered, so a new first one is one change."""
    if isinstance(value, dict) and value:
        return [line for key in sorted(value) for line in _leaves(value[key], f"{path}.{key}")]
    items = value if isinstance(value, list) and value else [value]
    if len(items) > MAX_ITEMS:
        raise ValueError(f"a list in the JSON has more than {MAX_ITEMS:,} items")
    texts = map(_as_json, items)
    return tidied(f"{path.lstrip('.')}: {text}".removeprefix(": ") for text in texts)


def _short(lines: list[str]) -> list[str]:
    """A long line is cut at its sentences, so that a change shows only the one that it is in."""
    return [
        piece
        for line in lines
        for piece in (_SENTENCE.findall(line) if len(line) > MAX_LINE_CHARACTERS else [line])
    ]
