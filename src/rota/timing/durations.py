"""Lengths of time, read and written; and the tidying and the error that all readers share."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

Code = Literal[
    "invalid_cron", "invalid_timezone", "invalid_schedule", "invalid_time", "invalid_duration"
]

MAX_TEXT_LENGTH = 512

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d", "-")
    | dict.fromkeys("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb'`", '"')
    | dict.fromkeys("\u2217\uff0a", "*")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)

MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_DURATION = timedelta(days=36500)

_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+)(?:,? and |, | )?")
_ISO = re.compile(rf"p((?:{_NUMBER}[wd])*)(?:t((?:{_NUMBER}[hms])+))?")
_CALENDAR = re.compile(r"[0-9] ?(mos?|mons?|months?|y|yrs?|years?)(?![a-z])|^p[^t]*[my]")
_FORMS = "Write a duration such as 45s, 90m, 1h30m, 2d or 1w."


class TimingError(ValueError):
    """A refusal, whose message gives the cause and the form that works."""

    def __init__(self, code: Code, message: str) -> None:
        # Both go to the base class, so that the error survives pickling between processes.
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


def tidy(text: str, code: Code) -> str:
    """Plain dashes, single spaces and no surrounding quotes. Digits are never converted."""
    if len(text) > MAX_TEXT_LENGTH:
        raise TimingError(
            code, f"The text has {len(text)} characters; the limit is {MAX_TEXT_LENGTH}."
        )
    return " ".join(text.translate(_PLAIN).replace("\\*", "*").split()).strip('" ')


@lru_cache(maxsize=1024, typed=True)
def parse_duration(value: str | int | float) -> timedelta:
    """Read "90m", "1h30m", "5 minutes" or "PT5M" as a whole number of seconds."""
    limit = MAX_DURATION.total_seconds()
    if not isinstance(value, str) and not -limit <= value <= limit:
        raise _refusal(f"The number is out of range. {_FORMS}")
    text = tidy(str(value), "invalid_duration")
    if re.fullmatch(_NUMBER, text):
        if Fraction(text):
            raise _refusal(f"{text} has no unit, so it is ambiguous. Write {text}s or {text}m.")
        return timedelta(0)
    seconds = sum(_parts(text))
    if seconds > limit:
        raise _refusal(f"{text!r} is too long; the limit is {format_duration(MAX_DURATION)}.")
    if seconds.denominator != 1:
        raise _refusal(f"{text!r} is not a whole number of seconds. {_FORMS}")
    return timedelta(seconds=int(seconds))


class Rate(NamedTuple):
    """At most so many in any window of that length."""

    most: int
    window: timedelta


def parse_rate(text: str) -> Rate:
    """Read "100/m", "5/10s" or "100 per minute"."""
    found = re.fullmatch(r"([1-9][0-9]{0,8})(?: ?/ ?| per )(.+)", tidy(text, "invalid_duration"))
    if not found:
        raise _refusal(f"{text!r} is not a rate. Write one such as 100/m, 2/s or 5/10s.")
    return Rate(int(found[1]), parse_duration(f"1{found[2]}" if found[2].isalpha() else found[2]))


@lru_cache(maxsize=256)
def format_duration(duration: timedelta) -> str:
    """The short spelling, such as "1h30m". Fractions of a second are dropped."""
    sign = "-" if duration <= timedelta(seconds=-1) else ""
    parts = "".join(f"{count}{unit[0]}" for count, unit in split_duration(abs(duration)))
    return sign + parts or "0s"


def split_duration(duration: timedelta) -> list[tuple[int, str]]:
    """The parts that are not zero, largest first: [(1, "hour"), (30, "minute")]."""
    hours, rest = divmod(duration.seconds, HOUR)
    counts = (duration.days, hours, *divmod(rest, MINUTE))
    units = ("day", "hour", "minute", "second")
    return [(count, unit) for count, unit in zip(counts, units, strict=True) if count]


def _parts(text: str) -> list[Fraction]:
    rest = text.lower()
    if _CALENDAR.search(rest):
        raise _refusal(f"Months and years vary in length. Write {text!r} in days, such as 30d.")
    if iso := _ISO.fullmatch(rest):
        rest = "".join(iso.groups(""))
    elif re.fullmatch("[0-9]+ ?M", text):
        raise _refusal(f"{text!r} could be minutes or months. Write {rest}, or days such as 30d.")
    parts: dict[int, Fraction] = {}
    while (part := _PART.match(rest)) and (unit := _UNITS.get(part[2])) and unit not in parts:
        parts[unit] = Fraction(part[1]) * unit
        rest = rest[part.end() :]
    if rest or not parts:
        raise _refusal(f"{text!r} is not a duration. {_FORMS}")
    return list(parts.values())


def _refusal(message: str) -> TimingError:
    return TimingError("invalid_duration", message)
