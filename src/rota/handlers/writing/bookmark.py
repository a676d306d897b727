"""How far an action's digests have got, so that nothing is missed or shown twice.

A time alone would not do: a draft, a review or a run is committed some while after the time that
it bears. So a digest reads back a day, and knows by name what it has shown.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from rota.core.entities.draft import Draft, Feedback
from rota.core.ids import digest
from rota.core.values import Model, Time
from rota.handlers.writing.activity import Activity, Event, time_of
from rota.handlers.writing.highest import Highest

LOOK_BACK = timedelta(days=1)
MAX_REMEMBERED = 2000


def _name(event: Event) -> str:
    if isinstance(event, Draft):
        return digest(event.id, length=12)
    if isinstance(event, Feedback):
        return digest(event.draft_id, event.at.timestamp(), event.score, length=12)
    return digest(event.action_id, event.id, length=12)


class Bookmark(Model):
    """Covered is all up to `floor`, and after it whatever is in `shown`."""

    end: Time | None = None
    floor: Time = datetime(1970, 1, 1, tzinfo=UTC)
    shown: frozenset[str] = frozenset()

    def read_on(self, events: Iterable[Event], end: datetime) -> tuple[Activity, "Bookmark"]:
        """What is new among all the events since the floor, and the bookmark once that is shown."""
        news = Activity()
        latest = Highest[tuple[datetime, str]](MAX_REMEMBERED + 1, lambda entry: entry)
        for event in events:
            latest.add((time_of(event), name := _name(event)))
            if name not in self.shown:
                news.add(event)
        entries = latest.in_order()
        floor = max(self.floor, end - LOOK_BACK)
        if len(entries) > MAX_REMEMBERED:
            floor = max(floor, entries[MAX_REMEMBERED][0])
        shown = frozenset(name for time, name in entries if time > floor)
        return news, Bookmark(end=end, floor=floor, shown=shown)
