"""An action's sources, with their secrets read; and what of them may be shown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urljoin

from rota.core.entities.agent import Search
from rota.core.secrets import SecretRef, find_refs, hide
from rota.core.text import shorten
from rota.handlers.discovery import links
from rota.handlers.discovery.decoding import NotAFeed
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.feeds import Feed, read_feed, read_search_results
from rota.handlers.discovery.markup import one_line
from rota.ports.host import SecretMissing
from rota.ports.web import Response
from rota.sdk.context import Context

MAX_NAME_CHARACTERS = 200
TAVILY_URL = "https://api.tavily.com/search"
ACCEPT = "application/rss+xml, application/atom+xml, application/feed+json, */*;q=0.8"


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
        found = links.credentials_in(self.place) | {self.api_key}
        if self.is_secret:
            # A private feed's token is often a part of its path.
            found |= {self.place, *re.findall(r"(?<=[/=])(?=[\w-]*\d)[\w-]{16,}", self.place)}
        return frozenset(found - {""})

    def member(self, url: str, number: int) -> "Source":
        """A feed of this subscription list, which is as secret as the list."""
        name = f"{self.name}, feed {number}" if self.is_secret else _name(url)
        return Source(name, url, is_secret=self.is_secret)

    def feed_in(self, response: Response) -> Feed:
        if not 200 <= response.status < 300:
            raise NotAFeed(f"HTTP {response.status}")
        if self.is_tavily:
            return read_search_results(response.body)
        # A relative link would carry over the feed's query, or a secret part of its path.
        base = urljoin(response.url, "/") if self.is_secret else response.url.partition("?")[0]
        return read_feed(response.body, base, response.headers.get("content-type", ""))

    def scrubbed(self, feed: Feed) -> Feed:
        """The feed without this source's credentials, or the entries whose links need one."""
        if not (hidden := self.credentials):
            return feed
        entries = list(filter(None, (_scrubbed(each, hidden) for each in feed.entries)))
        return Feed(entries, feed.skipped + len(feed.entries) - len(entries))


def prepare(ctx: Context, given: Sequence[str | SecretRef | Search]) -> list[Source]:
    """Each distinct source, with its secrets read."""
    # The action's own secrets arrive filled in; only its stored config says which they are.
    refs = (SecretRef.read(ref) for _, ref in find_refs(ctx.job.config))
    secrets = {ctx.host.reveal(ref): ref for ref in refs}
    known = (secrets.get(each, each) if isinstance(each, str) else each for each in given)
    return list(dict.fromkeys(_prepare(ctx, each, secrets) for each in known))


def stacks_search(ctx: Context) -> Source | None:
    """The operator's search, whose address and key are no user's to see."""
    if (search := ctx.host.search) is None:
        return None
    source = replace(_prepare(ctx, search, {}), name="ROTA_SEARCH", is_secret=True, is_stacks=True)
    return replace(source, problem="needs ROTA_SEARCH_KEY") if source.problem else source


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
    is_secret = isinstance(where, SecretRef)
    return Source(name, place.strip(), bool(search), is_tavily, is_secret, api_key)


def _name(place: str) -> str:
    return shorten(one_line(links.shown(place.strip())), MAX_NAME_CHARACTERS)


def _scrubbed(entry: Entry, hidden: frozenset[str]) -> Entry | None:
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
