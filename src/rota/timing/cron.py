"""Cron rules: their fields, the days that those name, and the instants when the clock changes."""

import re
from bisect import bisect_left, bisect_right
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, Protocol

from rota.timing.durations import DAY, HOUR, MINUTE, TimingError, tidy
from rota.timing.zones import OffsetPeriod, offset_periods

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

# The 56 years from 2040 hold every shape of year, under each zone's lasting rules.
_CYCLE_DAYS = (25567, 25567 + 56 * 365)

_ITEM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_SECONDS_FIRST = re.compile(
    r"((?:CRON_)?TZ ?= ?\S+ )?([-0-9*,/]+) ((?:[-0-9*,/]+ ){2}\S+ \S+ [^\s+]+)", re.IGNORECASE
)
_ORDER = "minute, hour, day of month, month, day of week"


class DaySet(Protocol):
    def between(self, first: int, last: int, *, backwards: bool = False) -> Iterator[int]:
        """The matching day numbers in an inclusive range."""


class Days(NamedTuple):
    dates: frozenset[int] = ALL_DATES  # Negative ones count from the month's end; -1 is `L`.
    nearest: frozenset[int] = frozenset()  # The Monday to Friday nearest each date: `15W`, `LW`.
    months: frozenset[int] = ALL_MONTHS
    weekdays: frozenset[int] = ALL_WEEKDAYS
    nth: frozenset[tuple[int, int]] = frozenset()  # (which, weekday): `1#2` is (2, 1).
    either: bool = False  # A day needs to match only its date or its weekday.

    def between(self, first: int, last: int, *, backwards: bool = False) -> Iterator[int]:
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


@dataclass(frozen=True)
class Cron:
    """Times of day on matching days. Ranges are inclusive, in seconds since 1970."""

    times: tuple[int, ...]  # Seconds after midnight, ascending.
    days: DaySet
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


def numbered(names: tuple[str, ...], start: int) -> dict[str, int]:
    """Each name and its first three or more letters, in lower case, with its number."""
    return {
        name[:length].lower(): number
        for number, name in enumerate(names, start)
        for length in range(3, len(name) + 1)
    }


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    size: int  # Distinct values; less than low to high where 0 and 7 are both Sunday.
    unit: str
    names: dict[str, int]

    def refusal(self, text: str, problem: str) -> TimingError:
        return TimingError("invalid_cron", f"{text!r} in the {self.name} field {problem}.")

    def value(self, text: str) -> int:
        if text in self.names:
            return self.names[text]
        if re.fullmatch("[0-9]+", text) and self.low <= int(text) <= self.high:
            return int(text)
        if text in ("r", "h"):
            raise self.refusal(
                text.upper(), "names no stable time. Write a number, and set jitter to spread runs"
            )
        names = f", or a name such as {next(iter(self.names)).upper()}" if self.names else ""
        raise self.refusal(text, f"is not a number from {self.low} to {self.high}{names}")

    def values(self, item: str) -> list[int]:
        """What one item of a comma list names."""
        if not (match := _ITEM.fullmatch(item)):
            raise self.refusal(item, "is not a value (5), a range (1-5), a step (*/5) or *")
        step = self._step(item, match["step"])
        first, last = self.low, self.low + self.size - 1
        if match["first"]:
            first = self.value(match["first"])
            if match["last"]:
                last = self.value(match["last"])
            else:
                last = max(first, last) if match["step"] else first
        if last < first:
            if step > 1 and self is _DATE:
                raise self.refusal(item, "steps over the month's end, which varies. List the days")
            last += self.size
        return [(n - self.low) % self.size + self.low for n in range(first, last + 1, step)]

    def all_values(self, text: str) -> frozenset[int]:
        return frozenset(value for item in text.split(",") for value in self.values(item))

    def _step(self, item: str, text: str | None) -> int:
        step = int(text or 1)
        if not step:
            raise self.refusal(item, "has a step of 0. Write a step of 1 or more")
        if step > self.size:
            every = f"every {step * 30}d" if self is _MONTH else f"every {step}{self.unit}"
            raise self.refusal(
                item, f"steps past the end of the field, which then starts again. Write '{every}'"
            )
        return step


_SECOND = _Field("second", 0, 59, 60, "s", {})
_MINUTE = _Field("minute", 0, 59, 60, "m", {})
_HOUR = _Field("hour", 0, 23, 24, "h", {})
_DATE = _Field("day of month", 1, 31, 31, "d", {})
_MONTH = _Field("month", 1, 12, 12, "", numbered(MONTH_NAMES, 1))
_WEEKDAY = _Field("day of week", 0, 7, 7, "d", numbered(WEEKDAY_NAMES, 0))
_EVENTBRIDGE_WEEKDAY = _Field("day of week", 1, 7, 7, "d", numbered(WEEKDAY_NAMES, 1))


def parse_cron(text: str, timezone: str) -> Cron:
    """Read five fields. After them, "+30s" moves each slot that far into its minute."""
    fields = text.lower().split()
    if len(fields) == 6 and (shift := re.fullmatch(r"\+([0-9]+)s", fields[5])):
        cron, second = _build(fields[:5], _WEEKDAY, timezone), _SECOND.value(shift[1])
        return replace(cron, times=tuple(time + second for time in cron.times))
    if len(fields) != 5:
        advice = " Drop any seconds, year or command; EventBridge's six go inside cron(...)."
        raise TimingError(
            "invalid_cron",
            f"{text!r} has {len(fields)} field{'s' * (len(fields) != 1)}, and cron has five: "
            f"{_ORDER}, as in '0 9 * * 1-5'.{advice * (len(fields) > 5)}",
        )
    return _build(fields, _WEEKDAY, timezone)


def from_seconds_first(text: str) -> str:
    """Six fields that start with the second, in Rota's spelling. Other text stays as it is."""
    if not (match := _SECONDS_FIRST.fullmatch(tidy(text, "invalid_cron"))):
        return text
    zone, field, rest = match.groups("")
    second, *more = _SECOND.all_values(field)
    if more:
        raise _SECOND.refusal(field, "would fire more than once a minute. Write one, such as 0")
    return zone + rest + (f" +{second}s" if second else "")


def parse_eventbridge(text: str, timezone: str) -> Cron:
    """Read the inside of `cron(...)`, where Sunday is 1."""
    fields = text.lower().split()
    if len(fields) != 6:
        raise TimingError(
            "invalid_cron",
            f"cron(...) takes six fields: {_ORDER}, year, as in 'cron(0 9 ? * MON-FRI *)'. "
            "Write five fields without cron(...).",
        )
    *fields, year = fields
    if year not in ("*", "?"):
        raise TimingError(
            "invalid_cron",
            f"The year field is {year!r}. Write * there, and limit the years with start_at and "
            "end_at.",
        )
    if not {fields[2], fields[4]} & {"*", "?"}:
        raise TimingError(
            "invalid_cron", "cron(...) cannot set both day fields. Write ? in one of them."
        )
    if fields[4] == "l":
        fields[4] = WEEKDAY_NAMES[SATURDAY].lower()
    return _build(fields, _EVENTBRIDGE_WEEKDAY, timezone)


def _build(fields: list[str], weekday_field: _Field, timezone: str) -> Cron:
    minute, hour, date, month, weekday = fields
    date, weekday = ("*" if field == "?" else field for field in (date, weekday))
    minutes, hours = sorted(_MINUTE.all_values(minute)), sorted(_HOUR.all_values(hour))
    days = Days(
        *_dates(date),
        _MONTH.all_values(month),
        *_weekdays(weekday, weekday_field),
        either=not date.startswith("*") and not weekday.startswith("*"),
    )
    times = tuple(h * HOUR + m * MINUTE for h in hours for m in minutes)
    return Cron(times, days, timezone, minute.startswith("*") or hour.startswith("*"))


def _dates(text: str) -> tuple[frozenset[int], frozenset[int]]:
    dates: set[int] = set()
    nearest: set[int] = set()
    for item in text.split(","):
        if item == "lw":
            nearest.add(LAST)
        elif match := re.fullmatch("l(?:-([0-9]+))?", item):
            if (before := int(match[1] or 0)) >= _DATE.high:
                raise _DATE.refusal(item, "is never in the month. Write L-1 to L-30")
            dates.add(LAST - before)
        elif match := re.fullmatch("([0-9]+)w", item):
            nearest.add(_DATE.value(match[1]))
        else:
            dates.update(_DATE.values(item))
    return frozenset(dates), frozenset(nearest)


def _weekdays(text: str, field: _Field) -> tuple[frozenset[int], frozenset[tuple[int, int]]]:
    weekdays: set[int] = set()
    nth: set[tuple[int, int]] = set()
    for item in text.split(","):
        if item == "l":
            raise field.refusal("L", "needs a day. Write FRIL for the month's last Friday")
        if match := re.fullmatch(r"(\w+)#(.*)|(\w+)l", item):
            if match[1] and match[2] not in ("1", "2", "3", "4", "5"):
                raise field.refusal(item, "never comes. After # write 1 to 5, as in MON#2")
            weekday = (field.value(match[1] or match[3]) - field.low) % 7
            nth.add((int(match[2] or LAST), weekday))
        else:
            weekdays.update(value - field.low for value in field.values(item))
    return frozenset(weekdays), frozenset(nth)
