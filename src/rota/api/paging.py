"""Lists, a page at a time.

A cursor holds only a place within a list. Which list, and whose, always comes from the request,
so no cursor can lead to another user's data; its checksum turns a misplaced one into an error.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import TypeVar

from pydantic import Field

from rota.api.routing import RouteCall
from rota.contract.verbs import Page
from rota.core.errors import Invalid
from rota.core.ids import digest
from rota.core.limits import KB
from rota.core.values import Model

ItemT = TypeVar("ItemT", bound=Model)

MAX_PAGE_ITEMS = 1000
MAX_PAGE_BYTES = 1536 * KB
# A filter that matches little ends its page here, short or even empty, with a cursor.
MAX_EXAMINED = 5000
# With its prefix, a place must fit in a sort key of DynamoDB's.
LONGEST_PLACE = 900


class PageQuery(Model):
    limit: int = Field(100, ge=1, le=MAX_PAGE_ITEMS)
    cursor: str | None = Field(None, max_length=4000, description="`next` from the page before.")


def place_of(call: RouteCall, query: PageQuery, longest: int = LONGEST_PLACE) -> str | None:
    if not query.cursor:
        return None
    try:
        place = urlsafe_b64decode(query.cursor.partition(".")[0] + "==").decode()
    except ValueError:
        place = ""
    is_sound = place.isprintable() and 0 < len(place.encode()) <= longest
    if not is_sound or query.cursor != _cursor(call, place):
        raise foreign_cursor()
    return place


def foreign_cursor() -> Invalid:
    return Invalid.at("cursor", "is not one that this list gave", "invalid_cursor")


def page(
    call: RouteCall, query: PageQuery, placed: Iterable[tuple[str, ItemT | None]]
) -> Page[ItemT]:
    """A page from (place, item) pairs, in which None stands for an item that was filtered out."""
    items: list[ItemT] = []
    size, last = 0, ""
    for examined, (place, item) in enumerate(placed):
        is_full = len(items) == query.limit or size > MAX_PAGE_BYTES
        if examined == MAX_EXAMINED or (is_full and item is not None):
            return Page(items=items, next=_cursor(call, last))
        if item is not None:
            items.append(item)
            size += len(item.model_dump_json().encode())
        last = place
    return Page(items=items, next=None)


def _cursor(call: RouteCall, place: str) -> str:
    checksum = digest(call.user, call.request.path.rstrip("/"), place, length=12)
    return f"{urlsafe_b64encode(place.encode()).decode().rstrip('=')}.{checksum}"
