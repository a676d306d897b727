"""A list of any length, fetched a page at a time."""

from collections.abc import Iterator
from typing import TypedDict

from rota.api.paging import MAX_PAGE_ITEMS, ItemT
from rota.client.connection import Connection
from rota.contract.verbs import Page

# Whoever takes only the first few items should not wait for a thousand.
_FIRST_PAGE_ITEMS = 100


class Paging(TypedDict, total=False):
    """`limit` is the most items to give in all. `cursor` is the `next` of an earlier `page()`."""

    limit: int | None
    cursor: str | None


class Listing(Iterator[ItemT]):
    """An iterator that asks for each page as it comes to it."""

    def __init__(
        self,
        api: Connection,
        kind: type[Page[ItemT]],
        path: str,
        /,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        **filters: object,
    ) -> None:
        self._api, self._kind, self._path = api, kind, path
        self._limit, self._cursor, self._filters = limit, cursor, filters
        self._items = (item for page in self._pages(_FIRST_PAGE_ITEMS) for item in page.items)

    def __next__(self) -> ItemT:
        return next(self._items)

    def page(self) -> Page[ItemT]:
        """All the `items` at once, with `next` set if `limit` may have left some out."""
        whole, *rest = self._pages(MAX_PAGE_ITEMS)
        for page in rest:
            for name, value in page:
                if isinstance(value, list):
                    getattr(whole, name).extend(value)
        return whole.model_copy(update={"next": rest[-1].next}) if rest else whole

    def _pages(self, size: int) -> Iterator[Page[ItemT]]:
        cursor, left = self._cursor, self._limit
        while True:
            size = size if left is None else min(size, left)
            page = self._api.get(self._kind, self._path, **self._filters, limit=size, cursor=cursor)
            yield page
            left = None if left is None else left - len(page.items)
            cursor, size = page.next, MAX_PAGE_ITEMS
            if cursor is None or left == 0:
                return
