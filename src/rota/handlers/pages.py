"""A page as the lines of text that its reader sees, or the part of it that is watched."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape, unescape
from typing import Any
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from rota.core.text import one_line
from rota.sdk.fetch import Fetched

MAX_TAGS = 200_000
MAX_DEPTH = 2000
MAX_ATTRIBUTES = 2000

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe"}
_INLINE = {
    *("a", "abbr", "b", "bdi", "cite", "code", "data", "del", "em", "font", "i", "img", "ins"),
    *("kbd", "label", "mark", "q", "s", "small", "span", "strong", "sub", "sup", "time", "u"),
    *("td", "th", "wbr"),
}
# These have no end tag, or need none.
_NEVER_NESTED = {
    *("area", "base", "br", "col", "dd", "dt", "embed", "hr", "img", "input", "li", "link", "meta"),
    *("a", "option", "p", "param", "source", "track", "wbr"),
}
_TAG = re.compile(r"(?is)<script\b.*?(?:</script|\Z)|<(/?)([a-z][^\s/<>]*+)([^<>]*+)>")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*["]""")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_FEED_LINK = re.compile(r"<link>([^<]*)</link>")

MAX_LINE_CHARACTERS = 400
MAX_ITEMS = 200_000

_as_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode
_SENTENCE = re.compile(
    rf"\S.{{0,{MAX_LINE_CHARACTERS - 2}}}?[.!?](?= )|\S.{{0,{MAX_LINE_CHARACTERS - 1}}}"
)
# What an element with no text, such as `meta` or `img`, has to say.
_TELLING_ATTRIBUTES = ("content", "value", "href", "src", "alt")


def _is_markup(page: Fetched) -> bool:
    kind = page.headers.get("content-type", "").partition(";")[0].strip().lower()
    return kind.endswith(("/html", "xml")) or page.text.lstrip().startswith("<")


def parse(markup: str) -> LexborHTMLParser:
    """Raises ValueError for a page that is past a limit."""
    if markup.count("<") > MAX_TAGS:
        raise ValueError(f"the page has more than {MAX_TAGS:,} tags")
    if markup.lstrip().startswith(("<?xml", "<rss", "<feed")):
        # To HTML, a CDATA section is a comment.
        markup = _CDATA.sub(lambda found: escape(found[1]), markup)
        # And a link is empty, so one that is selected would never be seen to change.
        markup = _FEED_LINK.sub(_link_by_its_address, markup)
    _check_shape(markup)
    return LexborHTMLParser(markup)


def _link_by_its_address(found: re.Match[str]) -> str:
    return f'<link href="{escape(unescape(found[1]))}">{found[1]}'


def _check_shape(markup: str) -> None:
    """The parser's time grows with the square of the depth, and of one tag's attributes."""
    stack, counts = list[str](), Counter[str]()
    for is_end, written, rest in _TAG.findall(markup):
        name = written.lower()
        if len(rest) > MAX_ATTRIBUTES and len(_QUOTED.sub(" ", rest).split()) > MAX_ATTRIBUTES:
            raise ValueError(f"a tag of the page has more than {MAX_ATTRIBUTES:,} attributes")
        # A cell ends whatever the one before it has left open.
        if counts[name] and (is_end or name in ("td", "th", "tr")):
            while (last := stack.pop()) != name:
                counts[last] -= 1
            counts[name] -= 1
        if name and not (is_end or name in _NEVER_NESTED or rest.endswith("/")):
            stack.append(name)
            counts[name] += 1
        if len(stack) > MAX_DEPTH:
            raise ValueError(f"the page is nested more than {MAX_DEPTH:,} tags deep")


def lines_of(node: LexborNode | None, links_from: str | None = None) -> list[str]:
    """With `links_from`, which is the page's URL, each link is followed by its address."""
    return _tidied("".join(_pieces(node, links_from)).split("\n")) if node else []


def _tidied(lines: Iterable[str]) -> list[str]:
    return list(filter(None, map(one_line, lines)))


def _pieces(top: LexborNode, links_from: str | None) -> Iterator[str]:
    # A stack, since a page may be nested deeper than Python recurses.
    stack: list[LexborNode | str] = [top]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            yield node
        elif node.is_text_node:
            yield (node.text_content or "").replace("\n", " ")
        elif node.is_element_node and (node is top or node.tag not in _UNSEEN):
            edge = " " if node.tag in ("td", "th") else "" if node.tag in _INLINE else "\n"
            yield edge
            stack.append(_address(node, links_from) + edge)
            stack += reversed(list(node.iter(include_text=True)))


def _address(node: LexborNode, base: str | None) -> str:
    href = node.attributes.get("href") if base and node.tag == "a" else None
    with suppress(ValueError):
        if base and href and href[0] != "#" and (url := urljoin(base, href)).startswith("http"):
            return f" ({url})"
    return ""


def selected(page: Fetched, select: str | None) -> list[str]:
    """Raises ValueError, with words for the action's owner."""
    with suppress(json.JSONDecodeError):
        return _short(_of_json(json.loads(page.text), select))
    if select is None:
        lines = lines_of(parse(page.text).root) if _is_markup(page) else page.text.splitlines()
        return _short(_tidied(lines))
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
    return lines_of(node) or _tidied(
        node.attributes.get(name) or "" for name in _TELLING_ATTRIBUTES
    )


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
    return _tidied(f"{path.lstrip('.')}: {text}".removeprefix(": ") for text in texts)


def _short(lines: list[str]) -> list[str]:
    """A long line is cut at its sentences, so that a change shows only the one that it is in."""
    return [
        piece
        for line in lines
        for piece in (_SENTENCE.findall(line) if len(line) > MAX_LINE_CHARACTERS else [line])
    ]
