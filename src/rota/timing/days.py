"""The days that a cron rule names. Day numbers count from 1 January 1970."""

from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import NamedTuple

WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MONTH_NAMES = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
SUNDAY, SATURDAY = 0, 6
LAST = -1
ALL_DATES = frozenset(range(1, 32))
ALL_WEEKDAYS = frozenset(range(7))
ALL_MONTHS = frozenset(range(1, 13))

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


class Days(NamedTuple):
    dates: frozenset[int] = ALL_DATES  # Negative ones count from the month's end; -1 is `L`.
    nearest: frozenset[int] = frozenset()  # The Monday to Friday nearest each date: `15W`, `LW`.
    months: frozenset[int] = ALL_MONTHS
    weekdays: frozenset[int] = ALL_WEEKDAYS
    nth: frozenset[tuple[int, int]] = frozenset()  # (which, weekday): `1#2` is (2, 1).
    either: bool = False  # A day needs to match only its date or its weekday.

    def between(self, first: int, last: int, *, backwards: bool = False) -> Iterator[int]:
        """The matching day numbers in an inclusive range."""
        order = -1 if backwards else 1
        for month in range(_month_of(first), _month_of(last) + 1)[::order]:
            days = _days_in(self, month)
            yield from days[bisect_left(days, first) : bisect_right(days, last)][::order]


@lru_cache(maxsize=1024)
def _month_of(day: int) -> int:
    when = date.fromordinal(day + _EPOCH_ORDINAL)
    return when.year * 12 + when.month - 1


@lru_cache(maxsize=4096)
def _days_in(days: Days, month_number: int) -> tuple[int, ...]:
    year, month = month_number // 12, month_number % 12 + 1
    if month not in days.months:
        return ()
    eve = date(year, month, 1).toordinal() - 1
    dates = _dates_in(days, eve % 7, monthrange(year, month)[1])
    return tuple(eve - _EPOCH_ORDINAL + day for day in dates)


@lru_cache(maxsize=4096)
def _dates_in(days: Days, eve: int, length: int) -> tuple[int, ...]:
    """The matches in a month of this length, whose 1st follows the weekday `eve`."""
    month = range(1, length + 1)

    def real(dates: frozenset[int]) -> set[int]:
        return {day if day > 0 else length + 1 + day for day in dates if abs(day) <= length}

    by_date = real(days.dates) | {_nearest(day, eve, length) for day in real(days.nearest)}
    by_weekday = {day for day in month if (eve + day) % 7 in days.weekdays}
    for which, weekday in days.nth:
        same = [day for day in month if (eve + day) % 7 == weekday]
        by_weekday.update(same[-1:] if which == LAST else same[which - 1 : which])
    return tuple(sorted(by_date | by_weekday if days.either else by_date & by_weekday))


def _nearest(day: int, eve: int, length: int) -> int:
    """The nearest Monday to Friday within the month."""
    weekday = (eve + day) % 7
    if weekday == SATURDAY:
        return day - 1 if day > 1 else day + 2
    if weekday == SUNDAY:
        return day + 1 if day < length else day - 2
    return day
