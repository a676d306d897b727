"""An HTML page as the lines of text that its reader sees."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

from rota.delivery.markdown import one_line
from rota.sdk.fetch import Page

MAX_TAGS = 200_000

_UNSEEN = {"script", "style", "noscript", "template", "svg", "iframe"}
_INLINE = {
    *("a", "abbr", "b", "bdi", "cite", "code", "data", "del", "em", "font", "i", "img", "ins"),
    *("kbd", "label", "mark", "q", "s", "small", "span", "strong", "sub", "sup", "time", "u"),
    *("td", "th", "wbr"),
}
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)


def is_markup(page: Page) -> bool:
    kind = page.headers.get("content-type", "").partition(";")[0].strip().lower()
    return kind.endswith(("/html", "xml")) or page.text.lstrip().startswith("<")


def parse(markup: str) -> LexborHTMLParser:
    """Raises ValueError for a page that is too large."""
    if markup.count("<") > MAX_TAGS:
        raise ValueError(f"the page has more than {MAX_TAGS:,} tags")
    if markup.lstrip().startswith(("<?xml", "<rss", "<feed")):
        # To HTML, a CDATA section is a comment.
        markup = _CDATA.sub(lambda found: escape(found[1]), markup)
    return LexborHTMLParser(markup)


def lines_of(node: LexborNode | None, links_from: str | None = None) -> list[str]:
    """With `links_from`, which is the page's URL, each link is followed by its address."""
    return tidied("".join(_pieces(node, links_from)).split("\n")) if node else []


def tidied(lines: Iterable[str]) -> list[str]:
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
