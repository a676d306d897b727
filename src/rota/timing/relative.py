"""Times that count from now, such as "in 3 days", "2h ago" or "next monday at 9:00"."""

import re
from calendar import monthrange
from datetime import date, datetime, timedelta
from functools import lru_cache

from rota.timing.dates import iso_clock
from rota.timing.durations import parse_duration
from rota.timing.errors import TimingError
from rota.timing.instants import as_iso, format_time, parse_time
from rota.timing.pasted import MAX_TEXT_LENGTH, tidy
from rota.timing.words import CLOCK, WEEKDAYS
from rota.timing.zones import load_zone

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
_FORMS = "Write 2h ago, in 3 days, yesterday, next monday at 9:00 or 2027-03-01T09:00."
_KEYWORD = rf"^in |\b(now|ago|{'|'.join(_NEAR_DAYS)})\b|\b(next|this|last) ({_WEEKDAY})\b(?! of)"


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
    return parse_time(fixed, timezone, end_of_day=end_of_day, advice=_FORMS)


def fix_time(text: str, now: datetime, timezone: str = "UTC", *, looking_back: bool = False) -> str:
    """A time in words as the ISO text that it means now. Any other text is left as it is."""
    if as_iso(text) != text:
        return text
    words, direction = _words(text), -1 if looking_back else 1
    local = now.astimezone(load_zone(timezone)).replace(tzinfo=None)
    match = re.fullmatch(_CLOCK_LAST, words) or re.fullmatch(_CLOCK_FIRST, words)
    day_words, clock = (match["day"] or "", match["clock"]) if match else (words, None)
    if days := _days(day_words, local.date(), direction, has_clock=clock is not None):
        if clock is None:
            return days[0].isoformat()
        walls = [f"{day}T{iso_clock(clock)}" for day in days]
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
        raise TimingError("invalid_time", str(error)) from None
