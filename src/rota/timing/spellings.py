"""Telling which spelling a schedule uses, and reading it as a rule."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache

from rota.timing.cron import Cron, parse_cron, parse_eventbridge
from rota.timing.durations import parse_duration
from rota.timing.instants import as_iso, ceil_seconds, from_seconds, parse_time
from rota.timing.text import TimingError, tidy
from rota.timing.timetable import Interval, Manual, Once, Rule
from rota.timing.words import parse_words, starts_at_midnight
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
_PREFIX = re.compile(r"(?:CRON_)?TZ ?= ?(\S*) ?(.*)", re.IGNORECASE)
_CALL = re.compile(r"(cron|rate|at) ?\( ?(.*?) ?\)", re.IGNORECASE | re.ASCII)
_ONCE = re.compile(r"(?:once )?(?:at |on )?([0-9]{4}-.*)", re.IGNORECASE)
_PARTS = re.compile(r"((?:CRON_)?TZ ?= ?\S* )?((?:once )?(?:at ?\( ?|at |on )?)(.*?)( ?\))?", re.I)
_EVERY = re.compile(r"@?every ((?:[-0-9.]|pt?[0-9]).*)|([0-9]+ ?[a-z][^*]*)", re.IGNORECASE)
_CALENDAR = re.compile(
    r"monthly|quarterly|yearly|annually|every ([0-9]+ ?)?(mo|months?|quarters?|y|years?)"
)
_FORMS = (
    "Write five cron fields ('0 9 * * 1-5'), an interval ('every 90m'), days and a time "
    "('weekdays at 9:00'), one time ('at 2027-03-01T09:00') or 'manual'; give the time zone "
    "separately."
)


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
    return rule


@lru_cache(maxsize=2048)
def spelt_out(text: str) -> str:
    """A schedule with its date in ISO, or with the midnight that it implies, as it is stored."""
    tidied = tidy(text, "invalid_cron")
    parts = _PARTS.fullmatch(tidied)
    assert parts is not None
    zone, lead, body, closing = parts.groups("")
    if starts_at_midnight(tidied.removeprefix(zone)):
        return f"{tidied} at 0:00"
    date = body.replace(" at ", " ")
    return text if as_iso(date) == date else f"{zone}{lead}{as_iso(body)}{closing}"


def _split_zone(text: str, timezone: str | None) -> tuple[str, str]:
    given = None if timezone is None else zone_name(timezone)
    if not (match := _PREFIX.fullmatch(text)):
        return text, given or "UTC"
    written = zone_name(match[1])
    if given not in (None, written):
        raise TimingError(
            "invalid_timezone",
            f"The schedule names the time zone {written}, but timezone is {given}. Keep one.",
        )
    return match[2].strip('" '), written


def _read(text: str, zone: str) -> Rule:
    lower = text.lower()
    if call := _CALL.fullmatch(text):
        readers: dict[str, Callable[[str, str], Rule]]
        readers = {"cron": parse_eventbridge, "rate": _interval, "at": _once}
        return readers[call[1].lower()](call[2], zone)
    if lower == "manual":
        return Manual(zone)
    if lower in _INTERVALS:
        return _interval(_INTERVALS[lower], zone)
    if lower in _MACROS:
        return parse_cron(_MACROS[lower], zone)
    if once := _ONCE.fullmatch(text):
        return _once(once[1], zone)
    if rule := parse_words(text, zone):
        return rule
    _refuse_misleading(lower)
    if (every := _EVERY.fullmatch(text)) and (every[1] or len(text.split()) < 5):
        return _interval(every[1] or every[2], zone)
    if re.match(r"[0-9*?]|[rh]\b", lower) or "*" in text:
        return parse_cron(text, zone)
    raise TimingError("invalid_cron", f"{text!r} is not a schedule. {_FORMS}")


def _refuse_misleading(text: str) -> None:
    if _CALENDAR.fullmatch(text):
        raise TimingError(
            "invalid_schedule",
            f"{text!r} names no day, and months vary in length. Write 'monthly on the 1st at "
            "9:00', 'yearly on jan 1 at 9:00', or cron such as '0 9 1 */3 *'.",
        )
    if re.match("every [0-9].* (at|on|from|between) ", text):
        raise TimingError(
            "invalid_schedule",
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
        raise TimingError("invalid_schedule", str(error)) from None
    if every < MIN_INTERVAL:
        raise TimingError(
            "invalid_schedule",
            f"{text!r} is below the shortest interval, one minute. Write 'every 1m' or longer.",
        )
    return Interval(every, zone)


def _once(text: str, zone: str) -> Once:
    # A fraction rounds up, since a run is never early.
    return Once(from_seconds(ceil_seconds(parse_time(text.replace(" at ", " "), zone))), zone)
