"""A source's archive: old entries that have had their one run in which to become drafts.

Without it, a feed that reaches back years would give `max_drafts` of them as each day's news.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from rota.core.ids import digest
from rota.handlers.discovery.identity import Sighting
from rota.handlers.discovery.reading import Reading

OLD = timedelta(days=30)
# Past this many in all, a source's archive is not listed, and is whatever is old.
MAX_ARCHIVED = 15_000

_WHATEVER_IS_OLD = "*"


class Archives:
    def __init__(
        self, stored: Mapping[str, str], readings: Sequence[Reading], now: datetime
    ) -> None:
        """`stored` has the names of each source's archived entries, by a hash of the source."""
        self.stored = dict(stored)
        self._readings = readings
        self._now = now
        self._entries = {
            (each.source, each.entry)
            for reading in readings
            if (names := set(stored.get(_key(reading), "").split()))
            for each in self._old(reading)
            if not names.isdisjoint((_name(each), _WHATEVER_IS_OLD))
        }

    def outside(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        return [each for each in sightings if (each.source, each.entry) not in self._entries]

    def after_this_run(self) -> "Archives":
        read = {_key(each): each for each in self._readings if each.sightings}
        unread = set(map(_key, self._readings)) - read.keys()
        # A list that failed has not named its feeds, whose archives must outlast it.
        if any(each.status == "failed" for each in self._readings):
            unread = self.stored.keys() - read.keys()
        stored = {key: names for key, names in self.stored.items() if key in unread}
        room = MAX_ARCHIVED - sum(len(names.split()) for names in stored.values())
        for key, reading in read.items():
            if names := sorted(map(_name, self._old(reading))):
                room -= len(names)
                stored[key] = _WHATEVER_IS_OLD if room < 0 else " ".join(names)
        return Archives(stored, self._readings, self._now)

    def _old(self, reading: Reading) -> list[Sighting]:
        dated = ((each, each.entry.published) for each in reading.sightings)
        return [each for each, published in dated if published and self._now - published > OLD]


def _key(reading: Reading) -> str:
    return digest(reading.source.place, length=12)


def _name(sighting: Sighting) -> str:
    return digest(sighting.marks.get("link", sighting.key), sighting.entry.published, length=7)
