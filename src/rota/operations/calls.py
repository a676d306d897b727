"""What an operation is given, and how it answers with a list, a page at a time.

A cursor holds only a place within a list. Which list, and whose, always comes from the request,
so no cursor can lead to another user's data; its checksum turns a misplaced one into an error.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, TypeVar

from rota.contract.verbs import ItemT, Page, Paged
from rota.core.errors import Invalid
from rota.core.ids import Caller, digest
from rota.core.limits import KB
from rota.operations.actions import Actions
from rota.ports.host import SecretStore
from rota.ports.store import Key, Write
from rota.storage.actions import ActionReader
from rota.storage.admission import Admission
from rota.storage.heartbeat import Heartbeat
from rota.storage.ledger import Ledger
from rota.storage.records import Records
from rota.storage.users import Users

T = TypeVar("T")

MAX_PAGE_BYTES = 1536 * KB
# A filter that matches little ends its page here, short or even empty, with a cursor.
MAX_EXAMINED = 5000
# With its prefix, a place must fit in a sort key of DynamoDB's.
LONGEST_PLACE = 900
MAX_OPEN_LISTS = 4
LIST_STAYS_OPEN = timedelta(seconds=10)


@dataclass(kw_only=True)
class Operations:
    """What all operations stand on."""

    records: Records
    ledger: Ledger
    reader: ActionReader
    users: Users
    admission: Admission
    heartbeat: Heartbeat
    actions: Actions
    # Opened at first use: most requests touch no secret.
    secrets: Callable[[], SecretStore]
    public_url: Callable[[], str]
    # Lists that callers are paging through, by the request for the next page.
    open_lists: dict[object, Any] = field(default_factory=dict)

    def now(self) -> datetime:
        return self.records.clock.now()

    def call(self, caller: Caller) -> "Call":
        return Call(**vars(self), caller=caller)


@dataclass(kw_only=True)
class Call(Operations):
    """One request, once it is known which user it is for."""

    caller: Caller
    # An operation may choose one of its verb's `statuses`. If not, it is the first.
    status: int | None = None

    @property
    def user(self) -> str:
        return self.caller.user

    def rewrite(
        self,
        key: Key,
        kind: type[T],
        change: Callable[[T | None], T],
        *,
        if_new: Callable[[], list[Write]] = list,
        dry_run: bool = False,
    ) -> tuple[T | None, T]:
        """Store what `change` makes of an item, if that differs. Give it as it was and as it is.

        `if_new` may refuse an item that was not there, and gives what is to be written with it.
        """

        def decide() -> tuple[tuple[T | None, T], list[Write]]:
            stored = self.records.read(key, kind)
            old, new = stored.value, change(stored.value)
            more = if_new() if old is None else []
            is_kept = new == old or dry_run
            return (old, new), [] if is_kept else [self.records.put(key, new, stored.expect), *more]

        return self.records.update(decide)

    def place(self, request: Paged[ItemT], longest: int = LONGEST_PLACE) -> str:
        """Where the page before ended, or nothing for the first."""
        if not request.cursor:
            return ""
        try:
            place = urlsafe_b64decode(request.cursor.partition(".")[0] + "==").decode()
        except ValueError:
            place = ""
        is_sound = place.isprintable() and 0 < len(place.encode()) <= longest
        if not is_sound or request.cursor != self._cursor(request, place):
            raise foreign_cursor()
        return place

    def page(
        self,
        request: Paged[ItemT],
        placed: Iterable[tuple[str, ItemT | None]],
        *,
        is_costly: bool = False,
    ) -> Page[ItemT]:
        """Of the items that the request shows, from (place, item) pairs. None only has a place.

        A costly list reads much before its first item. From its second page on, it stays open
        for the next one, which leaves its own `placed` unread.
        """
        lists, now = self.open_lists, self.now()
        left_at, ahead, rest = lists.pop(self._asking(request, request.cursor), (None, [], None))
        if left_at is None or abs(now - left_at) > LIST_STAYS_OPEN:
            ahead, rest = [], iter(placed)
        items: list[ItemT] = []
        size, last = 0, ""
        for examined, (place, item) in enumerate(chain(ahead, rest)):
            is_shown = item is not None and request.shows(item)
            is_full = len(items) == request.limit or size > MAX_PAGE_BYTES
            if examined == MAX_EXAMINED or (is_full and is_shown):
                cursor = self._cursor(request, last)
                if is_costly and request.cursor:
                    lists[self._asking(request, cursor)] = now, [(place, item)], rest
                    for oldest in list(lists)[:-MAX_OPEN_LISTS]:
                        lists.pop(oldest, None)
                return Page(items=items, next=cursor)
            if is_shown:
                items.append(item)
                size += len(item.model_dump_json().encode())
            last = place
        return Page(items=items, next=None)

    def page_by_id(self, request: Paged[ItemT], items: Iterable[Any]) -> Page[ItemT]:
        return self.page(request, ((item.id, item) for item in items))

    def _asking(self, request: Paged[ItemT], cursor: str | None) -> object:
        """This request, as it would be for the page at a cursor, of whatever size."""
        fields = vars(request) | {"cursor": cursor, "limit": None}
        return self.caller, type(request), *fields.values()

    def _cursor(self, request: Paged[ItemT], place: str) -> str:
        path = request.route.path.format_map(request.route.ids_of(request))
        checksum = digest(self.user, path, place, length=12)
        return f"{urlsafe_b64encode(place.encode()).decode().rstrip('=')}.{checksum}"


def foreign_cursor() -> Invalid:
    return Invalid.at("cursor", "is not one that this list gave", "invalid_cursor")
