"""The kinds of rule, and a rule's slots within its bounds, with the English for them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import groupby, pairwise
from typing import NamedTuple

from rota.timing.cron import (
    ALL_DATES,
    ALL_MONTHS,
    ALL_WEEKDAYS,
    LAST,
    MONTH_NAMES,
    WEEKDAY_NAMES,
    Cron,
    Days,
    DaySet,
)
from rota.timing.durations import DAY, HOUR, MINUTE, split_duration
from rota.timing.instants import (
    LAST_INSTANT,
    SECOND,
    ceil_seconds,
    floor_seconds,
    format_time,
    from_seconds,
)
from rota.timing.recurrence import Matches, Recurrence, Series
from rota.timing.zones import load_zone

_MOST_TIMES_LISTED = 6
_WHICH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_GROUPS = {frozenset(range(1, 6)): "weekdays", frozenset({0, 6}): "weekends"}
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Interval:
    """Elapsed time between slots; clock changes do not move them."""

    every: timedelta
    timezone: str = "UTC"


@dataclass(frozen=True)
class Once:
    at: datetime
    timezone: str = "UTC"


@dataclass(frozen=True)
class Manual:
    """No slots: the action runs only when it is triggered."""

    timezone: str = "UTC"


Rule = Cron | Recurrence | Interval | Once | Manual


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
    both ways from it. A recurrence with no DTSTART starts there, and other rules ignore it.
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
        slots = self._slots
        return (slots.step if isinstance(slots, _Grid) else slots.shortest_gap) * SECOND

    def describe(self) -> str:
        """The rule and its bounds in plain English."""
        return _describe(self.rule, self.anchor, self.start_at, self.end_at)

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
    def _slots(self) -> Cron | Series | _Grid:
        if isinstance(self.rule, Recurrence):
            return self.rule.series(self.anchor)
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


def _describe(
    rule: Rule, anchor: datetime, start_at: datetime | None, end_at: datetime | None
) -> str:
    zone = rule.timezone
    if isinstance(rule, Manual):
        return "Only when triggered"
    if isinstance(rule, Interval):
        parts = [_interval(rule.every)]
    elif isinstance(rule, Once):
        parts = [f"once on {_moment_in_words(rule.at, zone)}"]
    elif isinstance(rule, Recurrence):
        parts = _recurrence(rule, anchor)
        start_at = max(filter(None, (start_at, rule.start)), default=None)
        end_at = min(filter(None, (end_at, rule.until)), default=None)
    else:
        parts = _with_seconds(rule)
    bounds = {"from": start_at, "until": end_at}
    parts += [f"{word} {_moment_in_words(bound, zone)}" for word, bound in bounds.items() if bound]
    if len(parts) > 1 or not isinstance(rule, Interval):
        parts.append(zone)
    text = ", ".join(parts)
    return text[0].upper() + text[1:]


@lru_cache(maxsize=256)
def _interval(every: timedelta) -> str:
    # "Every day" would suggest a time of day that holds across clock changes.
    if every == timedelta(days=1):
        return "every 24 hours"
    if every < timedelta(hours=2) and every.seconds % HOUR and not every.seconds % MINUTE:
        return _every(every.seconds // MINUTE, "minute")
    parts = split_duration(every)
    if len(parts) == 1:
        return _every(*parts[0])
    return "every " + _listed([f"{count} {unit}{'s' * (count > 1)}" for count, unit in parts])


@lru_cache(maxsize=256)
def _moment_in_words(moment: datetime, zone: str) -> str:
    if not 0 <= floor_seconds(moment) <= LAST_INSTANT:
        return format_time(moment)
    local = moment.astimezone(load_zone(zone))
    clock = _clock(local.hour * HOUR + local.minute * MINUTE + local.second)
    second_pass = " (after the clocks go back)" * local.fold
    return f"{MONTH_NAMES[local.month - 1]} {local.day}, {local.year} at {clock}{second_pass}"


def _recurrence(rule: Recurrence, anchor: datetime) -> list[str]:
    parts = _with_seconds(rule.pattern(anchor))
    if rule.interval > 1 and rule.unit not in ("minute", "hour"):
        every = _every(rule.interval, rule.unit)
        phrase = parts[0].replace("every day", every)
        parts[:1] = [phrase] if every in phrase else [every, phrase]
    if rule.count:
        parts.append(f"{rule.count} time{'s' * (rule.count > 1)}")
    for sign, spans in (("less", rule.excluded), ("plus", rule.added)):
        if spans:
            parts.append(f"{sign} {len(spans)} date{'s' * (len(spans) > 1)}")
    return parts


def _with_seconds(cron: Cron) -> list[str]:
    past = f"{cron.second} second{'s' * (cron.second > 1)} past the minute"
    return [_cron(cron), past] if cron.second else [_cron(cron)]


def _cron(cron: Cron) -> str:
    days, times = _days(cron.days), _times(tuple(time - cron.second for time in cron.times))
    if times.startswith("at "):
        phrase = f"{days or 'every day'} {times}"
        return phrase if phrase.startswith("on the ") else phrase.removeprefix("on ")
    days = days.removesuffix(",")
    return f"{times} {days}" if days.startswith("on ") else f"{times}{', ' * bool(days)}{days}"


def _times(times: tuple[int, ...]) -> str:
    hours = sorted({time // HOUR for time in times})
    minutes = sorted({time % HOUR // MINUTE for time in times})
    step = _even_step((*times, times[0] + DAY))
    if step and step <= HOUR and not times[0]:
        return "every hour" if step == HOUR else _every(step // MINUTE, "minute")
    if len(times) <= _MOST_TIMES_LISTED or len(times) != len(hours) * len(minutes):
        return "at " + _listed([_clock(time) for time in times])
    past = _runs(minutes, lambda minute: f":{minute:02}")
    if len(hours) == 24:
        return f"every hour at {past}"
    if step := _even_step(times):
        every = _every(step // MINUTE, "minute") if step % HOUR else _every(step // HOUR, "hour")
        return f"{every} from {_clock(times[0])} to {_clock(times[-1])}"
    named = _runs(hours, lambda hour: _clock(hour * HOUR).replace(":00", ""))
    return f"at {past} in the hour{'s' * (len(hours) > 1)} starting {named}"


def _even_step(values: Sequence[int]) -> int | None:
    steps = {later - earlier for earlier, later in pairwise(values)}
    return steps.pop() if len(steps) == 1 else None


def _days(days: DaySet) -> str:
    """A phrase such as "on weekdays", or nothing if every day matches."""
    if isinstance(days, Matches):
        parts = ";".join(map("=".join, days.parts))
        period = "year" if days.yearly else "month"
        return _days(days.plain) if days.plain else f"on the days of the {period} with {parts}"
    assert isinstance(days, Days)
    any_date, any_weekday = days.dates == ALL_DATES, days.weekdays == ALL_WEEKDAYS
    months = _runs(days.months, lambda month: MONTH_NAMES[month - 1])
    during = "" if days.months == ALL_MONTHS else f" in {months}"
    of = f"of {months}" if during else "of the month"
    if (any_date or any_weekday) if days.either else (any_date and any_weekday):
        return during and f"every day{during}"
    if any_weekday:
        return f"on {_dates(days)} {of}"
    weekdays = _weekdays(days, of, during)
    if any_date:
        return f"on {weekdays}"
    if days.either:
        return f"on {_dates(days)} {of}, and also on {weekdays},"
    return f"on {weekdays}, only when that is {_dates(days, 'or')} of the month,"


def _dates(days: Days, conjunction: str = "and") -> str:
    parts = []
    if forwards := [date for date in days.dates if date > 0]:
        parts.append("the " + _runs(forwards, _ordinal, conjunction))
    parts += [
        "the last day" if date == LAST else f"the {_ordinal(-date)} to last day"
        for date in sorted(days.dates)
        if date < 0
    ]
    parts += [
        "the last weekday" if date == LAST else f"the weekday nearest the {_ordinal(date)}"
        for date in sorted(days.nearest)
    ]
    return _listed(parts, conjunction)


def _weekdays(days: Days, of: str, during: str) -> str:
    parts = []
    if days.weekdays:
        monday_first = sorted(days.weekdays, key=lambda day: (day - 1) % 7)
        named = _listed([f"{WEEKDAY_NAMES[day]}s" for day in monday_first])
        parts.append(_GROUPS.get(days.weekdays, named) + during)
    if days.nth:
        nth = [f"the {_WHICH[which]} {WEEKDAY_NAMES[day]}" for which, day in sorted(days.nth)]
        parts.append(f"{_listed(nth)} {of}")
    return _listed(parts)


def _runs(values: Collection[int], name: Callable[[int], str], conjunction: str = "and") -> str:
    """A list in which three or more values in a row become a range."""
    parts = []
    for _, pairs in groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0]):
        run = [name(value) for _, value in pairs]
        parts += [f"{run[0]} through {run[-1]}"] if len(run) > 2 else run
    return _listed(parts, conjunction)


def _listed(parts: list[str], conjunction: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}" if len(parts) > 1 else parts[0]


def _every(count: int, unit: str) -> str:
    return f"every {unit}" if count == 1 else f"every {count} {unit}s"


def _ordinal(number: int) -> str:
    suffixes = {} if 10 < number < 14 else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{suffixes.get(number % 10, 'th')}"


def _clock(time: int) -> str:
    hour, minute, second = time // HOUR, time % HOUR // MINUTE, time % MINUTE
    seconds = f":{second:02}" if second else ""
    return f"{hour % 12 or 12}:{minute:02}{seconds} {'AM' if hour < 12 else 'PM'}"
