"""Reading a schedule in any of its spellings: cron, RRULE, an interval, a time or words."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache

from rota.timing.cron import ALL_MONTHS, LAST, Cron, Days, parse_cron, parse_eventbridge
from rota.timing.durations import DAY, HOUR, MINUTE, TimingError, parse_duration, tidy
from rota.timing.instants import (
    CLOCK,
    MONTHS,
    ONE_WEEKDAY,
    WEEKDAYS,
    as_iso,
    ceil_seconds,
    from_seconds,
    parse_time,
    time_of_day,
)
from rota.timing.recurrence import Recurrence, parse_rrule
from rota.timing.timetable import Interval, Manual, Once, Rule
from rota.timing.zones import zone_name

MIN_INTERVAL = timedelta(minutes=1)

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_INTERVALS = {"hourly": "1h", "daily": "1d", "weekly": "1w"} | {
    f"every {unit}": f"1 {unit}" for unit in ("second", "minute", "hour", "day", "week")
}
_INTERVALS |= {f"every other {unit}": f"2 {unit}s" for unit in ("minute", "hour", "day", "week")}
_INTERVALS |= {"fortnightly": "2w", "every fortnight": "2w"}
_PREFIX = re.compile(r"(?:CRON_)?TZ ?= ?(\S*) ?(.*)", re.IGNORECASE)
_RRULE = re.compile(r"RRULE:|DTSTART[;:=]|\bFREQ=", re.IGNORECASE)
_TZID = re.compile(r';TZID="?([^:;"]*)"?', re.IGNORECASE)
_CALL = re.compile(r"(cron|rate|at) ?\( ?(.*?) ?\)", re.IGNORECASE | re.ASCII)
_ONCE = re.compile(r"(?:once )?(?:at |on )?([0-9]{4}-.*)", re.IGNORECASE)
_PARTS = re.compile(r"((?:CRON_)?TZ ?= ?\S* )?((?:once )?(?:at ?\( ?|at |on )?)(.*?)( ?\))?", re.I)
_EVERY = re.compile(r"@?every ((?:[-0-9.]|pt?[0-9]).*)|([0-9]+ ?[a-z][^*]*)", re.IGNORECASE)
_CALENDAR = re.compile(
    r"monthly|quarterly|yearly|annually|every ([0-9]+ ?|other )?(mo|months?|quarters?|y|years?)"
)
_FORMS = (
    "Write five cron fields ('0 9 * * 1-5'), an interval ('every 90m'), days and a time "
    "('weekdays at 9:00', 'every other tuesday at 9:00'), an RRULE, one time "
    "('at 2027-03-01T09:00') or 'manual'; give the time zone separately."
)

# Rules in words.
_GROUPS = {"weekday": range(1, 6), "weekend": (0, 6)}
_WHICH = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": LAST}
_AND = re.compile(r",? and | ?[,&] ?")
_CLOCKS = rf"(?P<clocks>{CLOCK}(?:(?:{_AND.pattern}){CLOCK})*)"
_ORDERS = (
    re.compile(rf"(?P<days>.+?),? (?:at |@ ?){_CLOCKS}"),
    re.compile(rf"(?:at )?{_CLOCKS},? (?P<days>[a-z].*)"),
    re.compile(rf"(?P<days>.*?[a-z]),? {_CLOCKS}"),
)
_MONTHLY = re.compile(
    r"(?:monthly|every month|each month),? on (?:the )?(.+)"
    # "Every second day of the month" is a step, not a date.
    r"|(?:on |every (?!.*\b(?<!last )days? of))?(?:the )?(.+) of (?:the|each|every) month"
)
_YEARLY = re.compile(r"(?:(?:yearly|annually|every year),? on|every) (?:the )?(\w+) (?:of )?(\w+)")
_EVERY_NTH = re.compile(
    r"\b(?:every (?:other|(?P<count>[1-9][0-9]?|two|three|four|six)) "
    r"(?P<unit>day|week|month|year)s?"
    rf"|every other(?= (?:weekend|{'|'.join(WEEKDAYS)})s?\b)|every fortnight|fortnightly)\b"
)
_COUNTS = {"two": 2, "three": 3, "four": 4, "six": 6}


@lru_cache(maxsize=2048)
def parse_rule(text: str, timezone: str | None = None) -> Rule:
    """Read any spelling of a schedule, and refuse what is ambiguous or can never fire."""
    text, zone = _split_zone(tidy(spelt_out(text), "invalid_cron"), timezone)
    rule = _read(text, zone)
    if isinstance(rule, Cron) and not rule.ever_fires():
        raise TimingError(
            "invalid_cron",
            f"{text!r} would never run: its days and times never occur in {zone}. "
            "Choose a date that its months have; L is the last day of any month.",
        )
    if isinstance(rule, Recurrence) and (fault := rule.fault()):
        raise _refusal(f"{text!r} {fault}.")
    return rule


@lru_cache(maxsize=2048)
def spelt_out(text: str) -> str:
    """A schedule with its date in ISO, or with the midnight that it implies, as it is stored."""
    tidied = tidy(text, "invalid_cron")
    parts = _PARTS.fullmatch(tidied)
    assert parts is not None
    zone, lead, body, closing = parts.groups("")
    if _starts_at_midnight(tidied.removeprefix(zone)):
        return f"{tidied} at 0:00"
    date = body.replace(" at ", " ")
    return text if as_iso(date) == date else f"{zone}{lead}{as_iso(body)}{closing}"


def _split_zone(text: str, timezone: str | None) -> tuple[str, str]:
    given = None if timezone is None else zone_name(timezone)
    if match := _PREFIX.fullmatch(text):
        return _split_zone(match[2].strip('" '), _agreed(match[1], given))
    if match := _TZID.search(text):
        return _split_zone(text.replace(match[0], ""), _agreed(match[1], given))
    return text, given or "UTC"


def _agreed(name: str, given: str | None) -> str:
    written = zone_name(name)
    if given not in (None, written):
        raise TimingError(
            "invalid_timezone",
            f"The schedule names the time zone {written}, but timezone is {given}. Keep one.",
        )
    return written


def _read(text: str, zone: str) -> Rule:
    lower = text.lower()
    if call := _CALL.fullmatch(text):
        readers: dict[str, Callable[[str, str], Rule]]
        readers = {"cron": parse_eventbridge, "rate": _interval, "at": _once}
        return readers[call[1].lower()](call[2], zone)
    if _RRULE.search(text):
        return _rrule(text, zone)
    if lower == "manual":
        return Manual(zone)
    if lower in _INTERVALS:
        return _interval(_INTERVALS[lower], zone)
    if lower in _MACROS:
        return parse_cron(_MACROS[lower], zone)
    if once := _ONCE.fullmatch(text):
        return _once(once[1], zone)
    if rule := _every_nth(lower, zone) or _parse_words(text, zone):
        return rule
    _refuse_misleading(lower)
    if (every := _EVERY.fullmatch(text)) and (every[1] or len(text.split()) < 5):
        return _interval(every[1] or every[2], zone)
    if re.match(r"[0-9*?]|[rh]\b", lower) or "*" in text:
        return parse_cron(text, zone)
    raise TimingError("invalid_cron", f"{text!r} is not a schedule. {_FORMS}")


def _refuse_misleading(text: str) -> None:
    if _CALENDAR.fullmatch(text):
        raise _refusal(
            f"{text!r} names no day, and months vary in length. Write 'monthly on the 1st at "
            "9:00', 'yearly on jan 1 at 9:00', or cron such as '0 9 1 */3 *'.",
        )
    if re.match("every [0-9].* (at|on|from|between) ", text):
        raise _refusal(
            f"{text!r} ties an interval to the clock. Give the interval alone and its first time "
            "in start_at, or write cron such as '*/15 9-17 * * 1-5'.",
        )
    if text.startswith("@") and not text.startswith("@every "):
        raise TimingError(
            "invalid_cron",
            f"{text!r} is not a macro that names a time. Use {', '.join(_MACROS)} or '@every 90m'.",
        )


def _interval(text: str, zone: str) -> Interval:
    try:
        every = parse_duration(text)
    except TimingError as error:
        raise _refusal(str(error)) from None
    if every < MIN_INTERVAL:
        raise _refusal(
            f"{text!r} is below the shortest interval, one minute. Write 'every 1m' or longer.",
        )
    return Interval(every, zone)


def _rrule(text: str, zone: str) -> Recurrence | Interval:
    rule = parse_rrule(text, zone)
    step = rule.interval * {"minute": MINUTE, "hour": HOUR}.get(rule.unit, 0)
    if not step or DAY % step == 0:
        return rule
    every = f"{rule.interval}{rule.unit[0]}"
    if rule != Recurrence(rule.unit, rule.interval, zone):
        raise _refusal(
            f"{text!r} has other times on each day, so it would take too long to step. Choose an "
            f"INTERVAL that divides a day, or write 'every {every}' with start_at and end_at."
        )
    return _interval(every, zone)


def _every_nth(text: str, zone: str) -> Recurrence | None:
    """A rule such as "every other tuesday at 9:00" or "every 3 months on the 1st at 9:00"."""
    match, plain = _EVERY_NTH.search(text), _each_period(text)
    if not match or match[0] == text or not (cron := _parse_words(plain, zone)):
        return None
    count = match["count"] or "two"
    return Recurrence(match["unit"] or "week", _COUNTS.get(count) or int(count), zone, cron)


def _each_period(text: str) -> str:
    """The same words with no day, week, month or year passed over."""
    return _EVERY_NTH.sub(lambda match: f"every {match['unit'] or 'week'}", text, count=1)


def _once(text: str, zone: str) -> Once:
    # A fraction rounds up, since a run is never early.
    return Once(from_seconds(ceil_seconds(parse_time(text.replace(" at ", " "), zone))), zone)


def _parse_words(text: str, timezone: str) -> Cron | None:
    """A rule such as "weekdays at 9:00", or None unless every word is understood."""
    text = text.lower()
    if match := re.fullmatch(r"(?:hourly|every hour) at :([0-5][0-9])", text):
        times = range(int(match[1]) * MINUTE, DAY, HOUR)
        return Cron(tuple(times), Days(), timezone, follows_clock=True)
    for order in _ORDERS:
        if (match := order.fullmatch(text)) and (days := _days(match["days"])):
            return Cron(_times(_AND.split(match["clocks"])), days, timezone)
    if _days(text):
        raise _refusal(f"{text!r} has no time of day. Write '{text} at 9:00'.")
    if re.fullmatch(f"at {_CLOCKS}", text):
        raise _refusal(f"{text!r} names no day. Write 'daily {text}', or 'at 2027-03-01T09:00'.")
    return None


def _starts_at_midnight(text: str) -> bool:
    """Whether the text is days that repeat, with no time. A bare "monday" may be just one."""
    text = _each_period(text.lower())
    return _days(text) not in (None, Days()) and text.removeprefix("on ") not in ONE_WEEKDAY


def _times(clocks: list[str]) -> tuple[int, ...]:
    has_halves = any(clock.rstrip(".").endswith("m") for clock in clocks)
    for clock in clocks:
        # In "5:30 and 6:30pm" the last word may be meant for both; in "9:00,15" the hour may.
        if has_halves and re.fullmatch("([1-9]|1[0-2]):[0-9]+", clock):
            raise _refusal(f"{clock!r} is ambiguous here. Write {clock}am or {clock}pm.")
        if len(clocks) > 1 and clock.isdigit():
            raise _refusal(f"{clock!r} is ambiguous here. Write each time in full, as in 17:30.")
    return tuple(sorted({time_of_day(clock, "invalid_schedule") for clock in clocks}))


def _days(text: str) -> Days | None:
    if text in ("daily", "every day", "each day", "everyday"):
        return Days()
    if match := _MONTHLY.fullmatch(text):
        return _monthly(match[1] or match[2], ALL_MONTHS)
    if match := _YEARLY.fullmatch(text):
        for month, date in (match.groups(), match.groups()[::-1]):
            if month in MONTHS and _ordinal(date):
                return _monthly(date, frozenset({MONTHS[month]}))
    return _weekly(re.sub("^((weekly|every week),? )?(on |every |each )?", "", text))


def _weekly(text: str) -> Days | None:
    weekdays: set[int] = set()
    for item in re.split(f"{_AND.pattern}| |/", re.sub(" ?- ?| to | through | thru ", "-", text)):
        ends = item.split("-")
        if group := _GROUPS.get(item.removesuffix("s")):
            weekdays.update(group)
        elif len(ends) <= 2 and all(end in WEEKDAYS for end in ends):
            first, last = WEEKDAYS[ends[0]], WEEKDAYS[ends[-1]]
            weekdays.update((first + n) % 7 for n in range((last - first) % 7 + 1))
        else:
            return None
    return Days(weekdays=frozenset(weekdays))


def _monthly(text: str, months: frozenset[int]) -> Days | None:
    """Read "1st and 15th", "last day", "last weekday" or "first and third monday"."""
    if text in ("first weekday", "last weekday"):
        return Days(frozenset(), frozenset({_WHICH[text.split()[0]]}), months)
    rest, _, noun = text.rpartition(" ")
    listed = rest if noun in WEEKDAYS or noun in ("day", "days") else text
    ordinals = [_ordinal(re.sub("^(the|days?) ", "", item)) for item in _AND.split(listed)]
    numbers = frozenset(number for number in ordinals if number)
    if None in ordinals or (listed != text and listed[-1:].isdigit()):  # "2 days" is a count.
        return None
    if noun not in WEEKDAYS:
        return Days(dates=numbers, months=months)
    if max(numbers) > 5:
        return None
    nth = frozenset((which, WEEKDAYS[noun]) for which in numbers)
    return Days(months=months, weekdays=frozenset(), nth=nth)


def _ordinal(text: str) -> int | None:
    match = re.fullmatch("(0?[1-9]|[12][0-9]|3[01])(?:st|nd|rd|th)?", text)
    return int(match[1]) if match else _WHICH.get(text)


def _refusal(message: str) -> TimingError:
    return TimingError("invalid_schedule", message)
