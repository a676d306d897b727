"""A zone's time, cut into periods in which its clock runs evenly.

Instants are seconds since 1970 in UTC. A wall time is an instant plus the zone's offset.
"""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple

from rota.timing.durations import DAY
from rota.timing.zones import load_zone

_BLOCK = 366 * DAY
_SECOND = timedelta(seconds=1)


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
