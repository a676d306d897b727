"""Telling whether an entry is one that the agent has seen.

No one field will do: feeds reuse GUIDs and links, and edit titles. So an entry has several marks,
and counts as seen if any is taken. A mark that entries of one feed share identifies none of them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from rota.core.ids import digest
from rota.handlers.discovery.entry import Entry
from rota.handlers.discovery.links import page_of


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
    """The distinct entries of one feed."""
    distinct: dict[str, Sighting] = {}
    summaries = Counter(entry.summary for entry in entries)
    for entry in entries:
        marks = _marks(entry, source_key)
        # A new title may bring a new link. Only other entries can show that a text is its own.
        if entry.guid and entry.summary and summaries[entry.summary] == 1 < len(entries):
            marks["guid and text"] = digest("guid and text", source_key, entry.guid, entry.summary)
        distinct.setdefault(marks["exact"], Sighting(entry, source, marks))
    uses = Counter(mark for each in distinct.values() for mark in each.marks.values())
    return [
        replace(each, marks={kind: mark for kind, mark in each.marks.items() if uses[mark] == 1})
        for each in distinct.values()
    ]


def _marks(entry: Entry, source_key: str) -> dict[str, str]:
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
    return {kind: digest(kind, *values) for kind, values in parts.items()}


def unseen(
    sightings: Sequence[Sighting], seen: Callable[[Collection[str]], set[str]]
) -> list[Sighting]:
    """Those that are new, once each, with the marks that their drafts are to claim."""
    # Most of a feed is as it was last time, which one mark each is enough to show.
    taken = seen({each.marks["exact"] for each in sightings})
    changed = [each for each in sightings if each.marks["exact"] not in taken]
    taken |= seen({mark for each in changed for mark in each.marks.values()})
    fresh = []
    for each in changed:
        marks = dict(each.marks)
        if marks.get("link in source") in taken:
            # This source has used the link before, and its GUIDs say whether this is that entry.
            del marks["link in source"]
            marks.pop("link", None)
        if taken.isdisjoint(marks.values()):
            taken.update(marks.values())
            fresh.append(replace(each, marks=marks))
    return fresh
