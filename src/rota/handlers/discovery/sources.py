"""Reading an action's sources, politely and side by side. One that fails never stops the others."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus
from threading import RLock, Semaphore
from typing import Annotated, TypedDict
from urllib.parse import quote, urljoin, urlsplit

from pydantic import AfterValidator, Field

from rota.core.entities.agent import Search, Sources
from rota.core.errors import is_passing
from rota.core.ids import digest
from rota.core.payloads import JsonObject, to_json
from rota.core.secrets import find_refs, hide
from rota.core.text import short_line
from rota.core.values import Duration, Model, OneOrMore, SecretRef, matching
from rota.handlers.discovery import entries, feeds
from rota.handlers.discovery.entries import FeedEntry, Sighting, host_of, identify, phrase_form
from rota.handlers.discovery.feeds import MAX_SOURCE_BYTES, Feed, NotAFeed, Subscriptions, WebPage
from rota.ports.host import SecretMissing
from rota.ports.web import Request, WebError, retry_after
from rota.sdk.context import Context
from rota.sdk.fetch import Fetched, fetch
from rota.sdk.runtime import Runtime

MAX_DRAFTS = 100
MAX_PHRASES = 100
_SHORT_WORD = matching(
    r"\w[\w -]{0,39}", "should be a short word, such as article, company, person or job"
)

MAX_NAME_CHARACTERS = 200
TAVILY_URL = "https://api.tavily.com/search"
ACCEPT = "application/rss+xml, application/atom+xml, application/feed+json, */*;q=0.8"

REQUEST_SECONDS = 20
# Before each further try, unless the host names a wait of its own.
BACKOFF_SECONDS = (1, 2)
# A longer wait is not worth a worker's time.
LONGEST_WAIT_SECONDS = 30
# A host's slip must not silence its feeds for good.
LONGEST_PAUSE = timedelta(days=7)
# As in a browser.
AT_ONCE_TO_A_HOST = 6

# Some servers' validators never change, so after either of these a feed is read whole.
TRUSTED_FOR = timedelta(hours=60)
TRUSTED_TIMES = 24
MAX_VALIDATOR_CHARACTERS = 500

_HEADERS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}

RESULTS_PER_QUERY = 10

SOURCES_AT_ONCE = 16
# Over all of an action's subscription lists.
MAX_LISTED_FEEDS = 500


def _phrase(value: str) -> str:
    if not phrase_form(value).strip():
        raise ValueError("should hold a word")
    return value


def _positive(value: timedelta) -> timedelta:
    if value <= timedelta(0):
        raise ValueError("should be longer than zero; leave it out to keep entries of any age")
    return value


Phrase = Annotated[str, Field(max_length=200), AfterValidator(_phrase)]
Phrases = Annotated[list[Phrase], Field(max_length=MAX_PHRASES), OneOrMore]


class DiscoveryConfig(Model):
    sources: Sources = Field(default_factory=list)
    draft_type: Annotated[str, _SHORT_WORD] = "article"
    max_drafts: int = Field(10, ge=1, le=MAX_DRAFTS)
    min_score: float = Field(3, ge=0, le=10)
    max_age: Annotated[Duration, AfterValidator(_positive)] | None = None
    include: Phrases = Field(default_factory=list)
    exclude: Phrases = Field(default_factory=list)

    def passes(self, score: float) -> bool:
        return round(score, 1) >= self.min_score

    def admits(self, entry: FeedEntry, now: datetime) -> bool:
        if self.max_age and entry.published and now - entry.published > self.max_age:
            return False
        if self.include and not _mentions(entry, self.include):
            return False
        return not (self.exclude and _mentions(entry, self.exclude))


def _mentions(entry: FeedEntry, phrases: list[str]) -> bool:
    text = "|".join(map(phrase_form, (entry.title, entry.text, *entry.tags)))
    site = f".{host_of(entry.url)}"
    return any(
        phrase_form(phrase) in text or ("." in phrase and site.endswith(f".{phrase.lower()}"))
        for phrase in phrases
    )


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
    problem: str = ""
    is_stacks: bool = False

    @property
    def credentials(self) -> frozenset[str]:
        found = entries.credentials_in(self.place) | {self.api_key}
        if self.is_secret:
            # A private feed's token is often a part of its path.
            found |= {self.place, *re.findall(r"(?<=[/=])(?=[\w-]*\d)[\w-]{16,}", self.place)}
        return frozenset(found - {""})

    def member(self, url: str, number: int) -> "Source":
        """A feed of this subscription list, which is as secret as the list."""
        name = f"{self.name}, feed {number}" if self.is_secret else _name(url)
        return Source(name, url, is_secret=self.is_secret)

    def search(self, fetcher: "Fetcher", query: str) -> Feed:
        headers = {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}
        if self.is_tavily:
            body = to_json({"query": query, "max_results": RESULTS_PER_QUERY}).encode()
            headers["Content-Type"] = "application/json"
            request = Request(url=self.place, method="POST", headers=headers, body=body)
        else:
            url = self.place.replace("{query}", quote(query, safe=""))
            request = Request(url=url, headers={"Accept": ACCEPT, **headers})
        response = fetcher.send(replace(request, is_stacks_search=self.is_stacks))
        return self.scrubbed(self.feed_in(response))

    def feed_in(self, response: Fetched) -> Feed:
        if not response.ok:
            raise NotAFeed(f"HTTP {response.status}")
        if self.is_tavily:
            return feeds.parse_search_results(response.text)
        # A relative link would carry over the feed's query, or a secret part of its path.
        base = urljoin(response.url, "/") if self.is_secret else response.url.partition("?")[0]
        return feeds.parse_feed(response.text, base)

    def scrubbed(self, feed: Feed) -> Feed:
        """The feed without this source's credentials, or the entries whose links need one."""
        if not (hidden := self.credentials):
            return feed
        kept = list(filter(None, (_scrubbed(each, hidden) for each in feed.entries)))
        return Feed(kept, feed.skipped + len(feed.entries) - len(kept))


def prepare(runtime: Runtime, given: Sequence[str | SecretRef | Search]) -> list[Source]:
    """Each distinct source, with its secrets read."""
    # The action's own secrets arrive filled in; only its stored config says which they are.
    refs = (SecretRef.read(ref) for _, ref in find_refs(runtime.job.config))
    secrets = {runtime.host.reveal(ref): ref for ref in refs}
    known = (secrets.get(each, each) if isinstance(each, str) else each for each in given)
    return list(dict.fromkeys(_prepare(runtime, each, secrets) for each in known))


def stacks_search(runtime: Runtime) -> Source | None:
    """The operator's search, whose address and key are no user's to see."""
    if (search := runtime.host.search) is None:
        return None
    source = _prepare(runtime, search, {})
    problem = source.problem and "needs ROTA_SEARCH_KEY"
    return replace(source, name="ROTA_SEARCH", is_secret=True, is_stacks=True, problem=problem)


def _prepare(
    runtime: Runtime, given: str | SecretRef | Search, secrets: Mapping[str, SecretRef]
) -> Source:
    search = given if isinstance(given, Search) else None
    where = given.search if isinstance(given, Search) else given
    where = secrets.get(where, where) if isinstance(where, str) else where
    is_tavily = search is not None and search.search == "tavily"
    name = f"secret {where.secret}" if isinstance(where, SecretRef) else _name(where)
    try:
        place = runtime.host.reveal((search.url or TAVILY_URL) if search and is_tavily else where)
        api_key = runtime.host.reveal(search.api_key or "") if search else ""
    except SecretMissing as error:
        return Source(name, problem=str(error))
    if is_tavily and not api_key and place == TAVILY_URL:
        return Source(name, problem="needs an `api_key`")
    is_secret = isinstance(where, SecretRef)
    return Source(name, place.strip(), bool(search), is_tavily, is_secret, api_key)


def _name(place: str) -> str:
    return short_line(entries.shown(place.strip()), MAX_NAME_CHARACTERS)


def _scrubbed(entry: FeedEntry, hidden: frozenset[str]) -> FeedEntry | None:
    if (url := entries.without(entry.url, hidden)) is None:
        return None
    return replace(
        entry,
        url=url,
        title=hide(entry.title, hidden),
        text=hide(entry.text, hidden),
        tags=tuple(hide(list(entry.tags), hidden)),
        links=tuple(filter(None, (entries.without(link, hidden) for link in entry.links))),
    )


class Unreachable(WebError):
    """A fault that may pass. `after` is how many seconds its host asked to be left alone."""

    def __init__(self, message: str, after: float = 0, *, is_silent: bool = False) -> None:
        super().__init__(message, transient=True, after=after)
        # Its host has had all of a request's time, and more would be taken from other sources.
        self.is_silent = is_silent


@dataclass
class _Site:
    quiet_until: float = 0
    # Once it has asked for less, its requests take turns, each with all of its tries.
    is_strained: bool = False
    places: Semaphore = field(default_factory=lambda: Semaphore(AT_ONCE_TO_A_HOST))
    turn: AbstractContextManager[bool] = field(default_factory=RLock)


class Fetcher:
    """The requests of one attempt, from any number of threads."""

    def __init__(
        self, ctx: Context, runtime: Runtime, pauses: Mapping[str, float] | None = None
    ) -> None:
        """`pauses` are those of an earlier run."""
        self._ctx = ctx
        self._runtime = runtime
        self._hosts = {key: _Site(quiet_until=until) for key, until in (pauses or {}).items()}
        # The other half of the time is for what is done with the responses.
        self._until = self._now() + ctx.seconds_left() / 2

    @property
    def pauses(self) -> dict[str, float]:
        """The time until which each host, by a hash of its name, asks to be left alone."""
        now = self._now()
        return {key: h.quiet_until for key, h in self._hosts.items() if h.quiet_until > now}

    def send(self, request: Request) -> Fetched:
        """A response that is not a passing fault; or `Unreachable`, or another `WebError`."""
        host = self._hosts.setdefault(_host_key(request.url), _Site())
        with host.places, ExitStack() as turns:
            for backoff in BACKOFF_SECONDS:
                try:
                    return self._try(request, host, turns)
                except Unreachable as fault:
                    if fault.is_silent or not self._can_wait(fault.after or backoff):
                        raise
                    if not fault.after:
                        self._runtime.host.clock.sleep(backoff)
            return self._try(request, host, turns)

    def _try(self, request: Request, host: _Site, turns: ExitStack) -> Fetched:
        if host.is_strained:
            turns.enter_context(host.turn)
        while (wait := host.quiet_until - self._now()) > 0:
            if not self._can_wait(wait):
                until = datetime.fromtimestamp(host.quiet_until, UTC) + timedelta(seconds=59)
                raise Unreachable(f"its host asked for a pause until {until:%F %R} UTC", wait)
            # The clock counts milliseconds.
            self._runtime.host.clock.sleep(wait + 0.001)
        response = self._send_once(request)
        status = response.status
        if not is_passing(status):
            return response
        asked = retry_after(response.headers, self._ctx.now(), LONGEST_PAUSE) or 0
        host.is_strained |= status == HTTPStatus.TOO_MANY_REQUESTS or asked > 0
        host.quiet_until = max(host.quiet_until, self._now() + asked)
        raise Unreachable(f"HTTP {status}", asked)

    def _send_once(self, request: Request) -> Fetched:
        started = self._now()
        seconds = min(REQUEST_SECONDS, self._until - started)
        if seconds <= 0:
            raise WebError("the run had no time left for it; raise `timeout`")
        try:
            if request.is_stacks_search:
                # Its address is the operator's and may be private, so no user's handler can ask it.
                bounded = replace(request, seconds=seconds, max_bytes=MAX_SOURCE_BYTES)
                return fetch(self._runtime.host.web, bounded)
            return self._ctx.fetch(
                request.url,
                method=request.method,
                headers=request.headers,
                body=request.body,
                timeout=seconds,
                max_bytes=MAX_SOURCE_BYTES,
            )
        except WebError as error:
            if error.transient:
                raise Unreachable(str(error), is_silent=self._now() >= started + seconds) from None
            raise

    def _can_wait(self, seconds: float) -> bool:
        fits = seconds <= LONGEST_WAIT_SECONDS and self._now() + seconds < self._until
        return fits and not self._ctx.cancelled

    def _now(self) -> float:
        return self._ctx.now().timestamp()


def _host_key(url: str) -> str:
    with suppress(ValueError):
        url = urlsplit(url).netloc.rpartition("@")[2].lower()
    return digest(url, length=12)


class Condition(TypedDict):
    """As it is stored."""

    headers: dict[str, str]
    until: float
    times: int


def condition_of(headers: Mapping[str, str], now: datetime) -> Condition | None:
    """What the next request may ask, given the headers of a whole response."""
    given = {header: headers.get(name, "") for name, header in _HEADERS.items()}
    usable = {
        header: value
        for header, value in given.items()
        if 0 < len(value) <= MAX_VALIDATOR_CHARACTERS and value.isprintable()
    }
    until = (now + TRUSTED_FOR).timestamp()
    return Condition(headers=usable, until=until, times=TRUSTED_TIMES) if usable else None


def used(condition: Condition | None, now: datetime) -> Condition | None:
    """The condition once one more request has used it; None if it is too old to use."""
    if condition is None or condition["times"] <= 0 or condition["until"] <= now.timestamp():
        return None
    return {**condition, "times": condition["times"] - 1}


@dataclass
class SourceReading:
    """What came of one feed or search."""

    source: Source
    # The action's own source: this one, or the list that has it.
    given_as: Source
    status: str = "ok"
    sightings: list[Sighting] = field(default_factory=list)
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    # After a fault that may pass, the least seconds to wait.
    retry_after: float | None = None
    # By a hash of the URL.
    conditions: dict[str, Condition] = field(default_factory=dict)
    # The URLs in a subscription list.
    listed: Sequence[str] = ()

    @property
    def errors(self) -> list[str]:
        return [f"{self.source.name}: {problem}" for problem in dict.fromkeys(self.problems)]

    def fail(self, problem: str) -> None:
        self.status, self.problems = "failed", [problem]


@dataclass
class SourceReader:
    runtime: Runtime
    fetcher: Fetcher
    queries: Sequence[str]
    conditions: Mapping[str, Condition]

    def read_all(self, sources: Sequence[Source]) -> list[SourceReading]:
        """A subscription list gives way to its feeds."""
        with ThreadPoolExecutor(SOURCES_AT_ONCE) as pool:
            given = list(pool.map(self._read, (SourceReading(each, each) for each in sources)))
            members = list(pool.map(self._read, _members(given)))
        for each in members:
            if each.listed:
                each.fail("a subscription list within another is not read")
        return [each for each in given if each.errors or not each.listed] + members

    def _read(self, reading: SourceReading) -> SourceReading:
        source = reading.source
        steps: list[Callable[[], Feed]] = [lambda: source.scrubbed(self._read_place(reading))]
        if source.is_search:
            steps = [partial(source.search, self.fetcher, query) for query in self.queries]
        if source.problem or not steps:
            reading.fail(source.problem or "the agent has no goal to search for")
            return reading
        for step in steps:
            try:
                feed = step()
            except Subscriptions as subscriptions:
                reading.listed = subscriptions.urls
            except (WebError, NotAFeed) as error:
                reading.problems.append(hide(str(error), source.credentials))
                if isinstance(error, Unreachable):
                    reading.retry_after = error.after
            else:
                reading.sightings += identify(feed.entries, digest(source.place), source.name)
                reading.skipped += feed.skipped
        if len(reading.problems) == len(steps):
            reading.status = "failed"
        return reading

    def _read_place(self, reading: SourceReading) -> Feed:
        place = reading.source.place
        try:
            if re.match(r"https?://", place, re.IGNORECASE):
                return self._read_url(place, reading)
            files, folder = self.runtime.host.files, self.runtime.job.folder
            return feeds.read_feed(files.read(folder, place, MAX_SOURCE_BYTES))
        except WebPage as page:
            return self._read_first_that_works(page.urls, reading)

    def _read_first_that_works(self, urls: Sequence[str], reading: SourceReading) -> Feed:
        errors: list[Exception] = []
        for url in urls:
            try:
                feed = self._read_url(url, reading)
            except (WebError, NotAFeed) as error:
                errors.append(error)
                continue
            if feed.entries or reading.status == "not_modified":
                return feed
            # A 304 for an empty feed would hide the next one.
            reading.conditions.clear()
        if len(errors) < len(urls):
            return Feed()
        problem = f"the feed that this page names failed: {errors[0]}"
        if isinstance(errors[0], Unreachable):
            raise Unreachable(problem, errors[0].after or 0)
        raise NotAFeed(problem)

    def _read_url(self, url: str, reading: SourceReading) -> Feed:
        key, now = digest(url), self.runtime.host.clock.now()
        condition = used(self.conditions.get(key), now)
        headers = {"Accept": ACCEPT, **(condition["headers"] if condition else {})}
        response = self.fetcher.send(Request(url=url, headers=headers))
        if response.status == 304 and condition:
            reading.status, feed = "not_modified", Feed()
        else:
            feed, condition = reading.source.feed_in(response), condition_of(response.headers, now)
        if condition:
            reading.conditions[key] = condition
        return feed


def written(
    source: Source, readings: Sequence[SourceReading], fresh: Sequence[Sighting]
) -> JsonObject:
    """One of the action's sources, as its result shows it. A list's feeds are added up."""
    own = [each for each in readings if each.given_as == source]
    statuses = {each.status for each in own} or {"ok"}
    status = min(statuses, key=["ok", "not_modified", "failed"].index)
    names = {each.source.name for each in own}
    row: JsonObject = {"source": source.name, "status": status}
    if status == "ok":
        row["entries"] = sum(len(each.sightings) for each in own)
        row["new"] = sum(each.source in names for each in fresh)
    more = {
        "skipped": sum(each.skipped for each in own),
        "feeds": sum(each.source != source for each in own),
    }
    return row | {name: count for name, count in more.items() if count}


def _members(given: Sequence[SourceReading]) -> list[SourceReading]:
    """A reading to be made for each listed feed that is not a source already."""
    members: list[SourceReading] = []
    known = {each.source.place for each in given}
    for each in given:
        for number, url in enumerate(each.listed, 1):
            if url in known:
                continue
            if len(members) == MAX_LISTED_FEEDS:
                each.fail(f"lists may hold {MAX_LISTED_FEEDS} feeds; the rest were not read")
                break
            known.add(url)
            members.append(SourceReading(each.source.member(url, number), each.given_as))
    return members
