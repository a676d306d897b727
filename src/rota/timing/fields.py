"""Reading cron's fields: Debian's five, and EventBridge's six."""

import re
from dataclasses import replace
from typing import NamedTuple

from rota.timing.cron import Cron
from rota.timing.days import LAST, MONTH_NAMES, SATURDAY, WEEKDAY_NAMES, Days
from rota.timing.durations import HOUR, MINUTE
from rota.timing.errors import TimingError
from rota.timing.pasted import tidy

_ITEM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_SECONDS_FIRST = re.compile(
    r"((?:CRON_)?TZ ?= ?\S+ )?([-0-9*,/]+) ((?:[-0-9*,/]+ ){2}\S+ \S+ [^\s+]+)", re.IGNORECASE
)
_ORDER = "minute, hour, day of month, month, day of week"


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
