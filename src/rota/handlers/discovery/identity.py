"""Telling whether an entry is one that the agent has seen.

No one field will do: feeds reuse GUIDs and links, and edit titles. So an entry has several marks,
and counts as seen if any is taken. A mark that entries of one feed share identifies none of them.
The exception is a recurrence, such as a status page's second "All systems down": an entry that
its source gives again under a new GUID and a new date.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import urlsplit

from rota.core.ids import digest, time_prefix
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.links import page_of, without_session
from rota.ports.workspace import Workspace

# How far back to look for the drafts that format 1 marked under a session's id.
RECENT_DRAFTS = 1000

# The marks that tell one occurrence of an entry from the next.
_OWN = ("dated", "guid and link")


@dataclass(frozen=True)
class Sighting:
    """An entry as one source gave it."""

    entry: Entry
    source: str
    # By kind. `exact` is always there.
    marks: dict[str, str]

    @property
    def key(self) -> str:
        """Stays the same while the entry's link and title do."""
        return digest(self.marks.get("titled link", self.marks["exact"]), length=12)


def identify(entries: Sequence[Entry], source_key: str, source: str) -> list[Sighting]:
    """The entries of one feed, each with the marks that are its own."""
    summaries = Counter(entry.summary for entry in entries)
    # Some feeds date every entry with the time of the request.
    has_dates = len(entries) == 1 or len({entry.published for entry in entries}) > 1
    found = []
    for entry in entries:
        # A new title may bring a new link. Only other entries can show that a text is its own.
        has_own_text = bool(entry.summary) and summaries[entry.summary] == 1 < len(entries)
        clean = replace(entry, url=without_session(entry.url), guid=without_session(entry.guid))
        marks = _marks(clean, source_key, has_own_text)
        if clean != entry:
            # Format 1 took a session's id for a part of the link.
            as_given = _marks(entry, source_key, has_own_text).items()
            marks |= {f"{kind}, as given": x for kind, x in as_given if x != marks.get(kind)}
        if "guid and link" in marks and entry.published and has_dates:
            marks["series"] = digest("series", source_key, marks["titled link"])
            marks["dated"] = digest("dated", marks["series"], entry.published.timestamp())
        found.append(marks)
    # An entry that is listed twice shares its marks with no other.
    uses = Counter(
        mark for mark, _ in {(x, each["exact"]) for each in found for x in each.values()}
    )
    kept = [{k: x for k, x in each.items() if uses[x] == 1 or k == "series"} for each in found]
    distinct: dict[tuple[str, str | None], Sighting] = {}
    for entry, marks in zip(entries, kept, strict=True):
        sighting = Sighting(entry, source, marks)
        distinct.setdefault((marks["exact"], marks.get("dated")), sighting)
    return list(distinct.values())


def _marks(entry: Entry, source_key: str, has_own_text: bool) -> dict[str, str]:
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


def link_mark(url: str) -> str:
    """The mark of a page, for a draft that comes from no feed."""
    return digest("link", page_of(without_session(url)))


def unseen(sightings: Sequence[Sighting], workspace: Workspace) -> list[Sighting]:
    """Those that are new, once each, with the marks that their drafts are to claim."""
    # Most of a feed is as it was last time, which one mark each is enough to show.
    taken = workspace.seen(set(map(_telling_mark, sightings)))
    changed = [each for each in sightings if _telling_mark(each) not in taken]
    taken |= workspace.seen({mark for each in changed for mark in each.marks.values()})
    fresh = []
    for each in changed:
        marks = _first_marks(each, taken) or _recurring_marks(each, taken, workspace)
        if marks:
            taken.update(marks.values())
            fresh.append(replace(each, marks=marks))
    return _not_drafted_in_another_session(fresh, workspace)


def _telling_mark(sighting: Sighting) -> str:
    return sighting.marks["guid and link" if _can_recur(sighting) else "exact"]


def _can_recur(sighting: Sighting) -> bool:
    return all(kind in sighting.marks for kind in _OWN)


def _first_marks(sighting: Sighting, taken: set[str]) -> dict[str, str] | None:
    marks = dict(sighting.marks)
    if marks.get("link in source") in taken:
        # This source has used the link before, and its GUIDs say whether this is that entry.
        for kind in ("link in source", "link", "link in source, as given", "link, as given"):
            marks.pop(kind, None)
    if marks.get("series") in taken and "titled link" not in marks:
        # Entries that share a link and a title differ in their texts.
        del marks["series"]
    return marks if taken.isdisjoint(marks.values()) else None


def _recurring_marks(
    sighting: Sighting, taken: set[str], workspace: Workspace
) -> dict[str, str] | None:
    marks = sighting.marks
    if not _can_recur(sighting) or not taken.isdisjoint(marks[kind] for kind in _OWN):
        return None
    if marks["series"] not in taken and not _is_newer_than_its_draft(sighting, taken, workspace):
        return None
    return {"exact": marks["dated"], "guid and link": marks["guid and link"]}


def _is_newer_than_its_draft(sighting: Sighting, taken: set[str], workspace: Workspace) -> bool:
    """Format 1 marked no dates, but its marks hold the ids of drafts, which start with a time."""
    marks, published = sighting.marks, sighting.entry.published
    own_link = marks.get("link in source")
    if published is None or (own_link and own_link not in taken):
        return False
    mark = marks["exact"] if marks["exact"] in taken else marks.get("titled link", "")
    claimant = workspace.claimant(mark)
    return claimant is not None and claimant < time_prefix(published)


def _not_drafted_in_another_session(fresh: list[Sighting], workspace: Workspace) -> list[Sighting]:
    """Format 1's marks for a link with a session's id match no later fetch, but its drafts do."""
    if not any("exact, as given" in each.marks for each in fresh):
        return fresh
    drafted = {
        (page_of(without_session(draft.url)), draft.title, draft.summary)
        for draft in islice(workspace.drafts(), RECENT_DRAFTS)
    }
    return [
        each
        for each in fresh
        if "exact, as given" not in each.marks
        or (page_of(without_session(each.entry.url)), each.entry.title, each.entry.summary)
        not in drafted
    ]
