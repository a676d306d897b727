"""Dates as people write them, such as "15 Jan 2027 at 9am", turned into ISO 8601."""

import re
from datetime import date

from rota.timing.days import MONTH_NAMES, WEEKDAY_NAMES
from rota.timing.durations import HOUR, MINUTE
from rota.timing.errors import TimingError
from rota.timing.words import CLOCK, MONTHS, WEEKDAYS, time_of_day

_DAY = r"(?:the )?(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})\.?"
_YEAR = "(?P<year>[0-9]{4})"
_DATES = (
    rf"{_YEAR}[-/.](?P<month>[0-9]{{1,2}}|{'|'.join(MONTHS)})[-/.]{_DAY}",
    rf"{_DAY}(?: of |[-/ ])?{_MONTH},?[-/ ]?{_YEAR}",
    rf"{_MONTH}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
    # Wherever dates are written with dots, the day comes first.
    rf"(?P<day>[0-9]{{1,2}})\. ?(?P<month>[0-9]{{1,2}})\. ?{_YEAR}",
    rf"(?P<either>[0-9]{{1,2}})[-/](?P<other>[0-9]{{1,2}})[-/]{_YEAR}",
)
_WEEKDAY = rf"(?:(?P<weekday>{'|'.join(WEEKDAYS)})\.?,? )?"
_TIME = (
    rf"(?:(?:,? (?:at |@ ?)?|t)(?P<clock>[0-9]{{1,2}}:[0-9:.,]+(?: ?[ap]\.?m\.?)?|{CLOCK})"
    r" ?(?P<offset>z|utc|gmt|[+-][0-9:]+)?)?"
)


def iso_date(text: str) -> str | None:
    """The same date, and time if it has one; None if the text is no date."""
    matches = (re.fullmatch(_WEEKDAY + each + _TIME, text.lower()) for each in _DATES)
    if not (match := next(filter(None, matches), None)):
        return None
    day = _date(text, match.groupdict())
    weekday = day.isoweekday() % 7
    if WEEKDAYS.get(match["weekday"], weekday) != weekday:
        raise _refusal(f"{text!r} names the wrong day: {day} is a {WEEKDAY_NAMES[weekday]}.")
    if not match["clock"]:
        return day.isoformat()
    offset = re.sub("z|utc|gmt", "Z", match["offset"] or "")
    return f"{day}T{iso_clock(match['clock'])}{offset}"


def iso_clock(clock: str) -> str:
    """A time of day on the 24-hour clock, with its seconds if it has any."""
    exact = re.fullmatch(r"([0-9]+:[0-9]{2})(:[0-9]{2}(?:[.,][0-9]+)?)(.*)", clock)
    to_the_minute, seconds = (exact[1] + exact[3], exact[2]) if exact else (clock, "")
    if not re.fullmatch(CLOCK, to_the_minute):
        raise _refusal(f"{clock!r} is not a time of day. Write 17:30 or 5:30pm.")
    hour, rest = divmod(time_of_day(to_the_minute, "invalid_time"), HOUR)
    return f"{hour:02}:{rest // MINUTE:02}{seconds}"


def _date(text: str, parts: dict[str, str]) -> date:
    if "either" in parts:
        month, day = sorted((int(parts["either"]), int(parts["other"])))
    else:
        month, day = MONTHS.get(parts["month"]) or int(parts["month"]), int(parts["day"])
    try:
        found = date(int(parts["year"]), month, day)
    except ValueError as error:
        raise _refusal(f"{text!r} does not exist: {error}.") from None
    if "either" in parts and month != day <= len(MONTH_NAMES):
        one, other = found, found.replace(month=day, day=month)
        raise _refusal(
            f"{text!r} is ambiguous: it could be {_named(one)} or {_named(other)}. "
            f"Write {one} or {other}."
        )
    return found


def _named(day: date) -> str:
    return f"{day.day} {MONTH_NAMES[day.month - 1]} {day.year}"


def _refusal(message: str) -> TimingError:
    return TimingError("invalid_time", message)
