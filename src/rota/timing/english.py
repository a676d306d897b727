"""Rules in plain English. The words come from the values that match, so they stay true."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise

from rota.timing.cron import Cron
from rota.timing.days import (
    ALL_DATES,
    ALL_MONTHS,
    ALL_WEEKDAYS,
    LAST,
    MONTH_NAMES,
    WEEKDAY_NAMES,
    Days,
)
from rota.timing.durations import DAY, HOUR, MINUTE, split_duration
from rota.timing.instants import LAST_INSTANT, floor_seconds, format_time
from rota.timing.rules import Interval, Manual, Once, Rule
from rota.timing.zones import load_zone

_MOST_TIMES_LISTED = 6
_WHICH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_GROUPS = {frozenset(range(1, 6)): "weekdays", frozenset({0, 6}): "weekends"}


def describe(rule: Rule, start_at: datetime | None, end_at: datetime | None) -> str:
    zone = rule.timezone
    if isinstance(rule, Manual):
        return "Only when triggered"
    if isinstance(rule, Interval):
        parts = [_interval(rule.every)]
    elif isinstance(rule, Once):
        parts = [f"once on {_moment(rule.at, zone)}"]
    else:
        parts = [_cron(rule)]
        if rule.second:
            parts.append(f"{rule.second} second{'s' * (rule.second > 1)} past the minute")
    bounds = {"from": start_at, "until": end_at}
    parts += [f"{word} {_moment(bound, zone)}" for word, bound in bounds.items() if bound]
    if len(parts) > 1 or not isinstance(rule, Interval):
        parts.append(zone)
    text = ", ".join(parts)
    return text[0].upper() + text[1:]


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


def _moment(moment: datetime, zone: str) -> str:
    if not 0 <= floor_seconds(moment) <= LAST_INSTANT:
        return format_time(moment)
    local = moment.astimezone(load_zone(zone))
    clock = _clock(local.hour * HOUR + local.minute * MINUTE + local.second)
    second_pass = " (after the clocks go back)" * local.fold
    return f"{MONTH_NAMES[local.month - 1]} {local.day}, {local.year} at {clock}{second_pass}"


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


def _days(days: Days) -> str:
    """A phrase such as "on weekdays", or nothing if every day matches."""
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
