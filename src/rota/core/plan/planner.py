"""A plan and the planner that makes one, the rows of runs, and when an action next wakes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from rota.core.entities.access import SkipReason
from rota.core.entities.action import (
    NEVER,
    STATUS_LETTERS,
    Action,
    Health,
    LiveRun,
    Notice,
    SkippedRange,
    Slots,
    Trouble,
)
from rota.core.entities.event import Inbox
from rota.core.entities.run import FAILURES, Children, Run, RunStatus, Usage
from rota.core.ids import run_id, timed_id
from rota.core.limits import END_AFTER_STOP, MAX_ACTIVE_RUNS, MAX_NOTICES, MAX_ROWS_FOR_WAITING
from rota.core.payloads import JsonObject, summary_json
from rota.core.values import replace
from rota.timing import Timetable, format_time

DAY = timedelta(days=1)
WEEK = timedelta(days=7)
_RECENT = 10
# For how long after a skipped slot each cause is expected back. A person mends the others.
_RECURS = dict.fromkeys(("sleep", "poll", "children"), timedelta(0)) | {"budget": DAY}
# Events whose run was skipped are tried again after the first, and then ever less often.
_FIRST_HOLD, _LONGEST_HOLD = timedelta(seconds=15), timedelta(minutes=15)
# Whoever finds a lane spent reports for it at once. This is in case they die first.
_REPORT_AGAIN = timedelta(seconds=10)


@dataclass(frozen=True)
class Plan:
    """To be committed as one, provided that the action has not changed since it was read."""

    action: Action
    rows: tuple[Run, ...] = ()
    # At most one of these two is set: it is for whoever commits the plan to carry out.
    start: LiveRun | None = None
    notice: Notice | None = None
    # The slots newly skipped, by reason. A row's count may include those of earlier plans.
    skipped: tuple[tuple[SkipReason, int], ...] = ()
    # The runs that it ends with an `on_cancel` still to be called, `until` being when they end.
    abandoned: tuple[LiveRun, ...] = ()
    # What the owner should have been told, but has no channel for.
    untold: tuple[str, ...] = ()


class Planner:
    """A working copy of an action, and the rows that the changes to it have made so far."""

    def __init__(self, action: Action, now: datetime) -> None:
        self.action = action
        self.now = now
        self._before = action
        self._rows: dict[str, Run] = {}
        self._skipped: list[tuple[SkipReason, int]] = []
        self._abandoned: list[LiveRun] = []
        self._untold: list[str] = []
        # Of the run that has just ended, with which trouble may begin.
        self._usage = Usage()

    def plan(self, *, start: LiveRun | None = None, notice: Notice | None = None) -> Plan:
        action = self.action
        if action is not self._before:
            action = self.rewoken()
        rows = () if action.tears_down else tuple(self._rows.values())
        skipped, abandoned = tuple(self._skipped), tuple(self._abandoned)
        return Plan(action, rows, start, notice, skipped, abandoned, tuple(self._untold))

    def rewoken(self) -> Action:
        return replace(self.action, wake_at=wake_at(self.action, self.now))

    def replace_run(self, run: LiveRun) -> None:
        active = tuple(run if other.id == run.id else other for other in self.action.active)
        self.action = replace(self.action, active=active)

    def activate(self, run: LiveRun) -> None:
        """Add a run to the active ones, or replace it there."""
        if any(other.id == run.id for other in self.action.active):
            self.replace_run(run)
        else:
            self.action = replace(self.action, active=(*self.action.active, run))

    def skip(self, slots: Slots, reason: SkipReason, detail: str = "") -> None:
        """Record scheduled slots as skipped, in the same row as those just before if it fits."""
        action, earlier = self.action, self.action.stretch
        whole, joins = SkippedRange(slots.first, slots.last, slots.count, reason), False
        if earlier and earlier.reason == reason:
            joins = action.timetable.next_after(earlier.last) == slots.first
            if joins:
                whole = replace(whole, first=earlier.first, count=earlier.count + slots.count)
        blocker = action.active[0].id if reason == "overlap" and action.active else None
        row = _unrun_row(action, whole, "skipped", detail, self.now)
        self._record(row.model_copy(update={"reason": reason, "blocked_by": blocker}), not joins)
        self.action = replace(self.action, stretch=whole)
        self._count_skipped(reason, slots.count)
        if reason == "missed":
            self.set_health("missing_slots", f"missed {_in_words(slots)}", slots.first)
        elif reason == "overlap" and (run := action.blocker) and (wait := run.waiting_for):
            self._lose(whole, f"as run {run.id} waits for its {wait.kind}", _RECURS.get(wait.kind))
        elif reason == "quota":
            self._lose(whole, f"for a quota or budget: {detail}", DAY)
        elif reason == "paused" and action.news_at:
            # No news is expected in a pause.
            self.action = replace(self.action, news_at=max(action.news_at, slots.last))
        elif reason.startswith("grant_"):
            self.set_health("no_grant", f"cannot run: {detail}")

    def skip_waiting(self, reason: SkipReason, detail: str = "") -> None:
        for slots in self._take_waiting():
            self.skip(slots, reason, detail)

    def take_backlog(self) -> list[Slots]:
        backlog, self.action = self.action.backlog, replace(self.action, backlog=())
        return [span.slots for span in backlog]

    def cancel_waiting(self, detail: str) -> None:
        """End the scheduled slots that are waiting or being caught up on."""
        for slots in [*self._take_waiting(), *self.take_backlog()]:
            self.cancel(slots, detail)

    def cancel(self, slots: Slots, detail: str) -> None:
        self._record(_unrun_row(self.action, slots, "cancelled", detail, self.now))

    def end(self, run: LiveRun, row: Run) -> None:
        """Take a run out of the live state, wherever it is, and write its row."""
        action = self.action
        self.action = replace(
            action,
            active=tuple(other for other in action.active if other.id != run.id),
            triggered=tuple(other for other in action.triggered if other.id != run.id),
            later=tuple(other for other in action.later if other.id != run.id),
            stretch=None if run.trigger == "schedule" else action.stretch,
        )
        if run.events and run.trigger == "event" and not action.tears_down:
            row = self._release_events(run, row)
        self._record(row)
        self._count(run, row)
        if lane := action.lane:
            lane = replace(lane, ended=lane.ended + Children.of(row), usage=lane.usage + row.usage)
            self.action = replace(self.action, lane=lane)
        if run.cleans_up and not action.tears_down:
            self._abandoned.append(replace(run, until=self.now))

    def row(self, run: LiveRun, status: RunStatus) -> Run:
        return _live_row(self.action, run, status, self.now)

    def set_last_run(self, run: LiveRun, status: RunStatus, result: object) -> None:
        self.action = replace(
            self.action,
            last_run_at=run.started_at and run.started_at.replace(microsecond=0),
            last_run_status=status,
            last_run_result=summary_json(result),
            last_success=run.id if status == "succeeded" else self.action.last_success,
        )

    def set_health(self, health: Health, text: str, since: datetime | None = None) -> None:
        """Note the action's health, and tell the owner if that is news, or trouble has lasted."""
        action, tomorrow = self.action, after(self.now, DAY)
        if health == action.health == "ok" or action.lane:
            return
        trouble = action.trouble or Trouble(
            since=since or self.now,
            detail=text,
            usage=self._usage,
            tell_again_at=tomorrow,
            # Formats 1 and 2 kept only the health, and told only a `notify`.
            told=(action.health,) if action.health != "ok" and action.definition.notify else (),
        )
        is_news = health not in trouble.told and (action.may_be_heard or health != action.health)
        if is_news:
            told = trouble.told + (health,) * action.may_be_heard
            trouble = replace(trouble, told=told, tell_again_at=tomorrow)
        lasting = None if health == "ok" else replace(trouble, detail=text)
        self.action = replace(action, health=health, trouble=lasting)
        if is_news and (lasting or trouble.told != ("ok",)):
            self.notify(text, data=_figures(trouble))
        elif trouble.tell_again_at <= self.now:
            self.tell_again()

    def tell_again(self) -> None:
        if trouble := self.action.trouble:
            later = replace(trouble, tell_again_at=after(self.now, WEEK))
            self.action = replace(self.action, trouble=later)
            self.notify(trouble.detail, data=_figures(trouble) | {"reminder": True})

    def notify(self, text: str, *, headline: str = "", data: JsonObject | None = None) -> None:
        """With no headline, whatever follows the first ": " is for a `notify` alone."""
        action, now = self.action, self.now
        if not action.may_be_heard:
            if headline or action.health != "ok":
                self._untold.append(text.partition(": ")[0])
            return
        name = timed_id(now, f"{action.incarnation}{len(action.notices)}{text}{data}")
        notice = Notice(
            id=name,
            health=action.health,
            text=text,
            at=now,
            due_at=now,
            headline=headline,
            data=data,
        )
        self.action = replace(action, notices=with_room(*action.notices, notice))

    def _lose(self, slots: Slots, why: str, recurs: timedelta | None) -> None:
        self.set_health("missing_slots", f"skipped {_in_words(slots)}, {why}", slots.first)
        if trouble := self.action.trouble:
            until = None if recurs is None else slots.last + recurs
            self.action = replace(self.action, trouble=replace(trouble, recurs_until=until))

    def _release_events(self, run: LiveRun, row: Run) -> Run:
        """An ended run's events are done with, but a skipped one's go on waiting."""
        inbox = self.action.inbox or Inbox(look_at=self.now)
        if row.status == "skipped":
            hold = min(_FIRST_HOLD * 2 ** min(inbox.skips_in_a_row, 10), _LONGEST_HOLD)
            inbox = replace(inbox, look_at=self.now + hold, skips_in_a_row=inbox.skips_in_a_row + 1)
            row = row.model_copy(update={"events": ()})
        else:
            inbox = replace(inbox, done=inbox.done | {run.id: run.events}, skips_in_a_row=0)
        self.action = replace(self.action, inbox=inbox)
        return row

    def _take_waiting(self) -> list[Slots]:
        waiting, self.action = self.action.waiting, replace(self.action, waiting=())
        return list(_consecutive(self.action.timetable, waiting))

    def _record(self, row: Run, is_new: bool = True) -> None:
        self._rows[row.id] = row
        if is_new and not row.dry_run:
            recent = (self.action.recent + STATUS_LETTERS[row.status])[-_RECENT:]
            self.action = replace(self.action, recent=recent)

    def _count_skipped(self, reason: SkipReason, count: int) -> None:
        self._skipped.append((reason, count))
        counters = replace(self.action.counters, skipped=self.action.counters.skipped + count)
        self.action = replace(self.action, counters=counters)

    def _count(self, run: LiveRun, row: Run) -> None:
        if row.reason is not None:
            self._count_skipped(row.reason, 1)
        action = self.action
        succeeded = row.status == "succeeded" and not run.dry_run
        counters = replace(
            action.counters,
            succeeded=action.counters.succeeded + succeeded,
            failed=action.counters.failed + (row.status in FAILURES and not run.dry_run),
            tokens=action.counters.tokens + row.usage.tokens,
        )
        backfill = action.backfill
        if backfill and run.id == run_id(run.slot, backfill.id):
            backfill = replace(
                backfill,
                succeeded=backfill.succeeded + succeeded,
                failed=backfill.failed + (not succeeded),
            )
        self._usage, trouble = row.usage, action.trouble
        trouble = trouble and replace(trouble, usage=trouble.usage + row.usage)
        self.action = replace(action, counters=counters, backfill=backfill, trouble=trouble)


def with_room(*notices: Notice) -> tuple[Notice, ...]:
    """The latest of each sort, so that a flapping health cannot push out a question."""
    kept, seen = [], Counter[str]()
    for each in reversed(notices):
        seen[each.headline] += 1
        if seen[each.headline] <= (MAX_ACTIVE_RUNS if each.headline else MAX_NOTICES):
            kept.append(each)
    return tuple(reversed(kept))


def after(now: datetime, gap: timedelta) -> datetime:
    """On the minute, so that a daily run which ends a little sooner than the last is not early."""
    return now.replace(second=0, microsecond=0) + gap


def _figures(trouble: Trouble) -> JsonObject:
    usage = trouble.usage
    return {"since": format_time(trouble.since), "usd": usage.usd, "tokens": usage.tokens}


def _consecutive(timetable: Timetable, slots: Sequence[datetime]) -> Iterator[Slots]:
    """Group slots into rows. The last row allowed takes all that remain, gaps or not."""
    start, rows = 0, 1
    for index, slot in enumerate(slots[:-1]):
        if rows < MAX_ROWS_FOR_WAITING and timetable.next_after(slot) != slots[index + 1]:
            yield Slots(slots[start], slot, index + 1 - start)
            start, rows = index + 1, rows + 1
    if slots:
        yield Slots(slots[start], slots[-1], len(slots) - start)


def _in_words(slots: Slots) -> str:
    if slots.count == 1:
        return f"its slot at {format_time(slots.first)}"
    return f"{slots.count:,} slots from {format_time(slots.first)} to {format_time(slots.last)}"


def _live_row(
    action: Action, run: LiveRun, status: RunStatus, finished_at: datetime | None = None
) -> Run:
    took = finished_at - run.started_at if finished_at and run.started_at else None
    children = sum(filter(None, run.batches.values()), run.children)
    children = children.orphaned() if finished_at else children
    return Run(
        id=run.id,
        action_id=action.home.id,
        agent_id=action.definition.agent_id,
        trigger=run.trigger,
        slot=run.slot,
        status=status,
        attempts=run.attempts,
        started_at=run.started_at,
        finished_at=finished_at,
        delay_seconds=run.delay_seconds,
        duration_seconds=None if took is None else max(0, took.total_seconds()),
        seconds_in_line=run.seconds_in_line or None,
        error=run.errors[-1].error if run.errors and status != "succeeded" else None,
        attempt_errors=run.errors,
        detail=run.asked_by and f"asked for by run {run.asked_by}",
        input=run.input if action.lane else action.input_of(run) or None,
        events=run.events,
        rerun_of=run.rerun_of,
        dry_run=run.dry_run,
        usage=run.usage,
        children=children if children.total else None,
    )


def active_row(action: Action, run: LiveRun) -> Run:
    """An active run as the history shows it: running, or pending while it has no worker."""
    between_attempts = run.token is None and run.failed_attempts == run.attempts
    is_pending = between_attempts or (run.token is None and (run.has_suspended or run.waiting_for))
    is_to_retry = between_attempts and run.errors and not run.in_line_since
    return _live_row(action, run, "pending" if is_pending else "running").model_copy(
        update={
            "retry_at": run.until if is_to_retry else None,
            "waiting_for": run.waiting_for,
            "detail": run.stop_reason or None,
        }
    )


def live_rows(action: Action) -> list[Run]:
    """The rows of all the runs that have not ended."""
    waiting = (*action.triggered, *action.later, *map(action.run_for, action.waiting))
    backlog = (_unrun_row(action, span.slots, "pending") for span in action.backlog)
    return [
        *(active_row(action, run) for run in action.active),
        *(_live_row(action, run, "pending") for run in waiting),
        *backlog,
    ]


def _unrun_row(
    action: Action,
    slots: Slots,
    status: RunStatus,
    detail: str = "",
    finished_at: datetime | None = None,
) -> Run:
    return Run(
        id=run_id(slots.first, action.incarnation),
        action_id=action.id,
        agent_id=action.definition.agent_id,
        trigger="schedule",
        slot=slots.first,
        last_slot=slots.last if slots.count > 1 else None,
        count=slots.count,
        status=status,
        detail=detail or None,
        finished_at=finished_at,
    )


class NextStart(Enum):
    """The kinds of run that a wake-up can start."""

    RETRY = auto()
    WAITING = auto()
    TRIGGERED = auto()
    EVENTS = auto()
    BACKLOG = auto()
    BACKFILL = auto()


def next_turn(action: Action, now: datetime) -> NextStart | None:
    """Which kind of run a wake-up at `now` would start, or make way for."""
    if any(is_ready_to_retry(run, now) for run in action.active):
        return NextStart.RETRY
    if not has_room(action):
        return NextStart.WAITING if action.waiting and _can_displace(action) else None
    if action.inbox and action.events_due_at(now) <= now:
        rivals = (*action.waiting[:1], *(run.slot for run in action.triggered[:1]))
        if action.inbox.look_at < min(rivals, default=NEVER):
            return NextStart.EVENTS
    if trigger_is_first(action):
        return NextStart.TRIGGERED
    if action.waiting:
        return NextStart.WAITING
    # Catching up and backfilling go one at a time, even where runs may overlap.
    if any(run.on_request for run in action.active):
        return None
    if action.backlog:
        return NextStart.BACKLOG
    span = action.backfill.remaining if action.backfill else None
    # A slot that is running now may yet succeed, and then needs no backfill.
    if span and not any(span.first <= run.slot <= span.last for run in action.active):
        return NextStart.BACKFILL
    return None


def trigger_is_first(action: Action) -> bool:
    """Triggered runs and waiting slots go in the order in which they came; a preview first."""
    if not action.triggered:
        return False
    first = action.triggered[0]
    return not action.waiting or first.dry_run or first.slot < action.waiting[0]


def is_ready_to_retry(run: LiveRun, now: datetime) -> bool:
    return run.token is None and run.until <= now


def is_idle(run: LiveRun) -> bool:
    """Whether it has begun, so that its `max_duration` counts, but has no worker."""
    return run.token is None and run.started_at is not None


def has_room(action: Action) -> bool:
    most = MAX_ACTIVE_RUNS if action.schedule.overlap_policy == "allow" else 1
    return len(action.active) < most


def _displaces(action: Action) -> bool:
    """Whether a new slot would end the active runs rather than yield to them."""
    policy = action.schedule.overlap_policy
    return policy in ("cancel", "terminate") and not any(run.on_request for run in action.active)


def _can_displace(action: Action) -> bool:
    all_stopping = all(run.stop_requested_at for run in action.active)
    return _displaces(action) and (
        action.schedule.overlap_policy == "terminate" or not all_stopping
    )


def overdue_at(run: LiveRun) -> datetime:
    """When a plan must next act on an active run, if no outcome comes first."""
    if run.stop_requested_at is None or run.in_line_since:
        return run.until
    return min(run.until, run.stop_requested_at + END_AFTER_STOP)


def wake_at(action: Action, now: datetime) -> datetime | None:
    """The earliest time at which a plan could do something, and never before `now`."""
    if action.lane and not action.active:
        return _in_milliseconds(now + _REPORT_AGAIN) if action.lane.is_spent else now
    if (work_at := _work_at(action, now)) == now:
        return now
    earliest = min(work_at, _telling_at(action, now))
    return None if earliest == NEVER else max(_in_milliseconds(earliest), now)


def owed_at(action: Action) -> datetime:
    """When a worker was due. A wake-up that is only to tell the owner changes no slot's fate."""
    at = action.wake_at or NEVER
    return at if _telling_at(action, at) > at else max(at, _work_at(action, at))


def _telling_at(action: Action, now: datetime) -> datetime:
    times = [each.remind_at for run in action.active for each in run.questions]
    if action.next_slot and action.blocker and action.health != "missing_slots":
        times.append(action.due_at(action.next_slot))
    return min([action.review_at(now), *times])


def _work_at(action: Action, now: datetime) -> datetime:
    if next_turn(action, now):
        return now
    times = [overdue_at(run) for run in action.active]
    times += [action.ends_by(run) for run in action.active if is_idle(run)]
    times += [run.slot for run in action.later[:1]]
    if action.notices and (notice := action.next_notice):
        times.append(notice.due_at)
    if action.inbox and has_room(action):
        times.append(action.events_due_at(now))
    # A slot that could only wait or be skipped is decided when the run in its way ends.
    if action.next_slot is not None and (has_room(action) or _displaces(action)):
        times.append(action.due_at(action.next_slot))
    return min(times, default=NEVER)


def wakes_for_a_lease(action: Action) -> bool:
    return any(run.token and _in_milliseconds(run.until) == action.wake_at for run in action.active)


def _in_milliseconds(time: datetime) -> datetime:
    """Stores and wake-ups carry milliseconds, and must agree."""
    return time + timedelta(microseconds=-time.microsecond % 1000)
