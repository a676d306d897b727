"""Runs summed up, and the slots that are to come: of one schedule, or across actions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from heapq import merge
from typing import Self

from pydantic import Field

from rota.core.entities.action import Action, Entry
from rota.core.entities.definition import Schedule, block_of
from rota.core.entities.run import FAILURES, Run, Usage
from rota.core.errors import Invalid, refused_at
from rota.core.payloads import JsonObject
from rota.core.spending import Group, Month, Spending
from rota.core.submission import fixed_schedule, requested_time
from rota.core.values import Model, Time
from rota.timing import zone_name

ON_TIME_SECONDS = 2
MAX_PREVIEWED = 1000


class Percentiles(Model):
    p50: float
    p90: float
    p99: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        """By nearest rank, so each is a value that occurred."""
        if not values:
            return None
        ordered = sorted(values)
        p50, p90, p99 = (ordered[math.ceil(len(ordered) * p / 100) - 1] for p in (50, 90, 99))
        return cls(p50=p50, p90=p90, p99=p99)


class Summary(Model):
    runs: int = Field(description="Runs that started, and have ended.")
    succeeded: int
    failed: int = Field(description="Failed or timed out.")
    success_rate: float | None = Field(description="Of the runs that succeeded or failed.")
    ran_rate: float | None = Field(None, description="Slots that ran, of all that were decided.")
    on_time_rate: float | None = Field(description="Scheduled runs that started within 2 s.")
    delay_seconds: Percentiles | None
    duration_seconds: Percentiles | None
    skipped: dict[str, int] = Field(description="Slots, by reason.")
    usage: Usage


class AgentStats(Summary):
    agent_id: str


class ActionStats(Summary):
    action_id: str
    agent_id: str | None


class Stats(Model):
    since: Time
    total: Summary
    agents: list[AgentStats]
    actions: list[ActionStats]
    groups: list[Group] = Field([], description="What was spent, if asked for with `by`.")
    months: list[Month] = Field([], description="Given with `by`, or for 30 days or more.")
    truncated: bool = Field(description="Only the first actions, or each one's latest runs, count.")


def stats_of(
    counted: Sequence[tuple[Entry, Sequence[Run]]],
    since: datetime,
    now: datetime,
    by: str | None,
    *,
    truncated: bool,
) -> Stats:
    """A run counts toward the agent that it ran for, even if its action now has another."""
    counted = [(e, [r for r in rows if (r.last_slot or r.slot) >= since]) for e, rows in counted]
    every = [row for _, rows in counted for row in rows]
    of_agent: dict[str | None, list[Run]] = defaultdict(list)
    for row in every:
        of_agent[row.agent_id].append(row)
    agents = sorted(filter(None, {*of_agent, *(entry.agent_id for entry, _ in counted)}))
    return Stats(
        since=since,
        total=_summarize(every),
        agents=[AgentStats(**dict(_summarize(of_agent[name])), agent_id=name) for name in agents],
        actions=[
            ActionStats(**dict(_summarize(rows)), action_id=entry.id, agent_id=entry.agent_id)
            for entry, rows in counted
        ],
        groups=Spending(every).by(by, now.date()) if by else [],
        truncated=truncated,
    )


def _summarize(rows: Sequence[Run]) -> Summary:
    """Previews count only toward usage."""
    begun = [row for row in rows if row.attempts and not row.dry_run and row.status != "skipped"]
    runs = [row for row in begun if row.finished_at]
    decided = (
        row for row in rows if row.trigger == "schedule" and (row.attempts or row.finished_at)
    )
    succeeded = sum(run.status == "succeeded" for run in runs)
    failed = sum(run.status in FAILURES for run in runs)
    scheduled = (run.delay_seconds for run in runs if run.trigger == "schedule")
    delays = [delay for delay in scheduled if delay is not None]
    durations = [run.duration_seconds for run in runs if run.duration_seconds is not None]
    skipped: Counter[str] = Counter()
    for row in rows:
        if row.reason:
            skipped[row.reason] += row.count
    return Summary(
        runs=len(runs),
        succeeded=succeeded,
        failed=failed,
        success_rate=_rate(succeeded, succeeded + failed),
        ran_rate=_rate(
            sum(row.trigger == "schedule" for row in begun), sum(row.count for row in decided)
        ),
        on_time_rate=_rate(sum(delay <= ON_TIME_SECONDS for delay in delays), len(delays)),
        delay_seconds=Percentiles.of(delays),
        duration_seconds=Percentiles.of(durations),
        skipped=dict(skipped),
        usage=sum((row.usage for row in rows), Usage()),
    )


def _rate(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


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
