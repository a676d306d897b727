"""The slots of a rule, within its bounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

from rota.timing.cron import Cron
from rota.timing.english import describe
from rota.timing.instants import LAST_INSTANT, SECOND, ceil_seconds, floor_seconds, from_seconds
from rota.timing.rules import Interval, Manual, Once, Rule

_MILLISECOND = timedelta(milliseconds=1)


class _Grid(NamedTuple):
    """Evenly spaced instants, which answer the same questions as a `Cron`."""

    origin: int
    step: int

    def first_in(self, first: int, last: int) -> int | None:
        slot = first + (self.origin - first) % self.step
        return slot if slot <= last else None

    def last_in(self, first: int, last: int) -> int | None:
        slot = last - (last - self.origin) % self.step
        return slot if slot >= first else None

    def count_in(self, first: int, last: int) -> int:
        return len(range(first + (self.origin - first) % self.step, last + 1, self.step))


@dataclass(frozen=True)
class Timetable:
    """Slots are whole seconds in UTC, from `start_at` to `end_at` inclusive.

    `anchor` is any point on an interval's grid, less its fraction of a second. The grid extends
    both ways from it; other rules ignore it.
    """

    rule: Rule
    anchor: datetime
    start_at: datetime | None = None
    end_at: datetime | None = None

    def first_from(self, t: datetime) -> datetime | None:
        """The first slot at or after `t`."""
        return _moment(self._slots.first_in(*self._within(ceil_seconds(t), LAST_INSTANT)))

    def next_after(self, t: datetime) -> datetime | None:
        """The first slot strictly after `t`."""
        return _moment(self._slots.first_in(*self._within(floor_seconds(t) + 1, LAST_INSTANT)))

    def last_until(self, t: datetime) -> datetime | None:
        """The last slot at or before `t`."""
        return _moment(self._slots.last_in(*self._within(0, floor_seconds(t))))

    def last_before(self, t: datetime) -> datetime | None:
        """The last slot strictly before `t`."""
        return _moment(self._slots.last_in(*self._within(0, ceil_seconds(t) - 1)))

    def count(self, first: datetime, last: datetime) -> int:
        """How many slots an inclusive range holds, without visiting each."""
        return self._slots.count_in(*self._within(ceil_seconds(first), floor_seconds(last)))

    def slots(self, first: datetime, last: datetime) -> Iterator[datetime]:
        """The slots in an inclusive range, in order."""
        low, high = self._within(ceil_seconds(first), floor_seconds(last))
        while (slot := self._slots.first_in(low, high)) is not None:
            yield from_seconds(slot)
            low = slot + 1

    def shortest_gap(self) -> timedelta | None:
        """The rule's least gap between slots, ignoring clock changes and the bounds."""
        if isinstance(self.rule, Once | Manual):
            return None
        if isinstance(self.rule, Interval):
            return self.rule.every
        return self.rule.shortest_gap * SECOND

    def describe(self) -> str:
        """The rule and its bounds in plain English."""
        return describe(self.rule, self.start_at, self.end_at)

    def delay(self, seed: str, slot: datetime, jitter: timedelta) -> timedelta:
        """How long after `slot` its run starts: under `jitter`, and before the next slot."""
        if jitter <= _MILLISECOND:
            return timedelta(0)
        instant = floor_seconds(slot)
        room = jitter // _MILLISECOND
        # The bounds play no part, so that moving `end_at` moves no start.
        following = self._slots.first_in(instant + 1, min(instant + jitter // SECOND, LAST_INSTANT))
        if following is not None:
            room = (following - instant) * 1000
        digest = blake2b(f"{seed}@{instant}".encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest) % room * _MILLISECOND

    @cached_property
    def _slots(self) -> Cron | _Grid:
        if isinstance(self.rule, Interval):
            return _Grid(floor_seconds(self.anchor), self.rule.every // SECOND)
        if isinstance(self.rule, Once):
            # A step longer than all supported time leaves one point.
            return _Grid(ceil_seconds(self.rule.at), 10 * LAST_INSTANT)
        if isinstance(self.rule, Manual):
            # The same, with that point before all supported time.
            return _Grid(-1, 10 * LAST_INSTANT)
        return self.rule

    def _within(self, first: int, last: int) -> tuple[int, int]:
        start = max(ceil_seconds(self.start_at), 0) if self.start_at else 0
        end = min(floor_seconds(self.end_at), LAST_INSTANT) if self.end_at else LAST_INSTANT
        return max(first, start), min(last, end)


def _moment(instant: int | None) -> datetime | None:
    return None if instant is None else from_seconds(instant)
