"""Rules that count their days, weeks or months from a first slot: RRULE, and "every other ...".

Given its start, such a rule is times of day on matching days, as a cron rule is, and so it meets
clock changes in the same way. dateutil finds the days, one month or year at a time: left to step
by itself, it looks for a day that never comes until the year 9999.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from rota.timing.cron import ALL_DATES, ALL_MONTHS, ALL_WEEKDAYS, LAST, Cron, Days, DaySet
from rota.timing.durations import DAY, HOUR, MINUTE, TimingError
from rota.timing.instants import EPOCH, LAST_INSTANT, floor_seconds, from_seconds, parse_time
from rota.timing.zones import instant_of, load_zone

# How far a search for a slot goes. So many years hold every shape of year.
_SEARCH_YEARS = 56

_SEARCH = _SEARCH_YEARS * 366 * DAY
_ANY_START = EPOCH.replace(year=2000)
_UNITS = {"MINUTELY": "minute", "HOURLY": "hour", "DAILY": "day"} | {
    f"{unit.upper()}LY": unit for unit in ("week", "month", "year")
}
_SECONDS = {"minute": MINUTE, "hour": HOUR}
_WEEKDAYS = ("SU", "MO", "TU", "WE", "TH", "FR", "SA")
_STAMP = r"([0-9]{4})([0-9]{2})([0-9]{2})(?:T([0-9]{2})([0-9]{2})([0-9]{2})(Z?))?"
_TIMES = ("DTSTART", "UNTIL", "EXDATE", "RDATE")
_DAY_PARTS = ("BYDAY", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO")
# A range that starts below zero counts from the end too, and so has no zero.
_RANGES = {
    "INTERVAL": (1, 1000),
    "COUNT": (1, 1000),
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTH": (1, 12),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYSETPOS": (-366, 366),
}
_FORMS = {
    "FREQ": (f"one of {', '.join(_UNITS)}", "|".join(_UNITS)),
    "WKST": ("a day, such as MO", "|".join(_WEEKDAYS)),
    "BYDAY": ("days, such as TU or -1FR", f"([+-]?[1-9][0-9]?)?({'|'.join(_WEEKDAYS)})"),
    **dict.fromkeys(_TIMES, ("a time, such as 20270105T090000, or a date", _STAMP)),
}
_ONE_VALUE = ("FREQ", "INTERVAL", "COUNT", "BYSECOND", "WKST", "UNTIL", "DTSTART")

# From one instant to another, both included.
Bounds = tuple[int, int]


class Matches(NamedTuple):
    """The days that an RRULE's parts name in each month, or with `yearly` in each year."""

    parts: tuple[tuple[str, str], ...]
    yearly: bool

    def between(self, first: int, last: int, *, backwards: bool = False) -> Iterator[int]:
        order, unit = -1 if backwards else 1, "year" if self.yearly else "month"
        for period in range(_period(first, unit), _period(last, unit) + 1)[::order]:
            yield from (day for day in _expanded(self, period)[::order] if first <= day <= last)

    @property
    def plain(self) -> Days | None:
        """The same days as cron has them, if it can, to be put into words."""
        parts = dict(self.parts)
        named = [(int(day[:-2] or 0), _WEEKDAYS.index(day[-2:])) for day in _items(parts, "BYDAY")]
        nth = frozenset(each for each in named if each[0])
        counts_in_year = nth and self.yearly and "BYMONTH" not in parts
        if counts_in_year or parts.keys() & {"BYSETPOS", "BYYEARDAY", "BYWEEKNO"}:
            return None
        if not all(LAST <= which <= 5 for which, _ in nth):
            return None
        return Days(
            dates=frozenset(_numbers(parts, "BYMONTHDAY")) or ALL_DATES,
            months=frozenset(_numbers(parts, "BYMONTH")) or ALL_MONTHS,
            weekdays=frozenset(day for n, day in named if not n) if named else ALL_WEEKDAYS,
            nth=nth,
        )


@lru_cache(maxsize=4096)
def _expanded(matches: Matches, period: int) -> tuple[int, ...]:
    from dateutil.rrule import rrulestr

    year, month = (period, 0) if matches.yearly else divmod(period, 12)
    # An interval that passes the end of time stops it after one period.
    text = f"FREQ={'YEARLY' if matches.yearly else 'MONTHLY'};INTERVAL=120000"
    text += "".join(f";{name}={value}" for name, value in matches.parts)
    days = rrulestr(text, dtstart=EPOCH.replace(year=year, month=month + 1))
    return tuple(floor_seconds(day) // DAY for day in days)


class _EveryNth(NamedTuple):
    """The days that fall in every so many days, weeks, months or years, from that of `origin`."""

    days: DaySet
    unit: str
    interval: int
    origin: int
    week_start: int

    def between(self, first: int, last: int, *, backwards: bool = False) -> Iterator[int]:
        origin = _period(self.origin, self.unit, self.week_start)
        for day in self.days.between(first, last, backwards=backwards):
            if (_period(day, self.unit, self.week_start) - origin) % self.interval == 0:
                yield day


def _period(day: int, unit: str, week_start: int = 0) -> int:
    """The number of the day, week, month or year in which a day falls."""
    when = _date(day)
    week = (when.toordinal() - week_start) // 7
    return {"day": day, "week": week, "month": when.year * 12 + when.month - 1}.get(unit, when.year)


def _date(day: int) -> date:
    return EPOCH.date() + timedelta(day)


class Series(NamedTuple):
    """A rule's slots within some spans, and `extra` ones. It answers as a `Cron` does."""

    cron: Cron
    spans: tuple[Bounds, ...] = ((0, LAST_INSTANT),)
    extra: frozenset[int] = frozenset()

    def first_in(self, first: int, last: int) -> int | None:
        spans, extra = self._within(first, last)
        slots = (self.cron.first_in(low, min(high, low + _SEARCH)) for low, high in spans)
        return min([*islice((slot for slot in slots if slot is not None), 1), *extra], default=None)

    def last_in(self, first: int, last: int) -> int | None:
        spans, extra = self._within(first, last)
        slots = (self.cron.last_in(max(low, high - _SEARCH), high) for low, high in spans[::-1])
        return max([*islice((slot for slot in slots if slot is not None), 1), *extra], default=None)

    def count_in(self, first: int, last: int) -> int:
        spans, extra = self._within(first, last)
        return sum(self.cron.count_in(*span) for span in spans) + len(extra)

    @property
    def shortest_gap(self) -> int:
        gaps = [self.cron.shortest_gap]
        for slot in self.extra:
            beside = self.last_in(0, slot - 1), self.first_in(slot + 1, LAST_INSTANT)
            gaps += [abs(other - slot) for other in beside if other]
        return min(gaps)

    def _within(self, first: int, last: int) -> tuple[list[Bounds], list[int]]:
        spans = [(max(low, first), min(high, last)) for low, high in self.spans]
        extra = [slot for slot in self.extra if first <= slot <= last]
        return [(low, high) for low, high in spans if low <= high], extra


@dataclass(frozen=True)
class Recurrence:
    """Slots in every `interval`th `unit`. What the rule leaves open is as at its start."""

    unit: str
    interval: int
    timezone: str
    # The slots in one such unit, as words gave them, or else as an RRULE's parts do.
    words: Cron | None = None
    parts: tuple[tuple[str, str], ...] = ()
    start: datetime | None = None
    until: datetime | None = None
    count: int | None = None
    # EXDATE and RDATE. Each is one instant, or a whole day.
    excluded: tuple[Bounds, ...] = ()
    added: tuple[Bounds, ...] = ()

    @property
    def regular(self) -> "Recurrence":
        return replace(self, excluded=(), added=())

    def pattern(self, anchor: datetime) -> Cron:
        """The slots as if no day, week, month or year were passed over."""
        return self.words or _pattern(self, _wall(self.timezone, self.start or anchor))

    def first_slot(self, since: datetime) -> datetime:
        """The anchor of a rule that was given no start: its first match, by default at midnight."""
        series = Series(self.pattern(_midnight(self.timezone, since)))
        slot = series.first_in(floor_seconds(since), LAST_INSTANT)
        return since if slot is None else from_seconds(slot)

    def fault(self) -> str | None:
        """Why the rule cannot be stepped, if it cannot."""
        start, wanted = self.start or _midnight(self.timezone, _ANY_START), self.count or 2
        series = self.series(start)
        slots = list(islice(_slots_from(series.cron, floor_seconds(start)), wanted))
        if not slots or series.first_in(floor_seconds(start), LAST_INSTANT) is None:
            return "would never run: its days and times never occur"
        if series.extra and series.shortest_gap < MINUTE:
            return "has an RDATE that is less than a minute from another slot"
        if len(slots) < wanted and not self.until:
            return f"would take too long to step: {wanted} slots span over {_SEARCH_YEARS} years"
        return None

    def series(self, anchor: datetime) -> Series:
        return _series(self, self.start or anchor)


def _midnight(zone: str, moment: datetime) -> datetime:
    return from_seconds(instant_of(zone, _wall(zone, moment) // DAY * DAY))


def _wall(zone: str, moment: datetime) -> int:
    wall = floor_seconds(moment.astimezone(load_zone(zone)).replace(tzinfo=UTC))
    midnight = wall // DAY * DAY
    # Where the clock jumps over midnight, a day's first instant still stands for it.
    return midnight if instant_of(zone, midnight) == floor_seconds(moment) else wall


@lru_cache(maxsize=1024)
def _series(rule: Recurrence, start: datetime) -> Series:
    cron, begins, zone = rule.pattern(start), floor_seconds(start), rule.timezone
    if rule.interval > 1 and rule.unit not in _SECONDS:
        # DTSTART's own period is the first, as RFC 5545 has it, even if it holds no slot.
        first = begins if rule.start else Series(cron).first_in(begins, LAST_INSTANT) or begins
        origin = _wall(zone, from_seconds(first)) // DAY
        week_start = _WEEKDAYS.index(dict(rule.parts).get("WKST", "MO"))
        cron = replace(
            cron, days=_EveryNth(cron.days, rule.unit, rule.interval, origin, week_start)
        )
    last = floor_seconds(rule.until) if rule.until else LAST_INSTANT
    if rule.count:
        last = max(islice(_slots_from(cron, begins), rule.count), default=begins)
    regular = Series(cron, _without(rule.excluded, begins if rule.start or rule.count else 0, last))
    # A day that is added has the rule's first time of day.
    time = min(cron.times, default=0)
    added = (
        low if low == high else instant_of(zone, _wall(zone, from_seconds(low)) + time)
        for low, high in rule.added
    )
    extra = (t for t in added if _without(rule.excluded, t, t) and not regular.count_in(t, t))
    return regular._replace(extra=frozenset(extra))


def _without(excluded: Iterable[Bounds], first: int, last: int) -> tuple[Bounds, ...]:
    """What is left of a span."""
    left = []
    for low, high in [*sorted(excluded), (last + 1, last)]:
        left.append((first, min(low - 1, last)))
        first = max(first, high + 1)
    return tuple((low, high) for low, high in left if low <= high)


def _slots_from(cron: Cron, first: int) -> Iterator[int]:
    last = min(first + _SEARCH, LAST_INSTANT)
    while cron.times and (slot := cron.first_in(first, last)) is not None:
        yield slot
        first = slot + 1


def _pattern(rule: Recurrence, start: int) -> Cron:
    parts, day = dict(rule.parts), _date(start // DAY)
    step = _SECONDS.get(rule.unit, DAY)
    hours = _numbers(parts, "BYHOUR") or (range(24) if step < DAY else [start % DAY // HOUR])
    minutes = _numbers(parts, "BYMINUTE") or (range(60) if step < HOUR else [start // MINUTE % 60])
    second = int(parts.get("BYSECOND", start % MINUTE))
    times = [hour * HOUR + minute * MINUTE + second for hour in hours for minute in minutes]
    if step < DAY:
        times = [time for time in times if (time // step - start // step) % rule.interval == 0]
    if parts.keys().isdisjoint(_DAY_PARTS):
        parts |= {
            "week": {"BYDAY": _WEEKDAYS[day.isoweekday() % 7]},
            "month": {"BYMONTHDAY": str(day.day)},
            "year": {"BYMONTHDAY": str(day.day), "BYMONTH": parts.get("BYMONTH", str(day.month))},
        }.get(rule.unit, {"BYDAY": ",".join(_WEEKDAYS)})
    of_days = (each for each in parts.items() if each[0] not in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    days = Matches(tuple(of_days), yearly=rule.unit == "year")
    return Cron(tuple(times), days, rule.timezone, follows_clock=step < DAY)


def _items(parts: dict[str, str], name: str) -> list[str]:
    return parts[name].split(",") if name in parts else []


def _numbers(parts: dict[str, str], name: str) -> list[int]:
    return sorted({int(item) for item in _items(parts, name)})


def parse_rrule(text: str, timezone: str) -> Recurrence:
    """Read an RRULE, with any DTSTART, EXDATE and RDATE. The caller has taken out each TZID."""
    parts: dict[str, str] = {}
    flat = re.sub(r"\bRRULE:|\\N", " ", text.upper().replace(", ", ","))
    for part in re.findall("[^ ;]+", re.sub("(;VALUE=DATE(-TIME)?)?:", "=", flat)):
        name, _, value = part.partition("=")
        if name in parts and name not in ("EXDATE", "RDATE"):
            raise _refusal(f"has {name} twice. Make an action for each rule")
        _check_part(name, value)
        parts[name] = ",".join([*_items(parts, name), value])
    _check_together(parts)
    starts, untils, excluded, added = (
        tuple(_span(stamp, timezone) for stamp in _items(parts, name)) for name in _TIMES
    )
    named = ("FREQ", "INTERVAL", "COUNT", *_TIMES)
    return Recurrence(
        unit=_UNITS[parts["FREQ"]],
        interval=int(parts.get("INTERVAL", 1)),
        timezone=timezone,
        parts=tuple(sorted(each for each in parts.items() if each[0] not in named)),
        start=from_seconds(starts[0][0]) if starts else None,
        until=from_seconds(untils[0][1]) if untils else None,
        count=int(parts.get("COUNT", 0)) or None,
        excluded=excluded,
        added=added,
    )


def _check_part(name: str, value: str) -> None:
    items = [value] if name in _ONE_VALUE else value.split(",")
    if name in _RANGES:
        low, high = _RANGES[name]
        allowed = {str(n) for n in range(low, high + 1) if n or not low}
        form = f"{'one number' if name in _ONE_VALUE else 'numbers'} from {low} to {high}"
        is_valid = {re.sub(r"^\+?0?(?=[0-9])", "", item) for item in items} <= allowed
    elif name in _FORMS:
        form, pattern = _FORMS[name]
        is_valid = all(re.fullmatch(pattern, item) for item in items)
    else:
        raise _refusal(f"has {name!r}, and takes only {', '.join((*_FORMS, *_RANGES))}")
    if not is_valid:
        raise _refusal(f"has {name}={value}, which should be {form}")


def _check_together(parts: dict[str, str]) -> None:
    if "FREQ" not in parts:
        raise _refusal("needs a FREQ, as in 'RRULE:FREQ=WEEKLY;BYDAY=TU'")
    if {"COUNT", "UNTIL"} <= parts.keys():
        raise _refusal("has both COUNT and UNTIL. Keep one")
    unit = _UNITS[parts["FREQ"]]
    most = {"month": 5, "year": 5 if "BYMONTH" in parts else 53}.get(unit, 0)
    counted = [abs(int(day[:-2] or 0)) for day in _items(parts, "BYDAY")]
    if any(counted) and not all(0 < which <= most for which in counted):
        raise _refusal(
            "may count the days of BYDAY only if it counts them all, with FREQ=MONTHLY (up to 5) "
            "or YEARLY (up to 53)"
        )
    has_times = "," in parts.get("BYHOUR", "") + parts.get("BYMINUTE", "")
    if "BYSETPOS" in parts and (has_times or not most):
        raise _refusal("may have BYSETPOS only with FREQ=MONTHLY or YEARLY, and one time of day")


def _span(stamp: str, zone: str) -> Bounds:
    text = re.sub(_STAMP, r"\1-\2-\3T\4:\5:\6\7" if "T" in stamp else r"\1-\2-\3", stamp)
    first, last = parse_time(text, zone), parse_time(text, zone, end_of_day=True)
    return floor_seconds(first), floor_seconds(last)


def _refusal(problem: str) -> TimingError:
    return TimingError("invalid_schedule", f"The RRULE {problem}.")
