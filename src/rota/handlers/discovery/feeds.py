"""Entries out of RSS, Atom, JSON Feed and search results, as they are found in the wild."""

import json
import re
from calendar import timegm
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from html import escape
from io import BytesIO
from typing import Any

from rota.handlers.discovery.decoding import NotAFeed, bounded, decode, mended, unzipped
from rota.handlers.discovery.entry import MAX_TEXT_CHARACTERS, MAX_TITLE_CHARACTERS, Entry
from rota.handlers.discovery.links import absolute
from rota.handlers.discovery.markup import MAX_PAGE_CHARACTERS, Html, plain, shorten

MAX_ENTRIES = 2000
MAX_LINKS_IN_ENTRY = 10
MAX_TAGS = 20
UNTITLED_CHARACTERS = 100

_ROOT_OR_COMMENT = re.compile(
    r"<!--.*?(?:-->|\Z)|<(?:\w+:)?(rss|feed|RDF|html|body|!doctype html)[\s>/]",
    re.IGNORECASE | re.DOTALL,
)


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
    if root and root[1].lower() in {"rss", "feed", "rdf"}:
        # What comes before the root is at best a declaration, and at worst an entity bomb.
        return _read_xml(text[root.start() :], base)
    page = Html(text, MAX_PAGE_CHARACTERS)
    links = (absolute(link, absolute(page.base, base) or base) for link in page.feeds)
    problem = "an HTML page, not a feed" if root or page.feeds else "not RSS, Atom or JSON Feed"
    raise NotAFeed(problem, names=next(filter(None, links), None))


def read_search_results(body: bytes) -> Feed:
    """A reply in Tavily's form."""
    results, _ = _json_list(decode(body, ""), "results", "not a list of search results")
    entries = (
        _entry(
            plain(_text(item, "title")),
            absolute(_text(item, "url")),
            escape(_text(item, "content")),
            published=_time(_text(item, "published_date")),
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
    entries = (_xml_entry(item, base) for item in parsed.entries[:MAX_ENTRIES])
    return _feed(entries, len(parsed.entries) + left_out)


def _xml_entry(item: Any, base: str) -> Entry | None:
    title, link, guid = (_text(item, key) for key in ("title", "link", "id"))
    is_html = "html" in item.get("title_detail", {}).get("type", "")
    # A GUID stands in for a missing link only if it is a whole URL.
    own = absolute(link, "" if item.get("guidislink") and link == guid else base)
    others = (absolute(_text(each, "href"), base) for each in item.get("links", ()))
    bodies = [_text(item, "summary"), *(_text(each, "value") for each in item.get("content", ()))]
    published = None
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        # As a plain dict, since feedparser warns when it is asked for a missing `updated`.
        time = item.get("published_parsed") or dict(item)["updated_parsed"]
        published = datetime.fromtimestamp(timegm(time), UTC)
    return _entry(
        Html(title).text if is_html else plain(title),
        own or next(filter(None, others), None) or absolute(guid),
        "<p>".join(dict.fromkeys(bodies)),
        guid=guid,
        published=published,
        tags=[tag.get("term") for tag in item.get("tags", ())],
    )


def _read_json_feed(text: str, base: str) -> Feed:
    items, feed = _json_list(text, "items", "JSON, but not a JSON Feed")
    if "jsonfeed" not in _text(feed, "version") and not any(_text(each, "url") for each in items):
        raise NotAFeed("JSON, but not a JSON Feed")
    base = base or absolute(_text(feed, "feed_url", "home_page_url")) or ""
    return _feed((_json_entry(item, base) for item in items[:MAX_ENTRIES]), len(items))


def _json_entry(item: Any, base: str) -> Entry | None:
    body = _text(item, "content_html") or escape(_text(item, "content_text"))
    tags = item.get("tags") if isinstance(item, dict) else None
    return _entry(
        plain(_text(item, "title")),
        absolute(_text(item, "url", "external_url"), base) or absolute(_text(item, "id")),
        f"{escape(plain(_text(item, 'summary')))}<p>{body}",
        guid=_text(item, "id"),
        published=_time(_text(item, "date_published", "date_modified")),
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


def _time(text: str) -> datetime | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            time = parse(text)
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    return None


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
        # Feeds write year 1 or 1970 where they mean no date.
        published=published if published and published.year > 1970 else None,
        tags=tuple(plain(tag[:100]) for tag in tags if isinstance(tag, str))[:MAX_TAGS],
        links=tuple(links)[:MAX_LINKS_IN_ENTRY],
    )


def _feed(entries: Iterable[Entry | None], total: int) -> Feed:
    usable = list(filter(None, entries))
    if total and not usable:
        raise NotAFeed("none of its entries has an http(s) link")
    return Feed(usable, total - len(usable))
