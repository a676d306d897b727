"""Time zones by name, from the tzdata package, and the periods in which their clocks run evenly.

Instants are seconds since 1970 in UTC. A wall time is an instant plus the zone's offset.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, lru_cache, partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.timing.durations import DAY, TimingError, tidy

_ABBREVIATIONS = {
    abbreviation: zones
    for zones, abbreviations in {
        "America/New_York": "est edt et eastern",
        "America/Chicago or Asia/Shanghai": "cst",
        "America/Chicago": "cdt ct central",
        "America/Denver or America/Phoenix": "mst mdt mt mountain",
        "America/Los_Angeles": "pst pdt pt pacific",
        "America/Anchorage": "akst akdt",
        "America/Halifax": "ast adt",
        "America/Sao_Paulo": "brt",
        "Pacific/Honolulu": "hst",
        "Europe/London": "bst",
        "Europe/Lisbon": "wet west",
        "Europe/Berlin or Europe/Paris": "cet cest met mez mesz",
        "Europe/Athens": "eet eest",
        "Europe/Moscow": "msk",
        "Africa/Johannesburg": "sast",
        "Asia/Kolkata, Europe/Dublin or Asia/Jerusalem": "ist",
        "Asia/Singapore": "sgt",
        "Asia/Hong_Kong": "hkt",
        "Asia/Tokyo": "jst",
        "Asia/Seoul": "kst",
        "Australia/Perth": "awst",
        "Australia/Adelaide": "acst acdt",
        "Australia/Sydney or Australia/Brisbane": "aest aedt",
        "Pacific/Auckland": "nzst nzdt",
    }.items()
    for abbreviation in abbreviations.split()
}
_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?([0-9]{1,2})(?:[:.]?([0-9]{2}))?")
_PART_HOUR_ZONES = {
    "-3:30": "America/St_Johns",
    "+3:30": "Asia/Tehran",
    "+4:30": "Asia/Kabul",
    "+5:30": "Asia/Kolkata",
    "+5:45": "Asia/Kathmandu",
    "+6:30": "Asia/Yangon",
    "+9:30": "Australia/Darwin",
}

_BLOCK = 366 * DAY
_SECOND = timedelta(seconds=1)


@lru_cache(maxsize=1024)
def zone_name(text: str) -> str:
    """The zone's name as the database spells it, from any case and with spaces for underscores."""
    text = tidy(text, "invalid_timezone")
    key = re.sub(" ?/ ?", "/", text.lower()).replace(" ", "_")
    if key in ("utc", "z"):
        return "UTC"
    if zones := _ABBREVIATIONS.get(re.sub("(_standard|_daylight)?_time$", "", key)):
        problem = f"is an abbreviation, which is ambiguous or ignores summer time. Use {zones}"
    elif offset := _OFFSET.fullmatch(key):
        problem = f"is an offset, which ignores summer time. Use {_instead_of(offset)}"
    elif key in _names():
        return _names()[key]
    else:
        problem = f"is not known. {_nearest(key)}"
    raise TimingError("invalid_timezone", f"The time zone {text!r} {problem}.")


@lru_cache(maxsize=1024)
def load_zone(name: str) -> ZoneInfo:
    """The zone's rules; the system's own database is never read."""
    from importlib.resources import files  # Slow to import, and often not needed.

    name = zone_name(name)
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


@cache
def _names() -> dict[str, str]:
    from importlib.resources import files

    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {
        name.lower(): name
        for name in names
        if name != "Factory" and name.lower() not in _ABBREVIATIONS
    }


def _instead_of(offset: re.Match[str]) -> str:
    sign, hours, minutes = offset[1], int(offset[2]), int(offset[3] or 0)
    if not hours and not minutes:
        return "UTC"
    # The database's fixed zones carry the opposite sign.
    fixed = f"Etc/GMT{'-' if sign == '+' else '+'}{hours}"
    if not minutes and fixed.lower() in _names():
        return f"your city's zone, such as Europe/Berlin, or {fixed} for that offset all year"
    city = _PART_HOUR_ZONES.get(f"{sign}{hours}:{minutes}", "Europe/Berlin")
    return f"your city's zone, such as {city}"


def _nearest(key: str) -> str:
    from difflib import get_close_matches

    cities = {lower.rpartition("/")[2]: name for lower, name in reversed(_names().items())}
    known = cities | _names()
    is_folder = any(name.startswith(f"{key}/") for name in _names())
    if not is_folder and (close := get_close_matches(key, known, n=1, cutoff=0.75)):
        return f"The nearest name is {known[close[0]]}"
    return "Use a name such as America/New_York, Europe/Berlin or UTC"


class OffsetPeriod(NamedTuple):
    first: int
    last: int
    offset: int
    swallowed: int = 0  # Seconds of wall time that the clock jumped over to reach `first`.
    repeated: bool = False  # The clock has shown these wall times before.


def offset_periods(
    zone: str, first: int, last: int, *, backwards: bool = False
) -> Iterator[OffsetPeriod]:
    """The periods that cover an inclusive range, cut to fit it."""
    order = -1 if backwards else 1
    for block in range(first // _BLOCK, last // _BLOCK + 1)[::order]:
        yield from _cut(_block(zone, block)[::order], first, last)


def _cut(whole: tuple[OffsetPeriod, ...], first: int, last: int) -> Iterator[OffsetPeriod]:
    for start, end, offset, swallowed, repeated in whole:
        low, high = max(start, first), min(end, last)
        if low <= high:
            yield OffsetPeriod(low, high, offset, swallowed if low == start else 0, repeated)


@lru_cache(maxsize=4096)
def _block(zone: str, number: int) -> tuple[OffsetPeriod, ...]:
    first, last = number * _BLOCK, (number + 1) * _BLOCK - 1
    if zone == "UTC":
        return (OffsetPeriod(first, last, 0),)
    rules = load_zone(zone)

    def offset_at(instant: int) -> int:
        return (datetime.fromtimestamp(instant, rules).utcoffset() or timedelta(0)) // _SECOND

    def has_offset(offset: int, instant: int) -> bool:
        return offset_at(instant) == offset

    # ZoneInfo does not list its changes, so look once a day: no zone changes twice in one.
    # Starting early catches a repeated hour that began in the block before.
    start = first - 2 * DAY
    found = [OffsetPeriod(start, last, offset_at(start))]
    for day in range(start, last, DAY):
        before = found[-1].offset
        if (after := offset_at(day + DAY)) == before:
            continue
        change = day + bisect_left(range(day, day + DAY), True, key=partial(has_offset, after))
        found[-1] = found[-1]._replace(last=change - 1)
        if after > before:
            found.append(OffsetPeriod(change, last, after, swallowed=after - before))
        else:
            caught_up = change + before - after
            found.append(OffsetPeriod(change, caught_up - 1, after, repeated=True))
            found.append(OffsetPeriod(caught_up, last, after))
    return tuple(_cut(tuple(found), first, last))


def instant_of(zone: str, wall: int) -> int:
    """When the clock first reads this wall time, or else jumps over it."""
    around = offset_periods(zone, wall - 2 * DAY, wall + 2 * DAY)
    return next(max(s.first, wall - s.offset) for s in around if wall - s.offset <= s.last)
