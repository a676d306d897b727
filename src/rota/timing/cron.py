"""A rule on the wall clock, and the instants that it names when the clock changes."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from rota.timing.days import Days
from rota.timing.durations import DAY, MINUTE
from rota.timing.offsets import OffsetPeriod, offset_periods

# The 56 years from 2040 hold every shape of year, under each zone's lasting rules.
_CYCLE_DAYS = (25567, 25567 + 56 * 365)


@dataclass(frozen=True)
class Cron:
    """Times of day on matching days. Ranges are inclusive, in seconds since 1970."""

    times: tuple[int, ...]  # Seconds after midnight, ascending.
    days: Days
    timezone: str = "UTC"
    # True where the minute or hour starts with `*`. Otherwise a swallowed time runs just after
    # the jump, and a repeated one in its first pass only.
    follows_clock: bool = False

    @property
    def second(self) -> int:
        """How far into its minute each slot is."""
        return self.times[0] % MINUTE

    def first_in(self, first: int, last: int) -> int | None:
        for period in offset_periods(self.timezone, first, last):
            if self._makes_up(period):
                return period.first
            if (wall := self._first_wall(*self._walls(period))) is not None:
                return wall - period.offset
        return None

    def last_in(self, first: int, last: int) -> int | None:
        for period in offset_periods(self.timezone, first, last, backwards=True):
            if (wall := self._last_wall(*self._walls(period))) is not None:
                return wall - period.offset
            if self._makes_up(period):
                return period.first
        return None

    def count_in(self, first: int, last: int) -> int:
        return sum(
            self._count_walls(*self._walls(period)) + self._makes_up(period)
            for period in offset_periods(self.timezone, first, last)
        )

    def ever_fires(self) -> bool:
        return self.first_in(_CYCLE_DAYS[0] * DAY, _CYCLE_DAYS[1] * DAY) is not None

    @cached_property
    def shortest_gap(self) -> int:
        """The least wall time between two slots, in seconds."""
        days_apart = _CYCLE_DAYS[1] - _CYCLE_DAYS[0]
        for earlier, later in pairwise(self.days.between(*_CYCLE_DAYS)):
            days_apart = min(days_apart, later - earlier)
            if days_apart == 1:
                break
        times = (*self.times, self.times[0] + days_apart * DAY)
        return min(later - earlier for earlier, later in pairwise(times))

    def _walls(self, period: OffsetPeriod) -> tuple[int, int]:
        """The period's wall times that may run: an empty range in a second pass."""
        first = period.first + period.offset
        if period.repeated and not self.follows_clock:
            return first, first - 1
        return first, period.last + period.offset

    def _makes_up(self, period: OffsetPeriod) -> bool:
        """Whether the period opens with a slot that is only there for swallowed times."""
        if self.follows_clock or not period.swallowed:
            return False
        landing = period.first + period.offset
        return self._last_wall(landing - period.swallowed, landing) not in (None, landing)

    def _first_wall(self, first: int, last: int) -> int | None:
        for day in self.days.between(first // DAY, last // DAY):
            index = bisect_left(self.times, first - day * DAY)
            if index < len(self.times) and (wall := day * DAY + self.times[index]) <= last:
                return wall
        return None

    def _last_wall(self, first: int, last: int) -> int | None:
        for day in self.days.between(first // DAY, last // DAY, backwards=True):
            index = bisect_right(self.times, last - day * DAY)
            if index and (wall := day * DAY + self.times[index - 1]) >= first:
                return wall
        return None

    def _count_walls(self, first: int, last: int) -> int:
        return sum(
            bisect_right(self.times, last - day * DAY) - bisect_left(self.times, first - day * DAY)
            for day in self.days.between(first // DAY, last // DAY)
        )
