"""The highest few of a stream of any length."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Highest(Generic[T]):
    def __init__(self, count: int, key: Callable[[T], Any]) -> None:
        self._count = count
        self._key = key
        self._kept: list[T] = []

    def add(self, item: T) -> None:
        self._kept.append(item)
        if len(self._kept) > 2 * self._count:
            self._kept = self.in_order()

    def in_order(self) -> list[T]:
        """The highest first."""
        return sorted(self._kept, key=self._key, reverse=True)[: self._count]
