"""Reading an action's sources, side by side. One that fails never stops the others."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from rota.core.ids import digest
from rota.core.payloads import JsonObject
from rota.core.secrets import hide
from rota.handlers.discovery.conditions import Condition, condition_of, used
from rota.handlers.discovery.decoding import MAX_SOURCE_BYTES, NotAFeed
from rota.handlers.discovery.feeds import Feed, Page, Subscriptions, read_feed
from rota.handlers.discovery.fetching import Fetcher, Unreachable
from rota.handlers.discovery.identity import Sighting, identify
from rota.handlers.discovery.search import results
from rota.handlers.discovery.sources import ACCEPT, Source
from rota.ports.web import Request, WebError
from rota.sdk.context import Context

SOURCES_AT_ONCE = 16
# Over all of an action's subscription lists.
MAX_LISTED_FEEDS = 500


@dataclass
class Reading:
    """What came of one feed or search."""

    source: Source
    # The action's own source: this one, or the list that has it.
    given_as: Source
    status: str = "ok"
    sightings: list[Sighting] = field(default_factory=list)
    skipped: int = 0
    errors: list[str] = field(default_factory=list)
    # After a fault that may pass, the least seconds to wait.
    retry_after: float | None = None
    # By a hash of the URL.
    conditions: dict[str, Condition] = field(default_factory=dict)
    # The URLs in a subscription list.
    listed: Sequence[str] = ()


class Reader:
    def __init__(
        self,
        ctx: Context,
        fetcher: Fetcher,
        queries: Sequence[str],
        conditions: Mapping[str, Condition],
    ) -> None:
        self._ctx = ctx
        self._fetcher = fetcher
        self._queries = queries
        self._conditions = conditions

    def read_all(self, sources: Sequence[Source]) -> list[Reading]:
        """A subscription list gives way to its feeds."""
        with ThreadPoolExecutor(SOURCES_AT_ONCE) as pool:
            given = list(pool.map(self._read, (Reading(each, each) for each in sources)))
            members = list(pool.map(self._read, _members(given)))
        for each in members:
            if each.listed:
                _fail(each, ["a subscription list within another is not read"])
        return [each for each in given if each.errors or not each.listed] + members

    def _read(self, reading: Reading) -> Reading:
        source = reading.source
        steps: list[Callable[[], Feed]] = [partial(self._read_place, reading)]
        if source.is_search:
            steps = [partial(results, self._fetcher, source, query) for query in self._queries]
        if source.problem or not steps:
            return _fail(reading, [source.problem or "the agent has no goal to search for"])
        problems = []
        for step in steps:
            try:
                feed = source.scrubbed(step())
            except Subscriptions as subscriptions:
                reading.listed = subscriptions.urls
            except (WebError, NotAFeed) as error:
                problems.append(hide(str(error), source.credentials))
                if isinstance(error, Unreachable):
                    reading.retry_after = error.after
            else:
                reading.sightings += identify(feed.entries, digest(source.place), source.name)
                reading.skipped += feed.skipped
        reading.errors = _errors(source, problems)
        return _fail(reading, problems) if len(problems) == len(steps) else reading

    def _read_place(self, reading: Reading) -> Feed:
        place = reading.source.place
        try:
            if re.match(r"https?://", place, re.IGNORECASE):
                return self._read_url(place, reading)
            files, folder = self._ctx.host.files, self._ctx.job.folder
            return read_feed(files.read(folder, place, MAX_SOURCE_BYTES))
        except Page as page:
            return self._read_first_that_works(page.urls, reading)

    def _read_first_that_works(self, urls: Sequence[str], reading: Reading) -> Feed:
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

    def _read_url(self, url: str, reading: Reading) -> Feed:
        key, now = digest(url), self._ctx.now()
        condition = used(self._conditions.get(key), now)
        headers = {"Accept": ACCEPT, **(condition["headers"] if condition else {})}
        response = self._fetcher.send(Request(url=url, headers=headers))
        if response.status == 304 and condition:
            reading.status, feed = "not_modified", Feed()
        else:
            feed, condition = reading.source.feed_in(response), condition_of(response.headers, now)
        if condition:
            reading.conditions[key] = condition
        return feed


def written(source: Source, readings: Sequence[Reading], fresh: Sequence[Sighting]) -> JsonObject:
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


def _members(given: Sequence[Reading]) -> list[Reading]:
    """A reading to be made for each listed feed that is not a source already."""
    members: list[Reading] = []
    known = {each.source.place for each in given}
    for each in given:
        for number, url in enumerate(each.listed, 1):
            if url in known:
                continue
            if len(members) == MAX_LISTED_FEEDS:
                _fail(each, [f"lists may hold {MAX_LISTED_FEEDS} feeds; the rest were not read"])
                break
            known.add(url)
            members.append(Reading(each.source.member(url, number), each.given_as))
    return members


def _fail(reading: Reading, problems: Sequence[str]) -> Reading:
    reading.status, reading.errors = "failed", _errors(reading.source, problems)
    return reading


def _errors(source: Source, problems: Sequence[str]) -> list[str]:
    return [f"{source.name}: {problem}" for problem in dict.fromkeys(problems)]
