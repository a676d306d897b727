"""What a route's function is given, and how it answers with a list, a page at a time.

A cursor holds only a place within a list. Which list, and whose, always comes from the request,
so no cursor can lead to another user's data; its checksum turns a misplaced one into an error.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain

from rota.api.http import ApiRequest
from rota.contract.verbs import ItemT, Page, Paged
from rota.core.errors import Invalid
from rota.core.ids import Caller, digest
from rota.core.limits import KB
from rota.operations.assembly import Operations

MAX_PAGE_BYTES = 1536 * KB
# A filter that matches little ends its page here, short or even empty, with a cursor.
MAX_EXAMINED = 5000
# With its prefix, a place must fit in a sort key of DynamoDB's.
LONGEST_PLACE = 900
MAX_OPEN_LISTS = 4
LIST_STAYS_OPEN = timedelta(seconds=10)


@dataclass
class RouteCall:
    """One request, once it is known which user it is for."""

    operations: Operations
    caller: Caller
    http: ApiRequest
    # A route may change this to another of its `statuses`.
    status: int

    @property
    def user(self) -> str:
        return self.caller.user

    def now(self) -> datetime:
        return self.operations.ledger.records.clock.now()

    def place(self, request: Paged[ItemT], longest: int = LONGEST_PLACE) -> str | None:
        """Where the page before ended."""
        if not request.cursor:
            return None
        try:
            place = urlsafe_b64decode(request.cursor.partition(".")[0] + "==").decode()
        except ValueError:
            place = ""
        is_sound = place.isprintable() and 0 < len(place.encode()) <= longest
        if not is_sound or request.cursor != self._cursor(place):
            raise foreign_cursor()
        return place

    def page(
        self,
        request: Paged[ItemT],
        placed: Iterable[tuple[str, ItemT | None]],
        *,
        is_costly: bool = False,
    ) -> Page[ItemT]:
        """A page from (place, item) pairs, in which None is an item that was filtered out.

        A costly list reads much before its first item. From its second page on, it stays open
        for the next one, which leaves its own `placed` unread.
        """
        lists, now = self.operations.open_lists, self.now()
        left_at, ahead, rest = lists.pop(self._asking(request.cursor), (None, [], None))
        if left_at is None or abs(now - left_at) > LIST_STAYS_OPEN:
            ahead, rest = [], iter(placed)
        items: list[ItemT] = []
        size, last = 0, ""
        for examined, (place, item) in enumerate(chain(ahead, rest)):
            is_full = len(items) == request.limit or size > MAX_PAGE_BYTES
            if examined == MAX_EXAMINED or (is_full and item is not None):
                if is_costly and request.cursor:
                    lists[self._asking(self._cursor(last))] = now, [(place, item)], rest
                    for oldest in list(lists)[:-MAX_OPEN_LISTS]:
                        lists.pop(oldest, None)
                return Page(items=items, next=self._cursor(last))
            if item is not None:
                items.append(item)
                size += len(item.model_dump_json().encode())
            last = place
        return Page(items=items, next=None)

    def _asking(self, cursor: str | None) -> object:
        """This request, as it would be for the page at a cursor, of whatever size."""
        query = {**self.http.query, "cursor": cursor, "limit": None}
        return self.caller, self.http.path, frozenset(query.items())

    def _cursor(self, place: str) -> str:
        checksum = digest(self.user, self.http.path.rstrip("/"), place, length=12)
        return f"{urlsafe_b64encode(place.encode()).decode().rstrip('=')}.{checksum}"


def foreign_cursor() -> Invalid:
    return Invalid.at("cursor", "is not one that this list gave", "invalid_cursor")
