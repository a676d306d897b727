"""A run as its history shows it; and one attempt at it, from its job to its outcome."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from rota.core.entities.access import SkipReason
from rota.core.entities.agent import Agent
from rota.core.entities.definition import Expectations
from rota.core.entities.event import StoredEvent
from rota.core.entities.memory import Edits, Whose
from rota.core.entities.transcript import Usage as Usage
from rota.core.ids import ActionRef
from rota.core.payloads import JsonObject
from rota.core.text import counted
from rota.core.values import Model, Time
from rota.timing import format_time

Trigger = Literal["schedule", "manual", "backfill", "child", "event"]
RunStatus = Literal[
    "pending", "running", "succeeded", "failed", "timed_out", "cancelled", "terminated", "skipped"
]

FAILURES: frozenset[RunStatus] = frozenset({"failed", "timed_out"})


class AttemptError(Model):
    attempt: int
    at: Time
    error: str


class WaitingFor(Model):
    """What a pending run waits for. It holds no worker meanwhile."""

    kind: Literal["sleep", "approval", "signal", "poll", "pool", "budget", "children"]
    until: Time | None = Field(None, description="When the wait ends, or times out.")
    name: str | None = Field(None, description="Of the signal, poll, pool, budget or handler.")
    approval_id: str | None = None
    question: str | None = None
    next_look_at: Time | None = None
    others: int = Field(0, description="How many more waits it has, in other tasks or threads.")

    def in_words(self, time_text: Callable[[datetime], str] = format_time) -> str:
        """Words that can follow "The run"."""
        name = self.name
        where = f"in the pool {name}" if name else "under the quota max_concurrent_runs"
        doing = {
            "sleep": "sleeps",
            "approval": f"waits for approval {self.approval_id}",
            "signal": f"waits for the signal {name}",
            "poll": f"waits for the poll {name}",
            "pool": f"waits for a permit {where}",
            "children": f"waits for the children of its step {name}",
            "budget": "waits for room in its budget",
        }[self.kind]
        clauses = [f"{doing} until {time_text(self.until)}" if self.until else doing]
        if self.next_look_at:
            clauses.append(f"looks again at {time_text(self.next_look_at)}")
        if self.others:
            clauses.append(f"has {counted(self.others, 'more wait')}")
        if self.question:
            clauses.append(f"asks: {self.question}")
        return "; it ".join(clauses)


class Wait(Model):
    """One wait of a handler that has unwound."""

    shown: WaitingFor
    # The path and order of the step that holds it, if one does.
    step: str = ""
    order: int = 0
    # Whether the handler has something to stop if the run is cancelled.
    cleans_up: bool = False
    # The children that it is for.
    batch: str = ""


@dataclass(frozen=True, slots=True)
class Children:
    """A run's children. One that has ended in any other way than success has `failed`."""

    __pydantic_config__ = Model.model_config

    total: int = 0
    succeeded: int = 0
    failed: int = 0

    @classmethod
    def of(cls, ended: "Run") -> "Children":
        return cls(succeeded=1) if ended.status == "succeeded" else cls(failed=1)

    def __add__(self, other: "Children") -> "Children":
        return Children(
            self.total + other.total, self.succeeded + other.succeeded, self.failed + other.failed
        )

    def __str__(self) -> str:
        return f"{self.succeeded:,} of {self.total:,} succeeded, and {self.failed:,} failed"

    @property
    def have_ended(self) -> bool:
        return self.succeeded + self.failed >= self.total

    def orphaned(self) -> "Children":
        """Once their parent has ended, those that are left will never succeed."""
        return Children(self.total, self.succeeded, self.total - self.succeeded)


class Run(Model):
    """One row of history: a run, or a range of slots that did not run for one reason."""

    id: str
    action_id: str
    agent_id: str | None = None
    trigger: Trigger
    slot: Time
    last_slot: Time | None = None
    status: RunStatus
    reason: SkipReason | None = None
    count: int = 1
    attempts: int = 0
    started_at: Time | None = None
    finished_at: Time | None = None
    delay_seconds: float | None = Field(None, description="Past its slot and jitter.")
    duration_seconds: float | None = None
    seconds_in_line: float | None = Field(None, description="Spent waiting for a permit in a pool.")
    retry_at: Time | None = None
    waiting_for: WaitingFor | None = None
    result: Any = None
    error: str | None = None
    attempt_errors: tuple[AttemptError, ...] = ()
    detail: str | None = Field(None, description="Why it was skipped, or is waiting.")
    blocked_by: str | None = Field(None, description="The run that an overlapping slot met.")
    input: Any = Field(None, description="An object; but a child's may be any JSON value.")
    events: tuple[str, ...] = Field((), description="The keys of the events that it took.")
    rerun_of: str | None = None
    dry_run: bool = False
    usage: Usage = Field(Usage(), description="With that of its children.")
    children: Children | None = None
    log: str = ""

    def cancelled(self, why: str, at: datetime) -> "Run":
        return self.model_copy(update={"status": "cancelled", "error": why, "finished_at": at})

    def with_children(self, ended: Children, usage: Usage) -> "Run":
        children = (self.children or Children()) + ended
        children = children.orphaned() if self.finished_at else children
        return self.model_copy(update={"children": children, "usage": self.usage + usage})


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that a handler's process is told."""

    user: str
    action_id: str
    run_id: str
    handler: str
    config: JsonObject
    input: Any
    agent: Agent | None
    trigger: Trigger
    slot: datetime
    attempt: int
    last_attempt: bool
    idempotency_key: str
    # Of the first attempt, so that ids made from it are the same in a retry.
    started_at: datetime
    deadline: datetime
    # Of the whole run, by its `max_duration`.
    ends_by: datetime
    grant_id: str
    expect: Expectations | None = None
    # The schedule's, for a time that names none.
    timezone: str = "UTC"
    events: tuple[StoredEvent, ...] = ()
    project: str | None = None
    # The only folder from which files may be read as sources.
    folder: str | None = None
    depth: int = 0
    dry_run: bool = False
    checkpoint: JsonObject | None = None
    previous_run_id: str | None = None
    # Set if the run may have saved steps. Their idempotency keys are made from it.
    step_keys: str | None = None
    began_in_format_2: bool = False
    # The run was cancelled while it waited, and is resumed only to stop what it had started.
    stopping: bool = False
    # Of a child: its lane's id, and the idempotency key of the run whose budget it shares.
    lane: str | None = None
    budget_key: str | None = None
    # If the run is traced, the ids of its trace and of this attempt's span.
    trace: tuple[int, int] | None = None

    @property
    def ref(self) -> ActionRef:
        return ActionRef(self.user, self.action_id)

    @property
    def holder(self) -> ActionRef:
        """The item in which its run is live."""
        return ActionRef(self.user, self.lane or self.action_id)


OutcomeKind = Literal[
    "succeeded",
    "failed",  # for good
    "try_again",  # the handler asked, or its process or worker died
    "timed_out",
    "over_quota",
    "suspended",  # until the first of its waits ends, or not at all if `after` is set
    "postponed",  # the handler was not called
]


@dataclass(frozen=True)
class Outcome:
    kind: OutcomeKind
    result: Any = None
    error: str | None = None
    after: timedelta | None = None
    waits: tuple[Wait, ...] = ()
    # The handler replayed every earlier saved step, and then finished a new one.
    progressed: bool = False
    # The limit that turned it away is that of one run, so no wait would help.
    is_too_large: bool = False
    # When the run last delivered or drafted, if its action expects news.
    news_at: datetime | None = None
    # Of a success, to be kept in the commit that ends the run.
    memory: dict[Whose, Edits] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    log: str = ""
    # The worker adds these: what the job was given, and the size of the attempt's stored log.
    input: Any = None
    ends_by: datetime | None = None
    logged: int = 0
    # Set in one that is saved as it comes, and folded into the history later.
    ended_at: datetime | None = None
