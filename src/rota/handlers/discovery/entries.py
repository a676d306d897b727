"""An entry of a source, with its words and links, and telling whether the agent has seen it.

No one field will do: feeds reuse GUIDs and links, and edit titles. So an entry has several
fingerprints, and counts as seen if any is taken. One that entries of a feed share identifies none
of them. The exception is a recurrence, such as a status page's second "All systems down": an entry
that its source gives again under a new GUID and a new date.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import islice
from urllib.parse import parse_qsl, unquote, urlencode, urljoin, urlsplit

from rota.core.entities.agent import Draft
from rota.core.ids import digest, time_prefix
from rota.core.text import shorten
from rota.ports.host import Workspace

# Han, katakana, Hangul and Thai do not set words apart, so they are compared in pairs of signs.
_DENSE = r"\u3400-\u9fff\u30a1-\u30fa\u30fc\uac00-\ud7af\u0e00-\u0e7f"
_HIRAGANA = r"\u3040-\u309f"
# Python does not count the vowel signs of Indic scripts as letters.
_WORD = rf"(?:[^\W_{_DENSE}{_HIRAGANA}]+|[\u0900-\u0963\u0970-\u0dff])+(?:\+\+|#(?!\w))?"
_RUNS = re.compile(rf"([{_DENSE}]+)|({_WORD})")
_PHRASE_PARTS = re.compile(rf"[{_DENSE}{_HIRAGANA}]|{_WORD}")
# Fewer words than this, all in capitals, are abbreviations and not a headline.
_SHORTEST_HEADLINE = 3

MAX_URL_CHARACTERS = 2000

_TRACKING = re.compile(
    r"(utm|mc|at|ns|pk|mtm|hsa|oly|vero)_.*|_hs.*|_g[al]|.*clid|[gw]braid|igshid|mkt_tok|xtor"
    r"|ref|ref_src|referrer|source|src|cmp|cmpid|ncid|ocid|smid|ito|wt[._].*|guccounter",
    re.IGNORECASE,
)
# What web frameworks put in a link for a client with no cookies. A short `sid` may be a story's id,
# and a `session` in digits a parliament's.
_SESSION = re.compile(
    r"(?:;|%3B)(?:j?sessionid|phpsessid|sid)(?:=|%3D)[^;/?#&]*|/\((?:[AFS]\(\w+\))+\)(?=/)"
    r"|(?<=[?&])(?:(?:jsessionid|phpsessid|aspsessionid\w*|cfid|cftoken|oscsid|zenid)=[^&#]*"
    r"|[\w.]{0,20}sess(?:ion)?[_-]?id=(?!\d{0,9}(?:[&#]|$))[^&#]*"
    r"|(?:s|sid|session)=[\da-f]{32}(?![^&#]))",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"(key|token|secret|auth|pass|password|sig|signature)$", re.IGNORECASE)
# A password may hold an unescaped slash; a port may not be mistaken for one.
_LOGIN = re.compile(r"(?<=://)(?:[^/:\[]*:(?!\d+/).*|[^/]*)@")
# Any other parameter's value may be a credential, whatever its name.
_SHOWN_PARAMETERS = {"q", "query", "feed", "format", "tag", "category", "channel_id", "page"}
_SHORTEST_CREDENTIAL = 8
# Suffixes under which unrelated owners have their sites.
_SHARED_SUFFIX = re.compile(
    r"(ac|co|com|edu|gov|ne|net|or|org)\.\w\w|(github|gitlab|webflow)\.io|(vercel|netlify)\.app"
    r"|(blogspot|herokuapp|myshopify|substack|wixsite|wordpress)\.com|pages\.dev|notion\.site"
)

MAX_TITLE_CHARACTERS = 300
MAX_SUMMARY_CHARACTERS = 500
MAX_TEXT_CHARACTERS = 2000

# How far back to look for the drafts that format 1 saved under a session's id.
RECENT_DRAFTS = 1000

# The fingerprints that tell one occurrence of an entry from the next.
_OWN = ("dated", "guid and link")


def fold(text: str) -> str:
    """Without case or accents."""
    if text.isascii():
        return text.lower()
    bare = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return unicodedata.normalize("NFC", bare)


def words(text: str) -> list[str]:
    """In lower case, but for abbreviations: "US" and "IT" are not "us" and "it"."""
    runs = _RUNS.findall(unicodedata.normalize("NFKC", text))
    is_shouted = text.isupper() and len(runs) >= _SHORTEST_HEADLINE
    found = []
    for dense, word in runs:
        if dense:
            found += [dense[start : start + 2] for start in range(max(1, len(dense) - 1))]
        elif word.isupper():
            found.append(word.lower() if is_shouted and len(word) > 2 else word)
        elif len(word) > 1:
            found.append(word.lower())
    return found


@lru_cache(maxsize=512)
def phrase_form(text: str) -> str:
    """A form in which one text is part of another only as whole words, singular or plural."""
    return f" {' '.join(map(_singular, _PHRASE_PARTS.findall(fold(text))))} "


def _singular(word: str) -> str:
    """Not a stem: a filter for `universities` must leave `universe` alone."""
    if len(word) < 4 or word == "news":
        return word
    # `battery`, `batteries`, `cookie` and `cookies` all end alike.
    word = re.sub(r"(?<=\w\w)ies?$", "y", word)
    return re.sub(r"(?:(?<=ss)|(?<=x)|(?<=[cs]h))es$|(?<![su])s$", "", word)


def absolute(link: str, base: str = "") -> str | None:
    """A link as an http(s) URL with no login in it, or None if it cannot be one."""
    if not (link := link.strip()):
        return None
    try:
        url = re.sub(r"[\t\r\n]", "", link if urlsplit(link).scheme else urljoin(base, link))
        parts = urlsplit(url)
        if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
            return None
    except ValueError:
        return None
    url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).replace(" ", "%20")
    return url if len(url) <= MAX_URL_CHARACTERS and url.isprintable() else None


def host_of(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".").removeprefix("www.")


def domain_of(url: str) -> str:
    """The part of a host that has one owner: `example.co.uk` for `shop.example.co.uk`."""
    labels = host_of(url).split(".")
    if labels[-1].isdigit():
        return host_of(url)
    return ".".join(labels[-3 if _SHARED_SUFFIX.fullmatch(".".join(labels[-2:])) else -2 :])


def without_session(url: str) -> str:
    """For comparing only: it may leave a `?` or `&` that leads nowhere."""
    bare = _SESSION.sub("", url)
    # What looked like a session's id may have been the host, or a part of it.
    return url if bare != url and absolute(url) and not absolute(bare) else bare


def page_of(url: str) -> str:
    """What all links to one page have in common."""
    parts = urlsplit(url)
    pairs = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
    query = urlencode(sorted(pair for pair in pairs if not _TRACKING.fullmatch(pair[0])))
    port = "" if parts.port in {None, 80, 443} else f":{parts.port}"
    path = unquote(parts.path, errors="backslashreplace").rstrip("/")
    route = parts.fragment if parts.fragment.startswith(("/", "!")) else ""
    return f"{host_of(url)}{port}{path}?{query}#{route}"


def shown(url: str) -> str:
    """A source's URL without what may be a credential. It need not be well formed."""
    address, separator, query = _LOGIN.sub("", url).partition("#")[0].partition("?")
    return address + separator + "&".join(_shown_pair(pair) for pair in query.split("&") if pair)


def _shown_pair(pair: str) -> str:
    name, has_value, _ = pair.partition("=")
    if name in _SHOWN_PARAMETERS:
        return pair
    return f"{name}=…" if has_value else "…"


def credentials_in(url: str) -> set[str]:
    """Passwords and tokens in a source's URL, which a private feed may repeat in its entries."""
    found = re.findall(r"://[^/:]*:([^/]*)@", url)
    pairs = re.findall(r"[?&]([^=&]+)=([^&#]*)", url)
    found += [value for name, value in pairs if _CREDENTIAL.search(name)]
    forms = {form for each in found for form in (each, unquote(each))}
    return {form for form in forms if len(form) >= _SHORTEST_CREDENTIAL}


def without(url: str, credentials: frozenset[str]) -> str | None:
    """A link less the parameters that hold a credential; None if it has one elsewhere."""
    if not any(each in url for each in credentials):
        return url
    address, _, query = url.partition("?")
    if any(each in address for each in credentials):
        return None
    kept = [pair for pair in query.split("&") if not any(each in pair for each in credentials)]
    return f"{address}?{'&'.join(kept)}".removesuffix("?")


@dataclass(frozen=True, kw_only=True)
class FeedEntry:
    """All of its text is plain, and all of its links are absolute http(s) URLs."""

    title: str
    url: str
    text: str = ""
    guid: str = ""
    published: datetime | None = None
    tags: tuple[str, ...] = ()
    # Those in its text.
    links: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return shorten(self.text, MAX_SUMMARY_CHARACTERS)


@dataclass(frozen=True)
class Sighting:
    """An entry as one source gave it."""

    entry: FeedEntry
    source: str
    # By kind. `exact` is always there.
    fingerprints: dict[str, str]

    @property
    def key(self) -> str:
        """Stays the same while the entry's link and title do."""
        return digest(self.fingerprints.get("titled link", self.fingerprints["exact"]), length=12)

    @property
    def can_recur(self) -> bool:
        return all(kind in self.fingerprints for kind in _OWN)

    @property
    def telling_fingerprint(self) -> str:
        return self.fingerprints["guid and link" if self.can_recur else "exact"]


def identify(entries: Sequence[FeedEntry], source_key: str, source: str) -> list[Sighting]:
    """The entries of one feed, each with the fingerprints that are its own."""
    summaries = Counter(entry.summary for entry in entries)
    # Some feeds date every entry with the time of the request.
    has_dates = len(entries) == 1 or len({entry.published for entry in entries}) > 1
    found = []
    for entry in entries:
        # A new title may bring a new link. Only other entries can show that a text is its own.
        has_own_text = bool(entry.summary) and summaries[entry.summary] == 1 < len(entries)
        clean = replace(entry, url=without_session(entry.url), guid=without_session(entry.guid))
        prints = _fingerprints(clean, source_key, has_own_text)
        if clean != entry:
            # Format 1 took a session's id for a part of the link.
            as_given = _fingerprints(entry, source_key, has_own_text).items()
            prints |= {f"{kind}, as given": x for kind, x in as_given if x != prints.get(kind)}
        if "guid and link" in prints and entry.published and has_dates:
            prints["series"] = digest("series", source_key, prints["titled link"])
            prints["dated"] = digest("dated", prints["series"], entry.published.timestamp())
        found.append(prints)
    # An entry that is listed twice shares its fingerprints with no other.
    uses = Counter(x for x, _ in {(x, each["exact"]) for each in found for x in each.values()})
    distinct: dict[tuple[str, str | None], Sighting] = {}
    for entry, prints in zip(entries, found, strict=True):
        own = {kind: x for kind, x in prints.items() if uses[x] == 1 or kind == "series"}
        distinct.setdefault((own["exact"], own.get("dated")), Sighting(entry, source, own))
    return list(distinct.values())


def _fingerprints(entry: FeedEntry, source_key: str, has_own_text: bool) -> dict[str, str]:
    # These are stored for good: a change here has every agent find everything again.
    page, title = page_of(entry.url), entry.title.casefold()
    parts: dict[str, tuple[str, ...]] = {
        "exact": (page, title, entry.summary),
        "link": (page,),
        "titled link": (page, title),
    }
    guid = urlsplit(entry.url).fragment if entry.guid in {"", entry.url} else entry.guid
    if guid:
        parts["guid and link"] = (guid, page)
        parts["link in source"] = (source_key, page)
    if entry.guid:
        parts["guid and title"] = (source_key, entry.guid, title)
        if has_own_text:
            parts["guid and text"] = (source_key, entry.guid, entry.summary)
    return {kind: digest(kind, *values) for kind, values in parts.items()}


def link_fingerprint(url: str) -> str:
    """The fingerprint of a page, for a draft that comes from no feed."""
    return digest("link", page_of(without_session(url)))


def unseen(sightings: Sequence[Sighting], workspace: Workspace) -> list[Sighting]:
    """Those that are new, once each, with the fingerprints that their drafts are to claim."""
    # Most of a feed is as it was last time, which one fingerprint each is enough to show.
    taken = workspace.seen({each.telling_fingerprint for each in sightings})
    changed = [each for each in sightings if each.telling_fingerprint not in taken]
    taken |= workspace.seen(set[str]().union(*(each.fingerprints.values() for each in changed)))
    fresh = []
    for each in changed:
        if prints := _if_first(each, taken) or _if_recurring(each, taken, workspace):
            taken.update(prints.values())
            fresh.append(replace(each, fingerprints=prints))
    return _not_drafted_in_another_session(fresh, workspace)


def _if_first(sighting: Sighting, taken: set[str]) -> dict[str, str]:
    prints = dict(sighting.fingerprints)
    if prints.get("link in source") in taken:
        # This source has used the link before, and its GUIDs say whether this is that entry.
        for kind in ("link in source", "link", "link in source, as given", "link, as given"):
            prints.pop(kind, None)
    if prints.get("series") in taken and "titled link" not in prints:
        # Entries that share a link and a title differ in their texts.
        del prints["series"]
    return prints if taken.isdisjoint(prints.values()) else {}


def _if_recurring(sighting: Sighting, taken: set[str], workspace: Workspace) -> dict[str, str]:
    prints = sighting.fingerprints
    if not sighting.can_recur or any(prints[kind] in taken for kind in _OWN):
        return {}
    recurs = prints["series"] in taken or _is_newer_than_its_draft(sighting, taken, workspace)
    return {"exact": prints["dated"], "guid and link": prints["guid and link"]} if recurs else {}


def _is_newer_than_its_draft(sighting: Sighting, taken: set[str], workspace: Workspace) -> bool:
    """Format 1 kept no dates, but the id of each fingerprint's draft starts with a time."""
    prints, published = sighting.fingerprints, sighting.entry.published
    own_link = prints.get("link in source")
    if published is None or (own_link and own_link not in taken):
        return False
    claimed = prints["exact"] if prints["exact"] in taken else prints.get("titled link", "")
    claimant = workspace.claimant(claimed)
    return claimant is not None and claimant < time_prefix(published)


def _not_drafted_in_another_session(fresh: list[Sighting], workspace: Workspace) -> list[Sighting]:
    """Format 1's fingerprints held a session's id, and match no later fetch. Its drafts do."""

    def had_session(sighting: Sighting) -> bool:
        return "exact, as given" in sighting.fingerprints

    def content(item: FeedEntry | Draft) -> tuple[str, str, str]:
        return page_of(without_session(item.url)), item.title, item.summary

    if not any(map(had_session, fresh)):
        return fresh
    drafted = set(map(content, islice(workspace.drafts(), RECENT_DRAFTS)))
    return [each for each in fresh if not (had_session(each) and content(each.entry) in drafted)]
