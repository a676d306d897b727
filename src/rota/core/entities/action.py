"""An action as it is stored: its definition, its small live state, and the entry that lists it.

Every run rewrites this item and pays by its size, so the parts of the state are terse.
"""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer

from rota.core.entities.access import SkipReason
from rota.core.entities.agent import Origin
from rota.core.entities.definition import Definition, Schedule, fingerprint
from rota.core.entities.event import Inbox
from rota.core.entities.run import AttemptError, Children, RunStatus, Trigger, Usage, WaitingFor
from rota.core.ids import UNLISTED, ActionRef, run_id
from rota.core.payloads import JsonObject
from rota.core.values import Model, Time, replace
from rota.timing import Manual, Timetable, parse_rule

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

State = Literal["disabled", "ended", "paused", "scheduled"]
Health = Literal["ok", "failing", "missing_slots", "no_grant", "quiet"]
# Stored as epoch seconds. Left to itself, pydantic reads a large number as milliseconds.
Slot = Annotated[
    datetime,
    PlainSerializer(lambda slot: int(slot.timestamp()), when_used="json"),
    BeforeValidator(lambda slot: _EPOCH + timedelta(seconds=slot) if type(slot) is int else slot),
]

NEVER = datetime.max.replace(tzinfo=UTC)
# The `by` of a pause that no person made.
AUTOMATIC = "pause_after_failures"
# It is asked for at each read and each write.
_no_origin = cache(Origin)


@dataclass(frozen=True, kw_only=True)
class Pause:
    start: datetime
    until: datetime | None = None
    reason: str = ""
    by: str
    # Names a pause made for many actions at once, so that they can be resumed without the rest.
    group: str | None = None

    def covers(self, time: datetime) -> bool:
        return self.start <= time < (self.until or NEVER)


@dataclass(frozen=True)
class Permit:
    """Leave for one run to be under way in a pool."""

    pool: str
    number: int


@dataclass(frozen=True, kw_only=True)
class OpenQuestion:
    """An open approval that the owner has been told of."""

    id: str
    until: datetime
    remind_at: datetime
    reminders: int = 0


@dataclass(frozen=True)
class OpenSpan:
    """The attempt or wait that a traced run is in. Another process may be the one to end it."""

    name: str
    since: datetime
    run_since: datetime


@dataclass(frozen=True, kw_only=True)
class LiveRun:
    """A run that has not ended. Its row in the history is written once, when it does."""

    id: str
    slot: Slot
    trigger: Trigger = "schedule"
    catching_up: bool = False
    input: Any = None
    events: tuple[str, ...] = ()
    depth: int = 0
    dry_run: bool = False
    attempts: int = 0
    started_at: datetime | None = None
    delay_seconds: float | None = None
    # The current attempt's claim. With a token, `until` ends its lease; without, its wait.
    token: str | None = None
    until: datetime = NEVER
    stop_requested_at: datetime | None = None
    stop_reason: str = ""
    errors: tuple[AttemptError, ...] = ()
    # The latest attempt that made progress. Only those after it count toward `max_attempts`.
    progressed_in: int = 0
    # Where the first release's webhook handler had got to. Nothing writes one any more.
    checkpoint: JsonObject | None = None
    usage: Usage = field(default_factory=Usage)
    rerun_of: str | None = None
    # Its steps' idempotency keys are made as they were then.
    began_in_format_2: bool = False
    # The run whose `run_again` made this one.
    asked_by: str | None = None
    # Fixed at the run's first suspension, since its steps are kept no longer.
    ends_by: datetime | None = None
    waiting_for: WaitingFor | None = None
    # It has started work elsewhere, which an `on_cancel` is to stop if it ends now.
    cleans_up: bool = False
    questions: tuple[OpenQuestion, ...] = ()
    # Bytes that the attempt had logged before its latest wait.
    logged: int = 0
    # Its permits, held from just before its handler is invoked until that returns.
    places: tuple[Permit, ...] = ()
    # Set while it is queued for permits, when it holds none.
    in_line_since: datetime | None = None
    seconds_in_line: float = 0
    # The tally of each batch of children whose step is open. An import leaves it to be counted.
    batches: dict[str, Children | None] = field(default_factory=dict)
    # The sum of the other batches.
    children: Children = field(default_factory=Children)
    span: OpenSpan | None = None

    @property
    def has_suspended(self) -> bool:
        return self.ends_by is not None

    @property
    def failed_attempts(self) -> int:
        return self.errors[-1].attempt if self.errors else 0

    @property
    def attempts_without_progress(self) -> int:
        return self.attempts - self.progressed_in

    @property
    def is_new(self) -> bool:
        """Whether no handler has yet been called for it, but for the one that may be running."""
        return not (self.errors or self.has_suspended or self.checkpoint is not None)

    @property
    def is_unbidden(self) -> bool:
        """Whether no person asked for it, so that a pause keeps it from starting."""
        return self.trigger in ("schedule", "event") or self.asked_by is not None

    @property
    def on_request(self) -> bool:
        """Live slots wait for such a run; they neither yield to it nor displace it."""
        return self.trigger != "schedule" or self.catching_up


@dataclass(frozen=True, kw_only=True)
class Lane:
    """What makes an action a lane, which runs children of one batch, one after another."""

    # The action, or the lane, that holds their parent.
    parent: str
    batch: str
    next_index: int
    stride: int
    # The parent's.
    ends_by: datetime
    # What it has yet to report.
    ended: Children = field(default_factory=Children)
    usage: Usage = field(default_factory=Usage)
    is_spent: bool = False


@dataclass(frozen=True)
class Slots:
    """Consecutive slots."""

    first: Slot
    last: Slot
    count: int

    @staticmethod
    def of(timetable: Timetable, first: datetime, last: datetime) -> "Slots":
        return Slots(first, last, 1 if first == last else timetable.count(first, last))


@dataclass(frozen=True)
class SkippedRange(Slots):
    """The latest skipped row, which the next slot joins if it is skipped for the same reason."""

    reason: SkipReason


@dataclass(frozen=True, kw_only=True)
class SlotSpan:
    """Consecutive slots still to be run, with the rule that named them, which edits leave be."""

    rule: str
    timezone: str | None
    anchor: Slot
    first: Slot
    last: Slot

    @property
    def timetable(self) -> Timetable:
        return Timetable(parse_rule(self.rule, self.timezone), self.anchor, None, self.last)

    @property
    def slots(self) -> Slots:
        return Slots.of(self.timetable, self.first, self.last)

    def past(self, slot: datetime) -> "SlotSpan | None":
        following = self.timetable.next_after(slot)
        return replace(self, first=max(self.first, following)) if following else None


@dataclass(frozen=True, kw_only=True)
class Backfill:
    id: str
    start: datetime
    end: datetime
    force: bool = False
    remaining: SlotSpan | None
    total: int
    succeeded: int = 0
    failed: int = 0
    cancelled: bool = False


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What the owner has yet to be told of: a change of health, unless it has a `headline`."""

    id: str
    health: Health
    text: str
    at: datetime
    due_at: datetime
    tries: int = 0
    # Digests of the channels that have it.
    sent: tuple[str, ...] = ()
    headline: str = ""
    data: JsonObject | None = None


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """A time in which the action's health has not been `ok`."""

    since: Slot
    detail: str
    # Of the run with which it began, and all that have ended since.
    usage: Usage = field(default_factory=Usage)
    tell_again_at: Slot
    # The kinds that the owner has heard of. None of them is news again while this lasts.
    told: tuple[Health, ...] = ()
    # What skips its slots comes back, so only a run that starts from then on shows it to be over.
    recurs_until: Slot | None = None


@dataclass(frozen=True, kw_only=True)
class Counters:
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Action:
    user: str
    id: str
    # New at each creation, so a re-created action shares no run id with the one deleted.
    incarnation: str
    definition: Definition
    origin: Origin = field(default_factory=_no_origin)
    # None stands for the grant that was made with the action.
    named_grant: str | None = None
    depth: int = 0
    created_at: Slot
    anchor: Slot
    # Set in a teardown: the id of the action whose ended runs it cleans up after.
    tears_down: str | None = None
    # The secret part of its hook's URL.
    hook_key: str | None = None
    lane: Lane | None = None

    # Each slot before `next_slot` has been decided: it is in the history, or in a field below.
    next_slot: Slot | None = None
    last_slot: Slot | None = None
    active: tuple[LiveRun, ...] = ()
    triggered: tuple[LiveRun, ...] = ()
    # Soonest first. Each joins `triggered` when its slot comes.
    later: tuple[LiveRun, ...] = ()
    waiting: tuple[Slot, ...] = ()
    backlog: tuple[SlotSpan, ...] = ()
    backfill: Backfill | None = None
    inbox: Inbox | None = None
    # The latest range of skipped slots.
    stretch: SkippedRange | None = None
    pauses: tuple[Pause, ...] = ()

    health: Health = "ok"
    trouble: Trouble | None = None
    # For `expect.news_within`: when it last had news, or began to be watched for it.
    news_at: Slot | None = None
    # Whether its agent had no channel at the last wake-up, so that a notice would go nowhere.
    has_no_channel: bool = False
    notices: tuple[Notice, ...] = ()
    failures_in_a_row: int = 0
    counters: Counters = Counters()
    # The latest rows' statuses as `STATUS_LETTERS`, oldest first.
    recent: str = ""
    last_success: str | None = None
    last_run_status: RunStatus | None = None
    last_run_at: datetime | None = None
    last_run_result: str | None = None  # JSON text
    wake_at: datetime | None = None

    @property
    def schedule(self) -> Schedule:
        return self.definition.schedule

    @property
    def timetable(self) -> Timetable:
        return self.schedule.timetable(self.anchor)

    @property
    def ref(self) -> ActionRef:
        return ActionRef(self.user, self.id)

    @property
    def home(self) -> ActionRef:
        """The action under which its runs keep their steps and logs."""
        return ActionRef(self.user, self.id.partition(UNLISTED)[0])

    @property
    def grant_id(self) -> str:
        return self.named_grant or self.own_grant_id

    @property
    def own_grant_id(self) -> str:
        return f"g-{self.incarnation}"

    @property
    def may_be_heard(self) -> bool:
        definition = self.definition
        return bool(definition.notify or (definition.agent_id and not self.has_no_channel))

    @property
    def next_notice(self) -> Notice | None:
        """They go in order, but one that some channel has taken holds up none behind it."""
        unsent = (place + 1 for place, each in enumerate(self.notices) if not each.sent)
        return min(self.notices[: next(unsent, None)], key=lambda each: each.due_at, default=None)

    @property
    def blocker(self) -> LiveRun | None:
        """A run that is in a wait of its own making, and so may hold up slots for days."""
        waiting = (run for run in self.active if run.waiting_for and run.has_suspended)
        return next((run for run in waiting if not run.in_line_since), None)

    @property
    def quiet_at(self) -> datetime:
        within = self.definition.expect and self.definition.expect.news_within
        return (self.news_at or self.created_at) + within if within else NEVER

    def review_at(self, now: datetime) -> datetime:
        """When it goes quiet, or its trouble is to be told again, unless a run ends first."""
        if not (self.trouble or self.definition.expect) or self.tears_down or self.lane:
            return NEVER
        is_at_work = any(not run.waiting_for for run in self.active)
        is_paused = any(each.covers(now) and each.by != AUTOMATIC for each in self.pauses)
        if is_at_work or is_paused or self.state(now) in ("disabled", "ended"):
            return NEVER
        if self.health == "ok":
            return self.quiet_at
        # Any other trouble may be over, and is told again only when it next shows itself.
        lasts = {
            "failing": self.next_slot,
            "no_grant": self.next_slot,
            "missing_slots": self.blocker,
            "quiet": self.quiet_at <= now,
        }
        return self.trouble.tell_again_at if self.trouble and lasts.get(self.health) else NEVER

    @property
    def hook_token(self) -> str | None:
        """The end of its hook's URL. It names the action, so that no index is needed."""
        name = urlsafe_b64encode(f"{self.id} {self.user}".encode()).decode().rstrip("=")
        return self.hook_key and f"{name}.{self.hook_key}"

    def hook_url(self, public_url: Callable[[], str]) -> str | None:
        return self.hook_key and f"{public_url()}/hooks/{self.hook_token}"

    def events_due_at(self, now: datetime) -> datetime:
        """When the inbox is to be looked at. Events wait while the action is paused or disabled."""
        time = max(self.inbox.look_at, now) if self.inbox and self.schedule.enabled else NEVER
        while pause := self.pause_at(time):
            time = pause.until or NEVER
        return time

    def due_at(self, slot: datetime) -> datetime:
        """When a slot is to start: its jitter moves this, never the slot."""
        jitter = self.schedule.jitter
        if jitter == timedelta(0):
            return slot
        return slot + self.timetable.delay(f"{self.user}/{self.id}", slot, jitter)

    def run_for(self, slot: datetime) -> LiveRun:
        return LiveRun(id=run_id(slot, self.incarnation), slot=slot, depth=self.depth)

    def input_of(self, run: LiveRun) -> Any:
        if self.lane:
            return run.input
        return ({} if run.rerun_of else self.schedule.input) | (run.input or {})

    def ends_by(self, run: LiveRun) -> datetime:
        """When a run that has started reaches its `max_duration`."""
        return run.ends_by or (run.started_at or run.slot) + self.schedule.max_duration

    def is_last_attempt(self, run: LiveRun) -> bool:
        """Whether a run ends if its attempt fails with no more progress than it has made."""
        most = self.schedule.max_attempts
        return most == 1 or run.attempts_without_progress >= most

    def span(self, first: datetime, last: datetime) -> SlotSpan:
        rule, timezone = self.schedule.rule_text, self.schedule.timezone
        return SlotSpan(rule=rule, timezone=timezone, anchor=self.anchor, first=first, last=last)

    def live(self, run_id: str) -> LiveRun | None:
        return next((run for run in self.active if run.id == run_id), None)

    def attempt(self, token: str) -> LiveRun | None:
        return next((run for run in self.active if run.token == token), None)

    def pause_at(self, time: datetime) -> Pause | None:
        return next((pause for pause in self.pauses if pause.covers(time)), None)

    def reached(self, now: datetime) -> datetime:
        """How far the action's time has come: `now`, unless `tick --now` has taken it further."""
        return max(now, self.created_at, self.last_slot or now)

    def next_run_at(self, now: datetime) -> datetime | None:
        """When the next slot, or run that has been asked for, that no pause covers is to start."""
        timetable, slot = self.timetable, self.next_slot
        if self.waiting and timetable.first_from(self.waiting[0]) == self.waiting[0]:
            slot = self.waiting[0]
        while slot is not None and (pause := self.pause_at(slot) or self.pause_at(max(slot, now))):
            slot = timetable.first_from(pause.until) if pause.until else None
        times = [run.slot for run in self.later if self.schedule.enabled]
        times = [time for time in times if not self.pause_at(max(time, now))]
        return min([*times, self.due_at(slot)] if slot else times, default=None)

    def state(self, now: datetime) -> State:
        if not self.schedule.enabled:
            return "disabled"
        if self.next_slot is None and not isinstance(self.schedule.rule, Manual):
            return "ended"
        return "paused" if self.pause_at(now) else "scheduled"


STATUS_LETTERS: dict[RunStatus, str] = {
    "succeeded": "s",
    "failed": "f",
    "timed_out": "t",
    "cancelled": "c",
    "terminated": "k",
    "skipped": "-",
}


class Entry(Model):
    """An action's entry in its user's list: enough to filter on, and to see that it is in step."""

    id: str
    handler: str
    agent_id: str | None = None
    origin: Origin = Field(default_factory=_no_origin)
    named_grant: str | None = None
    enabled: bool
    fingerprint: str
    # A deleted action keeps its entry for as long as its history, so that both can be found.
    deleted: bool = False

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(
            id=action.id,
            handler=action.definition.handler,
            agent_id=action.definition.agent_id,
            origin=action.origin,
            named_grant=action.named_grant,
            enabled=action.schedule.enabled,
            fingerprint=fingerprint(action.definition),
            deleted=action.tears_down is not None,
        )

    @classmethod
    def of_deleted(cls, action_id: str) -> Self:
        return cls(id=action_id, handler="", enabled=False, fingerprint="", deleted=True)


ChangeKind = Literal[
    "created",
    "edited",
    "disabled",
    "enabled",
    "paused",
    "resumed",
    "triggered",
    "cancelled",
    "backfilled",
    "deleted",
    "chain_stopped",
    "answered",
    "signalled",
]


class Change(Model):
    """Who did what to an action, and when."""

    at: Time
    by: str
    kind: ChangeKind
    detail: str = ""
