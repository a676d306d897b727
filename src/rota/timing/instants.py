"""Points in time, read and written: in ISO 8601, as people write dates, or counting from now."""

import re
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from rota.timing.cron import MONTH_NAMES, WEEKDAY_NAMES, numbered
from rota.timing.durations import (
    DAY,
    HOUR,
    MAX_TEXT_LENGTH,
    MINUTE,
    Code,
    TimingError,
    parse_duration,
    tidy,
)
from rota.timing.zones import instant_of, load_zone, zone_name

ONE_WEEKDAY = numbered(WEEKDAY_NAMES, 0) | {"weds": 3}
WEEKDAYS = ONE_WEEKDAY | {f"{name.lower()}s": number for number, name in enumerate(WEEKDAY_NAMES)}
MONTHS = numbered(MONTH_NAMES, 1)
CLOCK = r"(?:noon|midday|midnight|[0-9]{1,2}(?::[0-9]{2})?(?: ?[ap]\.?m\.?)?)"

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
_LEADING_WEEKDAY = rf"(?:(?P<weekday>{'|'.join(WEEKDAYS)})\.?,? )?"
_TIME = (
    rf"(?:(?:,? (?:at |@ ?)?|t)(?P<clock>[0-9]{{1,2}}:[0-9:.,]+(?: ?[ap]\.?m\.?)?|{CLOCK})"
    r" ?(?P<offset>z|utc|gmt|[+-][0-9:]+)?)?"
)

FIRST_YEAR, LAST_YEAR = 1970, 2999
SECOND = timedelta(seconds=1)
EPOCH = datetime(FIRST_YEAR, 1, 1, tzinfo=UTC)
LAST_INSTANT = (datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC) - EPOCH) // SECOND - 1

_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d)"
    r"(?:[T ](?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<offset>Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_FORMS = "Write 2027-03-01, 1 Mar 2027 at 9am or 2027-03-01T09:00:00Z."

_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_WEEKDAY = "|".join(WEEKDAYS)
_LEAD = re.compile("^(once )?(at |on )?")
# With no "at" before it, a bare number is a count and not an hour.
_NO_COUNT = r"(?![0-9]+\b(?!:| [ap]\.?m))"
_CLOCK_LAST = rf"(?P<day>.+?),? (?:at |@ ?|{_NO_COUNT})(?P<clock>{CLOCK})"
_CLOCK_FIRST = rf"{_NO_COUNT}(?P<clock>{CLOCK})(?:,? (?:on )?(?P<day>.+))?"
_ELAPSED = r"(?:in |\+)(?P<ahead>.+)|(?P<hence>.+) from now|(?P<ago>.+) ago|-(?P<minus>.+)"
_BARE_DURATION = r"(?:[0-9.]+ ?[a-z]+(?:,? and |, | )?)+|[0-9]{1,3}|pt?[0-9].*"
_MONTHS = r"(?P<count>[0-9]{1,3}) ?(?:mo|months?|(?P<years>y|yrs?|years?))"
_RELATIVE_FORMS = "Write 2h ago, in 3 days, yesterday, next monday at 9:00 or 2027-03-01T09:00."
_KEYWORD = (
    rf"^in |\b(now|ago|{'|'.join(_NEAR_DAYS)})\b"
    rf"|\b(next|this|(?<!the )(?<!and )last) ({_WEEKDAY})\b(?! of)"
)


@lru_cache(maxsize=4096)
def parse_time(
    text: str, timezone: str = "UTC", *, end_of_day: bool = False, advice: str = _FORMS
) -> datetime:
    """Read a date or date-time. One with no offset is a wall time in `timezone`."""
    zone, text = zone_name(timezone), tidy(as_iso(text), "invalid_time")
    if not (match := _ISO.fullmatch(text.upper())):
        raise _refusal(f"{text!r} is not a date or time. {advice}")
    clock = re.sub("^(?=.:)", "0", match["clock"] or "00:00")
    offset = (match["offset"] or "Z").replace("UTC", "Z")
    try:
        written = datetime.fromisoformat(f"{match['date']}T{clock}{offset}")
    except ValueError as error:
        raise _refusal(f"{text!r} does not exist: {error}. {_FORMS}") from None
    instant = _in_range(floor_seconds(written), text)
    if match["offset"]:
        return written.astimezone(UTC)
    if end_of_day and not match["clock"]:
        return from_seconds(_in_range(instant_of(zone, instant + DAY) - 1, text))
    wall, instant = instant, _in_range(instant_of(zone, instant), text)
    swallowed = instant_of(zone, wall + 1) == instant
    return from_seconds(instant).replace(microsecond=0 if swallowed else written.microsecond)


@lru_cache(maxsize=1024)
def as_iso(text: str) -> str:
    """A date in any spelling as ISO text. Text that is ISO already, or no date, stays as it is."""
    tidied = tidy(text, "invalid_time")
    return text if _ISO.fullmatch(tidied.upper()) else _iso_date(tidied) or text


def format_time(moment: datetime) -> str:
    """The time in UTC to the second, as "2027-01-04T14:00:00Z"."""
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def floor_seconds(moment: datetime) -> int:
    since = moment - EPOCH
    return since.days * DAY + since.seconds


def ceil_seconds(moment: datetime) -> int:
    return floor_seconds(moment) + (moment.microsecond > 0)


def from_seconds(instant: int) -> datetime:
    return EPOCH + timedelta(0, instant)


def _in_range(instant: int, text: str) -> int:
    if not 0 <= instant <= LAST_INSTANT:
        raise _refusal(f"{text!r} is outside the years {FIRST_YEAR} to {LAST_YEAR} (UTC).")
    return instant


def read_time(
    text: str,
    now: datetime,
    timezone: str = "UTC",
    *,
    end_of_day: bool = False,
    looking_back: bool = False,
) -> datetime:
    """Read a date, or a time in words. Days and clocks are those of `timezone`.

    A day with no clock is its first second, or with `end_of_day` its last. Words that give no
    direction ("2h", "monday", "9am") point ahead, or with `looking_back` to the past.
    """
    fixed = fix_time(text, now, timezone, looking_back=looking_back)
    return parse_time(fixed, timezone, end_of_day=end_of_day, advice=_RELATIVE_FORMS)


def fix_time(text: str, now: datetime, timezone: str = "UTC", *, looking_back: bool = False) -> str:
    """A time in words as the ISO text that it means now. Any other text is left as it is."""
    if _ISO.fullmatch(text) or as_iso(text) != text:
        return text
    words, direction = _words(text), -1 if looking_back else 1
    local = now.astimezone(load_zone(timezone)).replace(tzinfo=None)
    match = re.fullmatch(_CLOCK_LAST, words) or re.fullmatch(_CLOCK_FIRST, words)
    day_words, clock = (match["day"] or "", match["clock"]) if match else (words, None)
    if days := _days(day_words, local.date(), direction, has_clock=clock is not None):
        if clock is None:
            return days[0].isoformat()
        walls = [f"{day}T{_iso_clock(clock)}" for day in days]
        # Today's may be over, or still to come.
        is_behind = parse_time(walls[0], timezone) <= now
        return walls[0] if is_behind == looking_back else walls[-1]
    elapsed = _elapsed(words, local.date(), direction)
    return text if elapsed is None else format_time(now + elapsed)


@lru_cache(maxsize=2048)
def is_relative(text: str) -> bool:
    """Whether the text can only count from now. As schedules, "2h" and "monday at 9am" repeat."""
    return len(text) <= MAX_TEXT_LENGTH and bool(re.search(_KEYWORD, _words(text)))


def _words(text: str) -> str:
    return _LEAD.sub("", tidy(text, "invalid_time").lower())


def _days(words: str, today: date, direction: int, *, has_clock: bool) -> list[date]:
    """The day that is meant, and then the one to take if that is today at the wrong hour."""
    if words in _NEAR_DAYS:
        offsets = [_NEAR_DAYS[words]]
    elif match := re.fullmatch(f"(?:(next|last)|this)? ?({_WEEKDAY})", words):
        direction = {"next": 1, "last": -1}.get(match[1], direction)
        apart = direction * (WEEKDAYS[match[2]] - today.isoweekday()) % 7
        offsets = [direction * each for each in ([apart] if apart else [7] if match[1] else [0, 7])]
    elif has_clock and not words:
        offsets = [0, direction]
    elif has_clock and re.fullmatch(_ELAPSED, words):
        elapsed = _elapsed(words, today, direction)
        offsets = [elapsed.days] if elapsed and not elapsed.seconds else []
    else:
        offsets = []
    return [today + timedelta(days=offset) for offset in offsets]


def _elapsed(words: str, today: date, direction: int) -> timedelta | None:
    if words == "now":
        return timedelta(0)
    if match := re.fullmatch(_ELAPSED, words):
        length = match[match.lastgroup or 0]
        direction = -1 if match["ago"] or match["minus"] else 1
    elif re.fullmatch(_BARE_DURATION, words):
        length = words
    else:
        return None
    length = re.sub("^(an?|one) ", "1 ", length)
    if match := re.fullmatch(_MONTHS, length):
        months = direction * int(match["count"]) * (12 if match["years"] else 1)
        year, month = divmod(12 * today.year + today.month - 1 + months, 12)
        return date(year, month + 1, min(today.day, monthrange(year, month + 1)[1])) - today
    try:
        return direction * parse_duration(length)
    except TimingError as error:
        raise _refusal(str(error)) from None


def _iso_date(text: str) -> str | None:
    """The same date, and time if it has one; None if the text is no date."""
    matches = (re.fullmatch(_LEADING_WEEKDAY + each + _TIME, text.lower()) for each in _DATES)
    if not (match := next(filter(None, matches), None)):
        return None
    day = _date(text, match.groupdict())
    weekday = day.isoweekday() % 7
    if WEEKDAYS.get(match["weekday"], weekday) != weekday:
        raise _refusal(f"{text!r} names the wrong day: {day} is a {WEEKDAY_NAMES[weekday]}.")
    if not match["clock"]:
        return day.isoformat()
    offset = re.sub("z|utc|gmt", "Z", match["offset"] or "")
    return f"{day}T{_iso_clock(match['clock'])}{offset}"


def time_of_day(clock: str, code: Code) -> int:
    """Seconds after midnight, of text that matches `CLOCK`."""
    if not (match := re.match("([0-9]+)(?::([0-9]+))? ?([ap])?", clock)):
        return 0 if clock == "midnight" else 12 * HOUR
    hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
    if minute > 59 or hour not in (range(1, 13) if half else range(24)):
        raise TimingError(
            code, f"{clock!r} is not a time of day. Write 0:00 to 23:59, or 9am or 5:30pm."
        )
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    elif not match[2] and 1 <= hour <= 12:
        raise TimingError(
            code, f"'at {clock}' is ambiguous. Write {hour}am, {hour}pm or {hour}:00."
        )
    return hour * HOUR + minute * MINUTE


def _iso_clock(clock: str) -> str:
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
