"""A schedule in words, with its next slots."""

from datetime import datetime

from rota.core.edits.times import fixed_schedule, requested_time
from rota.core.entities.schedule import Schedule, block_of
from rota.core.errors import Invalid, refused_at
from rota.core.payloads import JsonObject
from rota.core.values import Model, Time
from rota.timing import zone_name

MAX_PREVIEWED = 1000


class Preview(Model):
    text: str
    next: list[Time]
    timezone: str


def preview(
    written: str | JsonObject, timezone: str | None, after: str | None, count: int, now: datetime
) -> Preview:
    """The slots strictly after `after`, which is also where an interval starts its grid."""
    with refused_at("timezone"):
        zone = {"timezone": zone_name(timezone)} if timezone is not None else {}
    with refused_at("schedule"):
        schedule = _read(written, zone, now)
    start = requested_time("after", after, now, schedule.rule.timezone) if after else now
    timetable, slots = schedule.timetable(schedule.anchor_for(start, None)), [start]
    while len(slots) <= count and (slot := timetable.next_after(slots[-1])):
        slots.append(slot)
    return Preview(text=timetable.describe(), next=slots[1:], timezone=schedule.rule.timezone)


def _read(written: str | JsonObject, zone: JsonObject, now: datetime) -> Schedule:
    try:
        block = zone | (block_of(written) if isinstance(written, str) else written)
        return Schedule.read(fixed_schedule(block, now))
    except Invalid as error:
        if isinstance(written, str):
            first = error.problems[0]
            raise Invalid.at("schedule", first.message, first.code) from None
        raise Invalid(*(problem.under("schedule") for problem in error.problems)) from None
