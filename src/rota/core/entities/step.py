"""What a durable run stores beside its action: steps, waits, signals and the config it began with.

A step is named by its path: its own key, after those of the steps that it is inside.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from rota.core.entities.transcript import CallRecord
from rota.core.ids import child_id
from rota.core.payloads import JsonObject, characters_in
from rota.core.secrets import SecretPosition
from rota.core.values import Model, Time

StepKind = Literal["step", "sleep", "approval", "signal", "poll", "children"]
# The path and name of the step that keeps what a handler returned, while a model judges it.
RESULT = "result"


@dataclass(frozen=True, kw_only=True)
class KeptConfig:
    """What a run was given when it saved its first step. Later edits do not reach it."""

    handler: str
    config: JsonObject
    input: Any
    max_duration: timedelta
    step_keys: str
    # Format 2 saved no step that raised, yet a rerun may be asked to start from it.
    failed_step: str | None = None


class Approval(Model):
    """A question that a run has put to a person."""

    id: str
    action_id: str
    run_id: str
    question: str
    data: Any = None
    asked_at: Time
    until: Time


@dataclass(frozen=True)
class Answer:
    """What came of an approval. It is true only if a person approved."""

    approved: bool = False
    timed_out: bool = False
    note: str = ""
    by: str | None = None

    def __bool__(self) -> bool:
        return self.approved


@dataclass(frozen=True)
class TopUp:
    """What a yes to an approval adds to one budget in one period, in its counter's unit."""

    counter: str
    amount: int


@dataclass(frozen=True, kw_only=True)
class MemoryChanges:
    """What a step's body did to memory, for a replay to do again."""

    # JSON text, with its secrets struck out. A large one is stored as its difference from that of
    # the step at `base`: text, and the start and end of each part that it shares.
    text: str = ""
    base: str = ""
    pieces: tuple[str | tuple[int, int], ...] = ()
    secrets: tuple[SecretPosition, ...] = ()
    # Counts from 1, as the run's steps that changed memory finished.
    order: int


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Digests of what a call was given, by which a replay knows it."""

    exact: str
    # For each argument or variable, and each field of an object in one. Times are left out.
    facts: dict[str, str] = field(default_factory=dict)
    times: str = ""
    # Of the names of its functions and classes, which a deploy may change.
    code: str = ""
    # The variables and fields that steps' bodies change.
    changed: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SavedFailure:
    """An error that a step raised and its handler survived."""

    # JSON text, with its secrets struck out.
    text: str
    secrets: tuple[SecretPosition, ...] = ()
    # For a step that was cancelled, as by a timeout: how long after its handler was called.
    cancelled_after: float | None = None


@dataclass(frozen=True)
class Fanout:
    """How the children of one `ctx.call` or `ctx.map` are to run."""

    handler: str
    config: JsonObject
    concurrency: int
    # By default, their parent's.
    pool: str | None


@dataclass(frozen=True)
class Batch:
    """The children of one step."""

    name: str
    size: int

    @property
    def run_id(self) -> str:
        """Their parent. A rerun's step names the old run's until the handler comes to it."""
        return self.name.rpartition(".")[0]

    def ids(self) -> Iterator[str]:
        return (child_id(self.name, index) for index in range(self.size))


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    kind: StepKind = "step"
    # Counts from 1, as the run's steps began.
    order: int
    started_at: datetime
    # None while a wait is open, or a step has only failed or waited.
    # A sleep is saved once, with the time at which it will end.
    finished_at: datetime | None = None
    # JSON text, with its secrets struck out.
    result: str = "null"
    secrets: tuple[SecretPosition, ...] = ()
    # Its function was not declared `async`, but returned something to await.
    awaited: bool = False
    until: datetime | None = None
    timed_out: bool = False
    approval: Approval | None = None
    # Set if it is Rota that asks, for more budget. No call of the handler's is such a step.
    top_up: TopUp | None = None
    batch: Batch | None = None
    # The type of a sleep's argument, and its digest.
    marks: tuple[str, ...] = ()
    memory: MemoryChanges | None = None
    # The attempt that finished it, if that had replayed all the run's earlier steps by then.
    progress_of: int | None = None
    # Format 2 has none, and knew a call by its path alone.
    identity: Identity | None = None
    # Other threads or tasks were at work, so calls may come in another order in a replay.
    crowded: bool = False
    # In a rerun: it had finished before a wait of the run that it comes from.
    settled: bool = False
    # A replay raises each in turn, before the call gets its result or is made again.
    failures: tuple[SavedFailure, ...] = ()
    # Its latest error, survived or not.
    error: str | None = None
    # Only for showing: cut to size, and with its secrets struck out for good.
    arguments: JsonObject | None = None
    # The model calls that its body has made, in all its tries.
    calls: tuple[CallRecord, ...] = ()

    @property
    def is_model_call(self) -> bool:
        return bool(self.calls) and any(each.is_step for each in self.calls)

    @property
    def size(self) -> int:
        size = characters_in(self.result)
        if self.memory:
            size += sum(map(characters_in, [self.memory.text, *map(str, self.memory.pieces)]))
        for failure in self.failures:
            size += characters_in(failure.text)
        for call in self.calls:
            size += call.size
        return size

    def has_finished(self, now: datetime) -> bool:
        return self.finished_at is not None and (self.kind != "sleep" or self.finished_at <= now)


@dataclass(frozen=True, kw_only=True)
class Signal:
    name: str
    data: str  # JSON text
    at: datetime


def answer_of(approval: Step) -> Answer:
    return Answer(**json.loads(approval.result))


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def ancestors_of(path: str) -> Iterator[str]:
    while path := parent_of(path):
        yield path
