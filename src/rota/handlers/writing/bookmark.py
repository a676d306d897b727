"""How far an action's digests have got, so that nothing is missed or shown twice.

A time alone would not do: a draft, a review or a run is committed some while after the time that
it bears. So a digest reads back a day, and knows by name what it has shown.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from rota.core.entities.draft import Draft, Feedback
from rota.core.entities.run import Run
from rota.core.ids import digest
from rota.core.values import Model, Time
from rota.handlers.writing.activity import Activity, ended_at

LOOK_BACK = timedelta(days=1)
MAX_REMEMBERED = 2000


def _entry(item: Draft | Feedback | Run) -> tuple[datetime, str]:
    if isinstance(item, Draft):
        return item.created_at, digest(item.id, length=12)
    if isinstance(item, Feedback):
        return item.at, digest(item.draft_id, item.at.timestamp(), item.score, length=12)
    return ended_at(item), digest(item.action_id, item.id, length=12)


def _entries(activity: Activity) -> Iterator[tuple[datetime, str]]:
    for items in (activity.drafts, activity.reviews, activity.runs):
        yield from map(_entry, items)


class Bookmark(Model):
    """Covered is all up to `floor`, and after it whatever is in `shown`."""

    end: Time | None = None
    floor: Time = datetime(1970, 1, 1, tzinfo=UTC)
    shown: frozenset[str] = frozenset()

    def unseen(self, activity: Activity) -> Activity:
        return Activity(
            [draft for draft in activity.drafts if _entry(draft)[1] not in self.shown],
            [review for review in activity.reviews if _entry(review)[1] not in self.shown],
            [run for run in activity.runs if _entry(run)[1] not in self.shown],
        )

    def past(self, activity: Activity, end: datetime) -> "Bookmark":
        """The bookmark once `activity`, which is all since the floor, has been covered at `end`."""
        entries = sorted(_entries(activity), reverse=True)
        floor = max(self.floor, end - LOOK_BACK)
        if len(entries) > MAX_REMEMBERED:
            floor = max(floor, entries[MAX_REMEMBERED][0])
        shown = frozenset(name for time, name in entries if time > floor)
        return Bookmark(end=end, floor=floor, shown=shown)
