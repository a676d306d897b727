"""Entries out of RSS, Atom, JSON Feed and search results, as they are found in the wild."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from html import escape, unescape
from html.parser import HTMLParser
from io import BytesIO
from threading import Lock
from typing import Any

from rota.core.text import one_line, shorten
from rota.handlers.discovery.entries import (
    MAX_TEXT_CHARACTERS,
    MAX_TITLE_CHARACTERS,
    FeedEntry,
    absolute,
)
from rota.sdk.fetch import text_of

MAX_SOURCE_BYTES = 10 * 1024 * 1024
# A parser cannot be interrupted, so it is given no more tags and attributes than take seconds.
MAX_MARKUP = 150_000
# Its time grows with the square of these.
MAX_ATTRIBUTES = 200
MAX_AMPERSANDS = 1_000_000

_MARKUP = re.compile(
    r"""<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)"""
    r"""|(?P<tag><(?:[^<>"']+|"[^<"]*"|'[^<']*')*)""",
    re.DOTALL,
)
_ENTRY_END = re.compile(r"</(?:\w+:)?(?:item|entry)\s*>")
_XML_FAULTS = re.compile(
    r"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!(?:amp|lt|gt|quot|apos);)(?P<name>#?\w{1,32};)?",
    re.DOTALL,
)
_NOT_XML = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

MAX_DATE_CHARACTERS = 100
# Each takes as long as trying every language, so a feed's odd dates are given up after this many.
MAX_UNREADABLE_DATES = 20

# Loading all 200 that the library knows takes ten seconds. A feed may declare any other.
_LANGUAGES = """en de fr es pt it nl pl cs sk sv da nb fi hu ro tr el ru uk bg hr id vi ja zh ko
    ar he hi th"""
_ZONE = r"(?:[+-]\d{4}|GMT|UTC?|Z|[ECMP][SD]T)"
# The standard library would pass over a `PM`, or a zone that it does not know.
_RFC_822 = re.compile(
    rf"(?:\w{{3}},? )?(?:\d\d? \w{{3}} \d{{4}} [\d:]+ {_ZONE}|\w{{3}} \d\d? [\d:]+ {_ZONE} \d{{4}})"
)
_FULL_YEAR = re.compile(r"(?:19|20)\d\d")
_DAY_FIRST = re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}|^en-(au|gb|ie|in|nz|uk|za)")
# The library's caches are shared by the threads that read feeds.
_lock = Lock()

MAX_FRAGMENT_CHARACTERS = 20_000
MAX_PAGE_CHARACTERS = 1_000_000

_FEED_TYPES = re.compile(r"application/((rss|atom|rdf)\+xml|feed\+json)", re.IGNORECASE)
_BLOCKS = re.compile(r"p|div|[bh]r|li|[ou]l|d[dt]|t[dhr]|h\d|blockquote|pre|figcaption|section|img")
_UNSHOWN = {"script", "style"}
_SURELY_HTML = re.compile(r"</[a-z]\w*>|<(br|img|hr)\b[^<>]*>", re.IGNORECASE)
# Colour codes, and what else a feed holds that is no text, though `one_line` would keep it.
_NOISE = re.compile(r"\x1b\[[\d;]*m|[\u200b\ufffe\uffff]")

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


class NotAFeed(Exception):
    def __init__(self, message: str, urls: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.urls = urls


class WebPage(NotAFeed):
    """A web page. Its `urls` are the feeds that it names, the best first."""


class Subscriptions(NotAFeed):
    """An OPML list, of the feeds at its `urls`."""


def _mended(xml: str) -> str:
    if xml.count("&") > MAX_AMPERSANDS:
        raise NotAFeed(f"the XML has more than {MAX_AMPERSANDS:,} ampersands")
    # First, or a control character could hide the start or the end of a CDATA section.
    return _XML_FAULTS.sub(_mend, _NOT_XML.sub("", re.sub(r"[\v\f]", " ", xml)))


def _mend(fault: re.Match[str]) -> str:
    """XML for a bare `&`, or for a reference that only HTML knows."""
    if fault["cdata"]:
        return fault[0]
    meant = unescape(fault[0])
    # `unescape` would also read the start of `&region;` as `&reg`.
    is_known = len(meant) <= 2 and fault["name"]
    return escape(_NOT_XML.sub("", re.sub(r"[\v\f]", " ", meant)) if is_known else fault[0])


def _bounded(xml: str) -> tuple[str, int]:
    """The XML with the whole entries that fit in `MAX_MARKUP`, and how many were left out."""
    if (limit := _end_of_room(xml)) is None:
        return xml, 0
    ends = [found.end() for found in _ENTRY_END.finditer(xml)]
    kept = [end for end in ends if end <= limit]
    shorter = xml[: kept[-1]] + xml[ends[-1] :] if kept else xml
    if _end_of_room(shorter) is not None:
        # The closing tags of the feed may be what does not fit.
        shorter = xml[: kept[-1]] if kept else ""
    if not shorter:
        raise NotAFeed("the XML has too many tags or attributes")
    return shorter, len(ends) - len(kept)


def _end_of_room(xml: str) -> int | None:
    room = MAX_MARKUP
    for found in _MARKUP.finditer(xml):
        attributes = (found["tag"] or "").count("=")
        room -= 1 + attributes
        if room < 0 or attributes > MAX_ATTRIBUTES:
            return found.start()
    return None


class Dates:
    """Reads the dates of one feed. One with no zone is in UTC."""

    def __init__(self, language: str = "") -> None:
        self._language = language.strip().lower().replace("_", "-")
        self._unreadable = 0
        self._parser = cache(self._new_parser)

    def read(self, *texts: str) -> datetime | None:
        """The first of these that is a date."""
        times = (self._read(" ".join(text.split())) for text in texts)
        # Feeds write year 1 or 1970 where they mean no date.
        return next((time for time in times if time and time.year > 1970), None)

    def _read(self, text: str) -> datetime | None:
        if not 0 < len(text) <= MAX_DATE_CHARACTERS:
            return None
        # The two standard forms, which nearly all feeds use, are read a thousand times faster.
        standard = parsedate_to_datetime if _RFC_822.fullmatch(text) else datetime.fromisoformat
        with suppress(ValueError, OverflowError):
            time = standard(text)
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
        return self._read_any_form(text)

    def _read_any_form(self, text: str) -> datetime | None:
        if self._unreadable >= MAX_UNREADABLE_DATES:
            return None
        is_day_first = bool(_DAY_FIRST.search(f"{self._language} {text}"))
        has_full_year = bool(_FULL_YEAR.search(text))
        with _lock, suppress(ValueError, OverflowError):
            parser = self._parser(is_day_first, has_full_year)
            time: datetime | None = parser.get_date_data(text).date_obj
            if time:
                return time.astimezone(UTC)
        self._unreadable += 1
        return None

    def _new_parser(self, is_day_first: bool, has_full_year: bool) -> Any:
        from dateparser.data import language_order  # slow to import
        from dateparser.date import DateDataParser

        declared = {self._language.partition("-")[0]}.intersection(language_order)
        settings = {
            "TIMEZONE": "UTC",
            "RETURN_AS_TIMEZONE_AWARE": True,
            # Nothing may depend on today, or an entry's date would change with each fetch.
            "PARSERS": ["timestamp", "absolute-time"],
            # Or "15 Dec" would be a month of 2015.
            "REQUIRE_PARTS": ["year"] if has_full_year else ["day", "month", "year"],
            "PREFER_DAY_OF_MONTH": "first",
            "PREFER_MONTH_OF_YEAR": "first",
            **({"DATE_ORDER": "DMY"} if is_day_first else {}),
        }
        languages = list(dict.fromkeys([*declared, *_LANGUAGES.split()]))
        return DateDataParser(languages, use_given_order=True, settings=settings)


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
        return one_line(_NOISE.sub("", "".join(self._pieces)))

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


def plain(text: str) -> str:
    """Text that may or may not be HTML. `Vec<T>` and `a < b` are not."""
    text = text[:MAX_FRAGMENT_CHARACTERS]
    if _SURELY_HTML.search(text):
        return Html(text).text
    meant = re.sub(r"&#?\w{1,32};", lambda found: unescape(found[0]), text)
    return one_line(_NOISE.sub("", meant))


@dataclass(frozen=True)
class Feed:
    entries: list[FeedEntry] = field(default_factory=list)
    # Those with no usable link, and those past `MAX_ENTRIES` or `MAX_MARKUP`.
    skipped: int = 0


def read_feed(body: bytes, base: str = "", content_type: str = "") -> Feed:
    return parse_feed(text_of(body, content_type, MAX_SOURCE_BYTES), base)


def parse_feed(text: str, base: str) -> Feed:
    """`base` is the URL that relative links start from; without it, the feed's own site."""
    if text.startswith("\x1f\x8b"):
        raise NotAFeed(
            f"the gzip data is broken, or unzips to more than {MAX_SOURCE_BYTES:,} bytes"
        )
    text = text.strip()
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
        raise Subscriptions("a subscription list, not a feed", _subscriptions(text, base))
    page = Html(text, MAX_PAGE_CHARACTERS)
    if urls := _best_feeds(page, base):
        raise WebPage("an HTML page, not a feed", urls)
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
    listed = Html(_mended(text), 6 * MAX_PAGE_CHARACTERS).subscriptions
    links = (re.sub(r"(?i)^feed://", "http://", link).removeprefix("feed:") for link in listed)
    if urls := [link if "://" in link else url for link in links if (url := absolute(link, base))]:
        return list(dict.fromkeys(urls))
    raise NotAFeed("the subscription list has no feed with an http(s) `xmlUrl`")


def parse_search_results(text: str) -> Feed:
    """A reply in Tavily's form."""
    results, _ = _json_list(text, "results", "not a list of search results")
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

    xml, left_out = _bounded(_mended(text))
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


def _xml_entry(item: Any, base: str, dates: Dates) -> FeedEntry | None:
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


def _json_entry(item: Any, base: str, dates: Dates) -> FeedEntry | None:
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
) -> FeedEntry | None:
    if url is None:
        return None
    html = Html(body)
    text = shorten(html.text, MAX_TEXT_CHARACTERS)
    written = re.findall(r"https?://[^\s<>\"]*[\w/]", text)
    links = dict.fromkeys(filter(None, (absolute(link, url) for link in html.links + written)))
    return FeedEntry(
        title=shorten(title or shorten(text, UNTITLED_CHARACTERS) or url, MAX_TITLE_CHARACTERS),
        url=url,
        text=text,
        guid=guid.strip(),
        published=published,
        tags=tuple(plain(tag[:100]) for tag in tags if isinstance(tag, str))[:MAX_TAGS],
        links=tuple(links)[:MAX_LINKS_IN_ENTRY],
    )


def _feed(entries: Iterable[FeedEntry | None], total: int) -> Feed:
    usable = list(filter(None, entries))
    if total and not usable:
        raise NotAFeed("none of its entries has an http(s) link")
    return Feed(usable, total - len(usable))
