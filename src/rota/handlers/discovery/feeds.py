"""Entries out of RSS, Atom, JSON Feed and search results, as they are found in the wild."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from html import escape
from io import BytesIO
from typing import Any

from rota.core.text import shorten
from rota.handlers.discovery.dates import Dates
from rota.handlers.discovery.decoding import NotAFeed, bounded, mended, unzipped
from rota.handlers.discovery.entry import MAX_TEXT_CHARACTERS, MAX_TITLE_CHARACTERS, Entry
from rota.handlers.discovery.links import absolute
from rota.handlers.discovery.markup import MAX_PAGE_CHARACTERS, Html, plain
from rota.sdk.charsets import decode

MAX_ENTRIES = 2000
MAX_LINKS_IN_ENTRY = 10
MAX_TAGS = 20
MAX_FEEDS_OF_A_PAGE = 5
UNTITLED_CHARACTERS = 100

_ROOT_OR_COMMENT = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?:\w+:)?(rss|feed|RDF|opml|html|body|!doctype html)[\s>/]",
    re.IGNORECASE | re.DOTALL,
)
_COMMENTS = re.compile(
    r"\b(?:comments?(?:rss2?|feed)?|replies|kommentare?|commentaires|coment[aá]rios|commenti|reacties)\b"
    r"|комментари|コメント|评论",
    re.IGNORECASE,
)


class Page(NotAFeed):
    """A web page that names feeds, the best first."""

    def __init__(self, urls: Sequence[str]) -> None:
        super().__init__("an HTML page, not a feed")
        self.urls = urls


class Subscriptions(NotAFeed):
    """An OPML list of feeds."""

    def __init__(self, urls: Sequence[str]) -> None:
        super().__init__("a subscription list, not a feed")
        self.urls = urls


@dataclass(frozen=True)
class Feed:
    entries: list[Entry] = field(default_factory=list)
    # Those with no usable link, and those past `MAX_ENTRIES` or `MAX_MARKUP`.
    skipped: int = 0


def read_feed(body: bytes, base: str = "", content_type: str = "") -> Feed:
    """`base` is the URL that relative links start from; without it, the feed's own site."""
    text = decode(unzipped(body), content_type).strip()
    if not text:
        raise NotAFeed("it is empty")
    if text.startswith(("{", "[")):
        return _read_json_feed(text, base)
    root = next((found for found in _ROOT_OR_COMMENT.finditer(text) if found[1]), None)
    kind = root[1].lower() if root else ""
    if root and kind in {"rss", "feed", "rdf"}:
        # What comes before the root is at best a declaration, and at worst an entity bomb.
        return _read_xml(text[root.start() :], base)
    if kind == "opml":
        raise Subscriptions(_subscriptions(text, base))
    page = Html(text, MAX_PAGE_CHARACTERS)
    if urls := _best_feeds(page, base):
        raise Page(urls)
    is_page = root or page.feeds
    raise NotAFeed("an HTML page, not a feed" if is_page else "not RSS, Atom or JSON Feed")


def _best_feeds(page: Html, base: str) -> list[str]:
    """A feed of comments is no stand-in for any other."""
    signs = {
        url: len(_COMMENTS.findall(f"{link} {title}"))
        for link, title in page.feeds.items()
        if (url := absolute(link, absolute(page.base, base) or base))
    }
    fewest = min(signs.values(), default=0)
    return [url for url, count in signs.items() if count == fewest][:MAX_FEEDS_OF_A_PAGE]


def _subscriptions(text: str, base: str) -> list[str]:
    """Web addresses only, since a list from the web must not name a file. A login is kept."""
    if len(text) > MAX_PAGE_CHARACTERS:
        raise NotAFeed(f"the subscription list is over {MAX_PAGE_CHARACTERS:,} characters")
    listed = Html(mended(text), 6 * MAX_PAGE_CHARACTERS).subscriptions
    links = (re.sub(r"(?i)^feed://", "http://", link).removeprefix("feed:") for link in listed)
    if urls := [link if "://" in link else url for link in links if (url := absolute(link, base))]:
        return list(dict.fromkeys(urls))
    raise NotAFeed("the subscription list has no feed with an http(s) `xmlUrl`")


def read_search_results(body: bytes) -> Feed:
    """A reply in Tavily's form."""
    results, _ = _json_list(decode(body, ""), "results", "not a list of search results")
    dates = Dates()
    entries = (
        _entry(
            plain(_text(item, "title")),
            absolute(_text(item, "url")),
            escape(_text(item, "content")),
            published=dates.read(_text(item, "published_date")),
        )
        for item in results[:MAX_ENTRIES]
    )
    return _feed(entries, len(results))


def _read_xml(text: str, base: str) -> Feed:
    import feedparser  # slow to import, and checking a config does not need it

    xml, left_out = bounded(mended(text))
    try:
        # Given anything but a stream, feedparser may take it for a file's name and open that.
        parsed = feedparser.parse(
            BytesIO(xml.encode()), sanitize_html=False, resolve_relative_uris=False
        )
    except Exception as error:  # its lenient parser fails in many ways
        raise NotAFeed(f"the XML cannot be read ({type(error).__name__})") from error
    if not parsed.entries and (parsed.bozo or not parsed.version):
        raise NotAFeed("the XML is broken or cut short, or is not a feed")
    base = base or absolute(_text(parsed.feed, "link")) or ""
    dates = Dates(_text(parsed.feed, "language"))
    entries = (_xml_entry(item, base, dates) for item in parsed.entries[:MAX_ENTRIES])
    return _feed(entries, len(parsed.entries) + left_out)


def _xml_entry(item: Any, base: str, dates: Dates) -> Entry | None:
    title, guid = _text(item, "title"), _text(item, "id")
    is_html = "html" in item.get("title_detail", {}).get("type", "")
    bodies = [_text(item, "summary"), *(_text(each, "value") for each in item.get("content", ()))]
    # As a plain dict, since feedparser warns when it is asked for a missing `updated`.
    published = dates.read(*(_text(dict(item), key) for key in ("published", "updated", "created")))
    return _entry(
        Html(title).text if is_html else plain(title),
        _link_of(item, base),
        "<p>".join(dict.fromkeys(bodies)),
        guid=guid,
        published=published,
        tags=[tag.get("term") for tag in item.get("tags", ())],
    )


def _link_of(item: Any, base: str) -> str | None:
    link, guid = _text(item, "link"), _text(item, "id")
    # A GUID stands in for a missing link only if it is a whole URL.
    by_guid = absolute(guid)
    own = by_guid if item.get("guidislink") and link == guid else absolute(link, base)
    # An empty link has been resolved to the feed's URL, or to its `xml:base`.
    bases = (base, absolute(_text(item.get("title_detail"), "base"), base))
    is_empty = link.strip() == "#" or (own and own.removesuffix("#") in bases)
    if own and not is_empty:
        return own
    links = item.get("links", ())
    if by_guid and (is_empty or any(each.get("rel") == "alternate" for each in links)):
        return by_guid
    others = (absolute(_text(each, "href"), base) for each in links)
    return own or next(filter(None, others), None) or by_guid


def _read_json_feed(text: str, base: str) -> Feed:
    items, feed = _json_list(text, "items", "JSON, but not a JSON Feed")
    if "jsonfeed" not in _text(feed, "version") and not any(_text(each, "url") for each in items):
        raise NotAFeed("JSON, but not a JSON Feed")
    base = base or absolute(_text(feed, "feed_url", "home_page_url")) or ""
    dates = Dates(_text(feed, "language"))
    return _feed((_json_entry(item, base, dates) for item in items[:MAX_ENTRIES]), len(items))


def _json_entry(item: Any, base: str, dates: Dates) -> Entry | None:
    body = _text(item, "content_html") or escape(_text(item, "content_text"))
    tags = item.get("tags") if isinstance(item, dict) else None
    return _entry(
        plain(_text(item, "title")),
        absolute(_text(item, "url", "external_url"), base) or absolute(_text(item, "id")),
        f"{escape(plain(_text(item, 'summary')))}<p>{body}",
        guid=_text(item, "id"),
        published=dates.read(_text(item, "date_published"), _text(item, "date_modified")),
        tags=tags if isinstance(tags, list) else [],
    )


def _json_list(text: str, key: str, problem: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise NotAFeed("the JSON is broken or cut short") from None
    if not isinstance(document, dict) or not isinstance(document.get(key), list):
        raise NotAFeed(problem)
    return document[key], document


def _text(item: object, *keys: str) -> str:
    """The first of these keys that holds text or a whole number."""
    values = (item.get(key) for key in keys) if isinstance(item, Mapping) else ()
    return next((str(value) for value in values if type(value) in {str, int} and value != ""), "")


def _entry(
    title: str,
    url: str | None,
    body: str,
    *,
    guid: str = "",
    published: datetime | None = None,
    tags: Iterable[object] = (),
) -> Entry | None:
    if url is None:
        return None
    html = Html(body)
    text = shorten(html.text, MAX_TEXT_CHARACTERS)
    written = re.findall(r"https?://[^\s<>\"]*[\w/]", text)
    links = dict.fromkeys(filter(None, (absolute(link, url) for link in html.links + written)))
    return Entry(
        title=shorten(title or shorten(text, UNTITLED_CHARACTERS) or url, MAX_TITLE_CHARACTERS),
        url=url,
        text=text,
        guid=guid.strip(),
        published=published,
        tags=tuple(plain(tag[:100]) for tag in tags if isinstance(tag, str))[:MAX_TAGS],
        links=tuple(links)[:MAX_LINKS_IN_ENTRY],
    )


def _feed(entries: Iterable[Entry | None], total: int) -> Feed:
    usable = list(filter(None, entries))
    if total and not usable:
        raise NotAFeed("none of its entries has an http(s) link")
    return Feed(usable, total - len(usable))
