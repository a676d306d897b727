"""Actions: defining them, one at a time or by a manifest, and steering them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from rota.contract.verbs import (
    MAX_BULK_BODY_BYTES,
    ById,
    Deleted,
    DryRun,
    IdempotencyKey,
    Page,
    Paged,
    Selection,
    Verb,
    When,
    as_text,
    read_as,
    verb,
)
from rota.core import manifests
from rota.core.entities.access import Refusal
from rota.core.entities.action import (
    STATUS_LETTERS,
    Action,
    Backfill,
    Change,
    Counters,
    Health,
    State,
)
from rota.core.entities.definition import Priority, block_of
from rota.core.entities.event import MAX_EVENT_BYTES, MAX_GIVEN_EVENTS
from rota.core.entities.run import Run, RunStatus, Usage, WaitingFor
from rota.core.errors import NotFound
from rota.core.manifests import Manifest
from rota.core.payloads import JsonObject, given
from rota.core.plan.controls import is_backfilling
from rota.core.plan.planner import live_rows
from rota.core.plan.slots import as_of
from rota.core.plan.starts import stale_since
from rota.core.submission import Submission, submitted
from rota.core.summaries import MAX_PREVIEWED, Preview
from rota.core.values import AnyCase, Input, Line, Model, Time, storable

# Text such as "weekdays at 9:00", a block of keys as in YAML, one time, or an interval.
ScheduleGiven = str | Mapping[str, Any] | datetime | timedelta
StatusGiven = Annotated[str, read_as(RunStatus), AnyCase]
MemoryKey = Annotated[str | None, Field(min_length=1, description="Delete only this key.")]
_Group = Annotated[
    str, Field(max_length=200, description="Names a pause that several actions share.")
]

_STATUS_OF_LETTER = {letter: status for status, letter in STATUS_LETTERS.items()}
MAX_PREVIEWED_SLOTS = 1000


class CountersView(Model):
    succeeded: int
    failed: int
    skipped: int
    tokens: int

    @classmethod
    def total(cls, counters: Sequence[Counters]) -> Self:
        totals = {name: sum(getattr(each, name) for each in counters) for name in cls.model_fields}
        return cls(**totals)


class PauseView(Model):
    start: Time = Field(alias="from")
    until: Time | None
    reason: str
    by: str
    group: str | None


class BackfillView(Model):
    id: str
    start: Time = Field(alias="from")
    end: Time = Field(alias="to")
    force: bool
    status: Literal["running", "done", "cancelled"]
    total: int = Field(description="The slots that it had to run.")
    succeeded: int
    failed: int = Field(description="Those that ended in any other way.")

    @classmethod
    def of(cls, backfill: Backfill, *, is_running: bool) -> Self:
        return cls(
            id=backfill.id,
            start=backfill.start,
            end=backfill.end,
            force=backfill.force,
            status="cancelled" if backfill.cancelled else "running" if is_running else "done",
            total=backfill.total,
            succeeded=backfill.succeeded,
            failed=backfill.failed,
        )

    @classmethod
    def latest(cls, action: Action) -> Self:
        if action.backfill is None:
            raise NotFound("backfill", action.id)
        return cls.of(action.backfill, is_running=is_backfilling(action))


class TroubleView(Model):
    since: Time
    detail: str
    usage: Usage = Field(description="Of the runs since.")


class ActionView(Model):
    id: str
    user_id: str
    agent_id: str | None
    title: str
    description: str
    priority: Priority | None
    pool: str | None = None
    task_type: Literal["scheduled"]
    state: State
    task_config: JsonObject
    notify: list[JsonObject]
    hook: JsonObject | None = None
    hook_url: str | None = Field(None, description="Takes a POST, with no other credential.")
    expect: JsonObject | None = None
    schedule_text: str
    timezone: str
    next_run_at: Time | None
    last_run_at: Time | None
    last_run_status: RunStatus | None
    last_run_result: Any
    grant_id: str
    project: str | None
    file: str | None
    created_at: Time
    health: Health
    trouble: TroubleView | None = Field(None, description="While its health is not ok.")
    untold: bool = Field(False, description="It is in trouble or asks, and has no channel.")
    pauses: list[PauseView]
    active_runs: list[str]
    waiting_runs: int
    waiting_for: WaitingFor | None = Field(None, description="Of one run; an approval first.")
    backfill: BackfillView | None
    counters: CountersView
    recent: list[RunStatus] = Field(description="The statuses of the latest rows, oldest first.")
    stale_since: Time | None = Field(None, description="If it is overdue, and not running.")
    obstacle: str | None = Field(None, description="Why it cannot run. Only a GET looks for one.")
    warnings: list[str] = Field([], description="What it still needs, in the reply to a change.")

    @classmethod
    def of(
        cls,
        stored: Action,
        now: datetime,
        public_url: Callable[[], str],
        refusal: Refusal | None = None,
        *,
        warnings: Sequence[str] = (),
    ) -> Self:
        action = as_of(stored, now).action
        live = live_rows(action)
        waits = [row.waiting_for for row in live if row.waiting_for]
        needs_owner = action.health != "ok" or any(wait.approval_id for wait in waits)
        return cls(
            **submitted(action.definition, with_defaults=True),
            id=action.id,
            user_id=action.user,
            hook_url=action.hook_url(public_url),
            state=action.state(now),
            schedule_text=action.timetable.describe(),
            timezone=action.schedule.rule.timezone,
            next_run_at=action.next_run_at(now),
            last_run_at=action.last_run_at,
            last_run_status=action.last_run_status,
            last_run_result=_result(action.last_run_result),
            grant_id=action.grant_id,
            project=action.origin.project,
            file=action.origin.file,
            created_at=action.created_at,
            health=action.health,
            trouble=action.trouble
            and TroubleView.model_validate(action.trouble, from_attributes=True),
            untold=needs_owner and not action.may_be_heard,
            pauses=[PauseView(**vars(pause)) for pause in action.pauses],
            active_runs=[run.id for run in action.active],
            waiting_runs=sum(row.count for row in live) - len(action.active),
            waiting_for=min(waits, key=lambda wait: wait.kind != "approval", default=None),
            backfill=BackfillView.latest(action) if action.backfill else None,
            counters=vars(action.counters),
            recent=[_STATUS_OF_LETTER[each] for each in action.recent],
            stale_since=stale_since(stored, now),
            obstacle=refusal.detail if refusal else None,
            warnings=list(warnings),
        )


def _result(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError:
        # Someone has edited the attribute in the table.
        return text


@verb("POST", "/actions", 201, 200, repeatable=lambda it: it.dry_run or bool(it.body.get("id")))
class CreateAction(Verb[ActionView]):
    """Create an action. The same body again changes nothing, and gives 200."""

    body: Submission
    dry_run: DryRun = False


class NewAction(CreateAction):
    """The same request from keywords, for both the client and a handler's context."""

    def __init__(
        self,
        id: str | None = None,
        *,
        type: str,
        schedule: ScheduleGiven,
        timezone: str | None = None,
        input: Mapping[str, Any] | None = None,
        agent: str | None = None,
        config: Mapping[str, Any] | None = None,
        title: str | None = None,
        description: str | None = None,
        notify: Sequence[Mapping[str, Any]] | None = None,
        expect: Mapping[str, Any] | None = None,
        hook: Mapping[str, Any] | None = None,
        grant: str | None = None,
        project: str | None = None,
        paused: bool = False,
        dry_run: bool = False,
        **more: Any,
    ) -> None:
        if timezone is not None or input is not None:
            schedule = schedule_block(schedule, timezone, input)
        body: Any = given(
            id=id,
            agentId=agent,
            taskConfig={**(config or {}), "scheduledType": type, "schedule": schedule},
            title=title,
            description=description,
            notify=notify,
            expect=expect,
            hook=hook,
            grantId=grant,
            project=project,
            state="paused" if paused else None,
        )
        super().__init__(body | more, dry_run)


def schedule_block(
    schedule: ScheduleGiven, timezone: str | None, input: Mapping[str, Any] | None
) -> ScheduleGiven:
    """Text that is no schedule stays as it is, and the server says what is wrong with it."""
    try:
        block = dict(schedule) if isinstance(schedule, Mapping) else block_of(as_text(schedule))
    except ValueError:
        return schedule
    return block | given(timezone=timezone, input=input)


class UnreadableAction(Model):
    id: str
    message: str


class ActionPage(Page[ActionView]):
    unreadable: list[UnreadableAction] = Field([], exclude_if=lambda found: not found)


@verb("GET", "/actions")
class ListActions(Paged[ActionView], Selection):
    """List actions by id."""

    _: KW_ONLY
    state: Annotated[str, read_as(State), AnyCase] | None = None
    status: Annotated[StatusGiven | None, Field(description="Of the last run.")] = None
    stale: Annotated[bool, Field(description="Only those that are overdue, and not running.")] = (
        False
    )
    untold: Annotated[
        bool, Field(description="Only those that need someone, and have no channel.")
    ] = False

    @classmethod
    def page_of(cls, item: Any) -> Any:
        return ActionPage

    def shows(self, view: ActionView) -> bool:
        if (self.stale and view.stale_since is None) or (self.untold and not view.untold):
            return False
        return self.state in (None, view.state) and self.status in (None, view.last_run_status)


@verb("GET", "/actions/{action_id}")
class GetAction(ById, Verb[ActionView]):
    """Get an action."""


@verb("PATCH", "/actions/{action_id}")
class PatchAction(ById, Verb[ActionView]):
    """Change an action by a JSON merge patch. `grantId` moves it to another grant."""

    body: JsonObject
    dry_run: DryRun = False


@verb("DELETE", "/actions/{action_id}")
class DeleteAction(ById, Verb[Deleted]):
    """Delete an action, cancelling its runs. Its history stays until it expires."""


@verb("GET", "/actions/{action_id}/changes")
class ListChanges(ById, Paged[Change]):
    """List who did what to an action, newest first."""


class MemoryView(Model):
    values: JsonObject


@verb("GET", "/actions/{action_id}/memory")
class GetMemory(ById, Verb[MemoryView]):
    """Get what an action remembers from run to run."""


@verb("DELETE", "/actions/{action_id}/memory", repeatable=lambda it: it.key is None)
class ClearMemory(ById, Verb[MemoryView]):
    """Clear an action's memory, or one key of it, and get what is left."""

    key: MemoryKey = None


@verb("POST", "/actions/{action_id}/pause", body_name="PauseRequest")
class PauseAction(ById, Verb[ActionView]):
    """Pause an action, now or for a window. Slots in a pause are skipped."""

    _: KW_ONLY
    reason: Line = ""
    start: Annotated[When | None, Field(alias="from")] = None
    until: When | None = None
    group: _Group | None = None
    dry_run: DryRun = False


@verb("POST", "/actions/{action_id}/resume", body_name="ResumeRequest")
class ResumeAction(ById, Verb[ActionView]):
    """End the pauses in effect, else those to come. With `group`, only that group's."""

    _: KW_ONLY
    reason: Line = ""
    group: _Group | None = None
    dry_run: DryRun = False


class Triggered(Run):
    run_id: str


@verb("POST", "/actions/{action_id}/trigger", 202, body_name="TriggerRequest", repeatable=True)
class TriggerAction(ById, Verb[Triggered]):
    """Run an action now, paused or not, or as soon as its active run has ended."""

    _: KW_ONLY
    input: Annotated[
        Mapping[str, Any] | None,
        read_as(Input | None),
        Field(description="Merged over the schedule's input."),
    ] = None
    events: Annotated[
        Sequence[Any] | None,
        read_as(Annotated[list[Any], Field(max_length=MAX_GIVEN_EVENTS)] | None),
        storable(MAX_EVENT_BYTES),
        Field(description="The bodies of events for the run, as if its hook had taken them."),
    ] = None
    idempotency_key: IdempotencyKey = None
    dry_run: Annotated[bool, Field(description="Preview, with a handler that can.")] = False


class EventView(Model):
    id: str
    key: str = Field(description="As in a run's `events`.")
    received_at: Time
    bytes: int
    status: Literal["waiting", "filtered", "taken"]
    run_id: str | None
    run_status: RunStatus | None


class HookView(Model):
    hook_url: str
    events: list[EventView] = Field(description="The latest 20, newest first.")


@verb("GET", "/actions/{action_id}/hook")
class GetHook(ById, Verb[HookView]):
    """Get the URL of an action's hook, and its latest events with what became of each."""


@verb("POST", "/actions/{action_id}/hook/rotate")
class RotateHook(ById, Verb[HookView]):
    """Give an action's hook a new URL. The old one stops at once; events that wait are kept."""


class BackfillReply(BackfillView):
    dry_run: bool
    slots_in_range: int
    slots: list[Time] = Field(description="The first 1,000 of those to run.")


_BACKFILL = "/actions/{action_id}/backfill"


@verb("POST", _BACKFILL, 202, 200, body_name="BackfillRequest", repeatable=lambda it: it.dry_run)
class StartBackfill(ById, Verb[BackfillReply]):
    """Run each past slot in a range that has no successful run, in order."""

    start: Annotated[When, Field(alias="from")]
    end: Annotated[When, Field(alias="to")]
    _: KW_ONLY
    force: Annotated[bool, Field(description="Also run the slots that succeeded.")] = False
    dry_run: Annotated[bool, Field(description="Only say what would run.")] = False


@verb("GET", _BACKFILL)
class GetBackfill(ById, Verb[BackfillView]):
    """Get the progress of an action's latest backfill."""


@verb("DELETE", _BACKFILL, repeatable=True)
class CancelBackfill(ById, Verb[BackfillView]):
    """Cancel a backfill, and the run that it has under way."""


class ApplyRequest(Manifest):
    dry_run: bool = False


class FieldChange(Model):
    field: str
    old: Any
    new: Any


class AppliedChange(Model):
    kind: Literal["agent", "action", "quota", "pool"]
    id: str
    change: manifests.Verb
    file: str | None
    fields: list[FieldChange]

    @classmethod
    def of(cls, step: manifests.ApplyStep) -> Self:
        fields = [
            FieldChange(field=name, old=old, new=new) for name, (old, new) in step.fields.items()
        ]
        return cls(
            kind=step.kind, id=step.id, change=step.verb, file=step.origin.file, fields=fields
        )


class ApplyReply(Model):
    project: str | None
    dry_run: bool
    changes: list[AppliedChange]
    unchanged: int
    remaining: int = Field(description="Changes yet to be made. Send the same request again.")
    warnings: list[str]


@verb("POST", "/apply", repeatable=True, max_body_bytes=MAX_BULK_BODY_BYTES)
class Apply(Verb[ApplyReply]):
    """Bring agents and actions into step with their files. One bad document changes nothing."""

    body: ApplyRequest


@verb("POST", "/preview", body_name="PreviewRequest", repeatable=True)
class PreviewSchedule(Verb[Preview]):
    """Say a schedule in words, with its next slots."""

    schedule: Annotated[
        ScheduleGiven, read_as(str | JsonObject), Field(examples=["weekdays at 9:00"])
    ]
    _: KW_ONLY
    timezone: Line | None = None
    after: Annotated[
        str | datetime | None, read_as(Line | None), Field(description="By default, now.")
    ] = None
    count: Annotated[int, Field(ge=1, le=MAX_PREVIEWED)] = 5
