"""The slots that are to come."""

from collections.abc import Iterator
from datetime import datetime
from heapq import merge

from pydantic import Field

from rota.core.entities.action import Action
from rota.core.values import Model, Time


class Upcoming(Model):
    action_id: str
    agent_id: str | None
    title: str
    slot: Time
    run_at: Time = Field(description="The slot, with its jitter.")
    obstacle: str | None = Field(description="Why it would be skipped, as things stand.")


def coming(action: Action, start: datetime, until: datetime) -> Iterator[tuple[datetime, datetime]]:
    """Each slot, or run that `run_again` has asked for, with the time at which it is to start."""
    slots = ((slot, action.due_at(slot)) for slot in _coming_slots(action, start, until))
    asked = (run.slot for run in action.later if start <= run.slot <= until)
    return merge(slots, ((slot, slot) for slot in asked if not action.pause_at(slot)))


def _coming_slots(action: Action, start: datetime, until: datetime) -> Iterator[datetime]:
    """The undecided slots from `start` through `until` that no pause covers."""
    timetable = action.timetable
    slot = action.next_slot and timetable.first_from(max(start, action.next_slot))
    while slot is not None and slot <= until:
        if pause := action.pause_at(slot):
            slot = pause.until and timetable.first_from(pause.until)
        else:
            yield slot
            slot = timetable.next_after(slot)
