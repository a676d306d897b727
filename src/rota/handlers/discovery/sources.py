"""Reading an action's sources, side by side. One that fails never stops the others."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from urllib.parse import quote, urljoin

from rota.core.entities.agent import Search
from rota.core.ids import digest
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import SecretRef, find_refs, hide
from rota.handlers.discovery import links
from rota.handlers.discovery.decoding import MAX_SOURCE_BYTES, NotAFeed
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.feeds import Feed, read_feed, read_search_results
from rota.handlers.discovery.identity import Sighting, identify
from rota.handlers.discovery.markup import one_line, shorten
from rota.ports.host import SecretMissing
from rota.ports.web import Request, Response, WebError
from rota.sdk.context import Context

SOURCE_SECONDS = 20
SOURCES_AT_ONCE = 16
RESULTS_PER_QUERY = 10
MAX_NAME_CHARACTERS = 200
MAX_VALIDATOR_CHARACTERS = 500
TAVILY_URL = "https://api.tavily.com/search"

_ACCEPT = "application/rss+xml, application/atom+xml, application/feed+json, */*;q=0.8"
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}

# The headers that make a request conditional, by a hash of its URL.
Conditions = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Source:
    # All of it that may be stored or shown.
    name: str
    # A URL, a URL with `{query}`, or a path.
    place: str = ""
    is_search: bool = False
    is_tavily: bool = False
    is_secret: bool = False
    api_key: str = ""
    credentials: frozenset[str] = frozenset()
    problem: str = ""


@dataclass
class Reading:
    name: str
    status: str = "ok"
    sightings: list[Sighting] = field(default_factory=list)
    skipped: int = 0
    errors: list[str] = field(default_factory=list)
    conditions: Conditions = field(default_factory=dict)

    def written(self, new: int) -> JsonObject:
        counts = {"entries": len(self.sightings), "new": new} if self.status == "ok" else {}
        skipped = {"skipped": self.skipped} if self.skipped else {}
        return {"source": self.name, "status": self.status, **counts, **skipped}


def prepare(ctx: Context, given: Sequence[str | SecretRef | Search]) -> list[Source]:
    """Each distinct source, with its secrets read."""
    # The action's own secrets arrive filled in; only its stored config says which they are.
    refs = (SecretRef.read(ref) for _, ref in find_refs(ctx.job.config))
    secrets = {ctx.host.reveal(ref): ref for ref in refs}
    known = (secrets.get(each, each) if isinstance(each, str) else each for each in given)
    return list(dict.fromkeys(_prepare(ctx, each, secrets) for each in known))


def _prepare(
    ctx: Context, given: str | SecretRef | Search, secrets: Mapping[str, SecretRef]
) -> Source:
    search = given if isinstance(given, Search) else None
    where = given.search if isinstance(given, Search) else given
    where = secrets.get(where, where) if isinstance(where, str) else where
    is_tavily = search is not None and search.search == "tavily"
    name = f"secret {where.secret}" if isinstance(where, SecretRef) else _name(where)
    try:
        place = ctx.host.reveal((search.url or TAVILY_URL) if search and is_tavily else where)
        api_key = ctx.host.reveal(search.api_key or "") if search else ""
    except SecretMissing as error:
        return Source(name, problem=str(error))
    if is_tavily and not api_key and place == TAVILY_URL:
        return Source(name, problem="needs an `api_key`")
    place, is_secret = place.strip(), isinstance(where, SecretRef)
    credentials = links.credentials_in(place) | {api_key}
    if is_secret:
        # A private feed's token is often a part of its path.
        credentials |= {place, *re.findall(r"(?<=[/=])(?=[\w-]*\d)[\w-]{16,}", place)}
    return Source(
        name, place, bool(search), is_tavily, is_secret, api_key, frozenset(credentials - {""})
    )


def _name(place: str) -> str:
    return shorten(one_line(links.shown(place.strip())), MAX_NAME_CHARACTERS)


class Reader:
    def __init__(self, ctx: Context, queries: Sequence[str], conditions: Conditions) -> None:
        self._ctx = ctx
        self._queries = queries
        self._conditions = conditions
        # The other half of the time is for ranking and saving.
        self._until = ctx.now() + timedelta(seconds=ctx.seconds_left() / 2)

    def read_all(self, sources: Sequence[Source]) -> list[Reading]:
        with ThreadPoolExecutor(SOURCES_AT_ONCE) as pool:
            return list(pool.map(self._read, sources))

    def _read(self, source: Source) -> Reading:
        reading = Reading(source.name)
        steps = [partial(self._search, source, query) for query in self._queries]
        if not source.is_search:
            steps = [partial(self._read_place, source, reading)]
        if source.problem or not steps:
            problem = source.problem or "the agent has no goal to search for"
            return Reading(source.name, "failed", errors=[f"{source.name}: {problem}"])
        problems = []
        for step in steps:
            try:
                feed = step()
            except (WebError, NotAFeed) as error:
                problems.append(hide(str(error), source.credentials))
                continue
            entries = list(filter(None, (_scrubbed(each, source) for each in feed.entries)))
            reading.sightings += identify(entries, digest(source.place), source.name)
            reading.skipped += feed.skipped + len(feed.entries) - len(entries)
        reading.errors = [f"{source.name}: {problem}" for problem in dict.fromkeys(problems)]
        if len(problems) == len(steps):
            return Reading(source.name, "failed", errors=reading.errors)
        return reading

    def _read_place(self, source: Source, reading: Reading) -> Feed:
        try:
            if re.match(r"https?://", source.place, re.IGNORECASE):
                return self._read_url(source, source.place, reading)
            files, folder = self._ctx.host.files, self._ctx.job.folder
            return read_feed(files.read(folder, source.place, MAX_SOURCE_BYTES))
        except NotAFeed as page:
            if page.names is None:
                raise
            try:
                return self._read_url(source, page.names, reading)
            except (WebError, NotAFeed) as error:
                raise NotAFeed(f"the feed that this page names failed: {error}") from error

    def _read_url(self, source: Source, url: str, reading: Reading) -> Feed:
        key = digest(url)
        conditions = self._conditions.get(key, {})
        response = self._send(Request(url=url, headers={"Accept": _ACCEPT, **conditions}))
        if response.status == 304 and conditions:
            reading.status, reading.conditions = "not_modified", {key: conditions}
            return Feed()
        feed = _feed_in(response, source)
        given = {header: response.headers.get(name, "") for name, header in _CONDITIONS.items()}
        reading.conditions[key] = {
            header: value
            for header, value in given.items()
            if 0 < len(value) <= MAX_VALIDATOR_CHARACTERS and value.isprintable()
        }
        return feed

    def _search(self, source: Source, query: str) -> Feed:
        headers = {"Authorization": f"Bearer {source.api_key}"} if source.api_key else {}
        if not source.is_tavily:
            url = source.place.replace("{query}", quote(query, safe=""))
            request = Request(url=url, headers={"Accept": _ACCEPT, **headers})
            return _feed_in(self._send(request), source)
        body = to_json({"query": query, "max_results": RESULTS_PER_QUERY}).encode()
        headers["Content-Type"] = "application/json"
        request = Request(url=source.place, method="POST", headers=headers, body=body)
        return read_search_results(_body(self._send(request)))

    def _send(self, request: Request) -> Response:
        seconds = min(SOURCE_SECONDS, (self._until - self._ctx.now()).total_seconds())
        if seconds <= 0:
            raise WebError("the run had no time left for it; raise `timeout`", transient=True)
        return self._ctx.host.web.send(
            replace(request, seconds=seconds, max_bytes=MAX_SOURCE_BYTES, follow_redirects=True)
        )


def _body(response: Response) -> bytes:
    if not 200 <= response.status < 300:
        raise NotAFeed(f"HTTP {response.status}")
    return response.body


def _feed_in(response: Response, source: Source) -> Feed:
    # A relative link would carry over the feed's query, or a secret part of its path.
    base = urljoin(response.url, "/") if source.is_secret else response.url.partition("?")[0]
    return read_feed(_body(response), base, response.headers.get("content-type", ""))


def _scrubbed(entry: Entry, source: Source) -> Entry | None:
    """The entry without any of its source's credentials, or None if its link needs one."""
    if not (hidden := source.credentials):
        return entry
    if (url := links.without(entry.url, hidden)) is None:
        return None
    return replace(
        entry,
        url=url,
        title=hide(entry.title, hidden),
        text=hide(entry.text, hidden),
        tags=tuple(hide(list(entry.tags), hidden)),
        links=tuple(filter(None, (links.without(link, hidden) for link in entry.links))),
    )
