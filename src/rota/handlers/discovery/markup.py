"""Plain text and links out of HTML."""

import re
from contextlib import suppress
from html import unescape
from html.parser import HTMLParser

MAX_FRAGMENT_CHARACTERS = 20_000
MAX_PAGE_CHARACTERS = 1_000_000

_FEED_TYPES = re.compile(r"application/((rss|atom|rdf)\+xml|feed\+json)", re.IGNORECASE)
_BLOCKS = re.compile(r"p|div|[bh]r|li|[ou]l|d[dt]|t[dhr]|h\d|blockquote|pre|figcaption|section|img")
_UNSHOWN = {"script", "style"}
_SURELY_HTML = re.compile(r"</[a-z]\w*>|<(br|img|hr)\b[^<>]*>", re.IGNORECASE)
# Colour codes, controls, halves of surrogate pairs, and marks that reverse text.
_UNPRINTABLE = re.compile(
    r"\x1b\[[\d;]*m|"
    r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


class Html(HTMLParser):
    def __init__(self, markup: str, limit: int = MAX_FRAGMENT_CHARACTERS) -> None:
        super().__init__()
        self.links: list[str] = []
        # Those that a page names, each with its title; and those of an OPML list.
        self.feeds: dict[str, str] = {}
        self.subscriptions: list[str] = []
        self.base = ""
        self._pieces: list[str] = []
        self._shown = True
        # The space flushes the last text; `close` would too, but in quadratic time on bad markup.
        with suppress(AssertionError, ValueError):  # how the parser gives up
            self.feed(markup[:limit] + " ")

    @property
    def text(self) -> str:
        return one_line("".join(self._pieces))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        self._shown = tag not in _UNSHOWN
        given = dict(attrs)
        if tag == "outline" and (url := given.get("xmlurl")):
            self.subscriptions.append(url.strip())
        if not (href := given.get("href")):
            return
        if tag == "a":
            self.links.append(href)
        elif tag == "base":
            self.base = href
        elif tag == "link" and _names_feed(given.get("type") or "", href):
            self.feeds.setdefault(href, given.get("title") or "")

    def handle_endtag(self, tag: str) -> None:
        self._shown = True
        if _BLOCKS.fullmatch(tag):
            self._pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if self._shown:
            self._pieces.append(data)


def _names_feed(media_type: str, href: str) -> bool:
    # JSON Feed 1.0 uses the plain JSON type, which pages also give to their APIs.
    return bool(_FEED_TYPES.match(media_type)) or (
        media_type == "application/json" and "feed" in href
    )


def one_line(text: str) -> str:
    return " ".join(_UNPRINTABLE.sub("", text).split())


def plain(text: str) -> str:
    """Text that may or may not be HTML. `Vec<T>` and `a < b` are not."""
    text = text[:MAX_FRAGMENT_CHARACTERS]
    if _SURELY_HTML.search(text):
        return Html(text).text
    return one_line(re.sub(r"&#?\w{1,32};", lambda found: unescape(found[0]), text))
