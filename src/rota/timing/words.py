"""Reading wall-clock rules in words, such as "weekdays at 9:00". Every word must be understood."""

import re

from rota.timing.cron import ALL_MONTHS, LAST, MONTH_NAMES, WEEKDAY_NAMES, Cron, Days, numbered
from rota.timing.durations import DAY, HOUR, MINUTE
from rota.timing.text import Code, TimingError

WEEKDAYS = numbered(WEEKDAY_NAMES, 0) | {"weds": 3}
_ONE_WEEKDAY = frozenset(WEEKDAYS)
WEEKDAYS |= {f"{name.lower()}s": number for number, name in enumerate(WEEKDAY_NAMES)}
MONTHS = numbered(MONTH_NAMES, 1)
_GROUPS = {"weekday": range(1, 6), "weekend": (0, 6)}
_WHICH = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": LAST}

_AND = re.compile(r",? and | ?[,&] ?")
CLOCK = r"(?:noon|midday|midnight|[0-9]{1,2}(?::[0-9]{2})?(?: ?[ap]\.?m\.?)?)"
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


def parse_words(text: str, timezone: str) -> Cron | None:
    """The rule, or None if the text is not one in words."""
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


def starts_at_midnight(text: str) -> bool:
    """Whether the text is days that repeat, with no time. A bare "monday" may be just one."""
    text = text.lower()
    return _days(text) not in (None, Days()) and text.removeprefix("on ") not in _ONE_WEEKDAY


def _times(clocks: list[str]) -> tuple[int, ...]:
    has_halves = any(clock.rstrip(".").endswith("m") for clock in clocks)
    for clock in clocks:
        # In "5:30 and 6:30pm" the last word may be meant for both; in "9:00,15" the hour may.
        if has_halves and re.fullmatch("([1-9]|1[0-2]):[0-9]+", clock):
            raise _refusal(f"{clock!r} is ambiguous here. Write {clock}am or {clock}pm.")
        if len(clocks) > 1 and clock.isdigit():
            raise _refusal(f"{clock!r} is ambiguous here. Write each time in full, as in 17:30.")
    return tuple(sorted({time_of_day(clock, "invalid_schedule") for clock in clocks}))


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
