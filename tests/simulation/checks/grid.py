"""The slots of the simulation's few kinds of schedule, by plain arithmetic on seconds."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

_FOREVER = 10**11


def seconds(time):
    return int(time.timestamp())


def moment(second):
    return datetime.fromtimestamp(second, UTC)


class Grid(NamedTuple):
    origin: int
    step: int
    first: int = 0
    last: int = _FOREVER

    @classmethod
    def of_rule(cls, text, anchor):
        if found := re.fullmatch(r"\*/(\d+) \* \* \* \*", text):
            return cls(0, 60 * int(found[1]))
        if found := re.fullmatch(r"(?:every )?(\d+)s", text):
            return cls(seconds(anchor), int(found[1]))
        return cls(_read(text.removeprefix("at ")), _FOREVER)

    @classmethod
    def of(cls, action):
        schedule = action.schedule
        grid = cls.of_rule(schedule.cron or schedule.every or schedule.at, action.anchor)
        first = max(_read(schedule.start_at) or 0, grid.origin)
        last = _read(schedule.end_at) or _FOREVER
        return grid._replace(first=first, last=last if schedule.enabled else 0)

    def slots(self, low, high):
        low, high = max(low, self.first), min(high, self.last)
        return range(low + (self.origin - low) % self.step, high + 1, self.step)


def _read(text):
    return text and seconds(datetime.fromisoformat(text))
