"""Runs: those that were and will be, what is inside one, and the questions that they ask."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from heapq import heappop, heappush
from itertools import count
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from rota.contract.actions import StatusGiven
from rota.contract.verbs import (
    ById,
    IdempotencyKey,
    Paged,
    Selection,
    Verb,
    When,
    WhenOrHowLong,
    read_as,
    verb,
)
from rota.core.entities.run import Run, Trigger
from rota.core.entities.step import Approval, Step, StepKind, answer_of, parent_of
from rota.core.entities.transcript import CallRecord, Repeated, Said, Transcript, Usage
from rota.core.explain import Explanation
from rota.core.limits import KB, MAX_INPUT_BYTES, MAX_SHOWN_RESULT_BYTES
from rota.core.payloads import JsonObject, clip
from rota.core.spending import Grouping
from rota.core.summaries import Stats, Upcoming
from rota.core.values import AnyCase, Id, Line, Model, Time, storable
from rota.timing import zone_name

MAX_SHOWN_CALL_CHARACTERS = 500_000

_RUN = "/actions/{action_id}/runs/{run_id}"
_StepStatus = Literal["finished", "waiting", "timed_out", "failed", "unfinished"]
_Bound = Annotated[
    str | datetime | timedelta,
    read_as(str),
    Field(max_length=100, examples=["1d", "yesterday", "2027-01-04T14:00:00Z"]),
]
_Zone = Annotated[
    Annotated[Line, AfterValidator(zone_name)] | None,
    Field("UTC", description="For a time that names none."),
]

MAX_NOTE_CHARACTERS = 2000


@dataclass(eq=False, repr=False)
class OfRun:
    action_id: str
    run_id: str


@dataclass(eq=False, repr=False, kw_only=True)
class RunFilter:
    status: StatusGiven | None = None
    trigger: Annotated[str, read_as(Trigger), AnyCase] | None = None

    def shows(self, run: Run) -> bool:
        return self.status in (None, run.status) and self.trigger in (None, run.trigger)


@dataclass(eq=False, repr=False, kw_only=True)
class AcrossActions(Selection):
    action: Id | None = None


@verb("GET", "/actions/{action_id}/runs")
class ListRuns(ById, RunFilter, Paged[Run]):
    """List an action's runs and skipped slots, newest slot first."""

    _: KW_ONLY
    deleted: Annotated[bool, Field(description="Answer even if the action has been deleted.")] = (
        False
    )


@verb("GET", "/runs")
class ListAllRuns(RunFilter, Paged[Run], AcrossActions):
    """List the runs and skipped slots of all of the user's actions, newest slot first."""

    _: KW_ONLY
    timezone: _Zone = None
    since: Annotated[_Bound | None, Field(description="The earliest slot, or how long ago.")] = None
    until: Annotated[_Bound | None, Field(description="The latest slot, or how long ago.")] = None


@verb("GET", "/agenda")
class ListAgenda(Paged[Upcoming], AcrossActions):
    """List the coming slots of all of the user's actions, the soonest first."""

    _: KW_ONLY
    timezone: _Zone = None
    after: Annotated[_Bound | None, Field(description="By default, now.")] = None
    until: Annotated[
        _Bound | None, Field("1d", description="The latest slot, or how far ahead.")
    ] = None


@verb("GET", "/stats")
class GetStats(AcrossActions, Verb[Stats]):
    """Sum up the runs of a period, for each agent and action."""

    _: KW_ONLY
    since: Annotated[WhenOrHowLong | None, Field("30d", description="A time, or how long ago.")] = (
        None
    )
    by: Annotated[
        Annotated[str, read_as(Grouping), AnyCase] | None,
        Field(description="Group what was spent by model, day, action or agent."),
    ] = None


@verb("GET", "/actions/{action_id}/why")
class ExplainSlot(ById, Verb[Explanation]):
    """Say what became of the slot at, or last before, a time; by default, the latest slot."""

    at: When | None = None
    run: Annotated[Line | None, Field(description="Tell of this run, or child, instead.")] = None


class Failure(Run):
    user_id: str


@verb("GET", "/failures", for_operators=True)
class ListFailures(Paged[Failure]):
    """List the failed runs of all users in the last two weeks, the latest first."""


@verb("GET", _RUN)
class GetRun(OfRun, Verb[Run]):
    """Get a run."""


@verb("POST", f"{_RUN}/cancel", repeatable=True)
class CancelRun(OfRun, Verb[Run]):
    """Cancel a run. A handler is asked to stop, and killed ten seconds later."""


@verb("GET", f"{_RUN}/children")
class ListChildren(OfRun, Paged[Run]):
    """List a run's children, in the order of its steps and of their items."""

    _: KW_ONLY
    status: StatusGiven | None = None

    def shows(self, run: Run) -> bool:
        return self.status in (None, run.status)


class StepView(Model):
    id: str
    parent: str | None = Field(description="The id of the step that it is inside.")
    name: str
    kind: StepKind
    status: _StepStatus = Field(description="A wait is `unfinished` if its run ended first.")
    arguments: JsonObject | None = Field(None, description="By name; long ones are cut short.")
    result: Any = Field(description="A very long one is the start of its JSON, as text.")
    error: str | None = Field(None, description="What it raised, if it has failed.")
    model: str | None = Field(None, description="That of its last model call, if it made any.")
    usage: Usage | None = Field(None, description="Of its own model calls, in all its tries.")
    started_at: Time
    finished_at: Time | None
    duration_seconds: float | None
    until: Time | None

    @classmethod
    def of(cls, path: str, step: Step, run: Run, now: datetime) -> Self:
        ended = step.finished_at if step.has_finished(run.finished_at or now) else None
        while_open: _StepStatus = "unfinished" if run.finished_at else "waiting"
        while_open = "failed" if step.error and step.kind == "step" else while_open
        fits = len(step.result.encode()) <= MAX_SHOWN_RESULT_BYTES
        return cls(
            id=path,
            parent=parent_of(path) or None,
            name=step.name,
            kind=step.kind,
            status="timed_out" if step.timed_out else "finished" if ended else while_open,
            arguments=step.arguments,
            result=json.loads(step.result) if fits else clip(step.result, KB),
            error=step.error,
            model=step.calls[-1].model if step.calls else None,
            usage=sum((each.usage for each in step.calls), Usage()) if step.calls else None,
            started_at=step.started_at,
            finished_at=ended,
            duration_seconds=max(0, (ended - step.started_at).total_seconds()) if ended else None,
            until=step.until,
        )


@verb("GET", f"{_RUN}/steps")
class ListSteps(OfRun, Paged[StepView]):
    """List a run's saved steps and its waits, in the order in which they began."""


class CallView(Model):
    """One model call. Its prompt is the messages that it repeats, and then its own."""

    number: int
    step: str = Field(description="The name of the step that made it.")
    at: Time
    model: str
    usage: Usage
    repeats: int = Field(description="How many messages of an earlier call its prompt begins with.")
    repeats_call: int | None = Field(description="That call's number.")
    prompt: list[Said] = Field(description="Empty if the agent keeps no prompts.")
    reply: Said | None
    error: str | None

    @classmethod
    def all_of(cls, steps: Iterable[Step]) -> Iterator[Self]:
        transcript, numbers = Transcript(()), dict[str, int]()
        for number, (call, name) in enumerate(_as_they_ended(steps, transcript), 1):
            transcript.add(call)
            numbers[call.id] = number
            first = next(iter(call.prompt), None)
            base = first if isinstance(first, Repeated) and not first.start else Repeated("", 0, 0)
            own = _within_a_page(transcript.messages[call.id][base.end :])
            yield cls(
                number=number,
                step=name,
                at=call.at,
                model=call.model,
                usage=call.usage,
                repeats=base.end,
                repeats_call=numbers.get(base.call),
                prompt=own[:-1] if call.reply else own,
                reply=own[-1] if call.reply else None,
                error=call.error,
            )


def _as_they_ended(
    steps: Iterable[Step], transcript: Transcript
) -> Iterator[tuple[CallRecord, str]]:
    """Calls, each with its step's name, for which no more steps are read than they need.

    Steps come as they began, so a call waits for any that ended sooner, and for what it refers to.
    """
    waiting: list[tuple[int, int, CallRecord, str]] = []
    seen, last = count(), 0
    for step in steps:
        transcript.learn(step.result)
        for call in step.calls:
            heappush(waiting, (call.number, next(seen), call, step.name))
        while waiting and waiting[0][0] <= last + 1 and transcript.knows(waiting[0][2]):
            last, _, call, name = heappop(waiting)
            yield call, name
    yield from ((call, name) for *_, call, name in sorted(waiting))


def _within_a_page(messages: list[Said]) -> list[Said]:
    if sum(each.size for each in messages) <= MAX_SHOWN_CALL_CHARACTERS:
        return messages
    share = MAX_SHOWN_CALL_CHARACTERS // len(messages)
    return [each.cut_to(share) for each in messages]


@verb("GET", f"{_RUN}/transcript")
class ListTranscript(OfRun, Paged[CallView]):
    """List a run's model calls as they ended, each with its prompt, its reply and its cost."""


class LogPiece(Model):
    id: str = Field(description="Give it as `after` to get only what has been printed since.")
    attempt: int
    at: Time
    text: str


@verb("GET", f"{_RUN}/logs")
class ListLog(OfRun, Paged[LogPiece]):
    """List what each of a run's attempts printed, in pieces, oldest first."""

    _: KW_ONLY
    after: Annotated[str | None, Field("", pattern=r"^[0-9]{0,17}(~[0-9]{0,15})?$")] = None


@verb("POST", f"{_RUN}/signals/{{name}}", body_name="SignalRequest", repeatable=True)
class SendSignal(OfRun, Verb[Run]):
    """Send a run a signal. One that comes before its wait is kept."""

    name: str
    data: Annotated[Any, storable(MAX_INPUT_BYTES), Field(default_factory=dict)] = None
    _: KW_ONLY
    idempotency_key: IdempotencyKey = None


@verb("POST", f"{_RUN}/rerun", 202, body_name="RerunRequest", repeatable=True)
class Rerun(OfRun, Verb[Run]):
    """Start a new run with an ended one's slot, input and saved steps, and today's config."""

    _: KW_ONLY
    from_step: Annotated[Line | None, Field(alias="from", description="A step's name.")] = None
    fresh: bool = False
    idempotency_key: IdempotencyKey = None


class ApprovalView(Approval):
    url: str = Field(description="A page on which whoever has this link can answer, once.")


@verb("GET", "/approvals")
class ListApprovals(Paged[ApprovalView]):
    """List the questions that wait for an answer, across actions, oldest first."""

    _: KW_ONLY
    action: Id | None = None


class AnsweredApproval(ApprovalView):
    approved: bool
    note: str
    by: str | None
    answered_at: Time | None

    @classmethod
    def of(cls, step: Step, url: str) -> Self:
        answer = answer_of(step)
        return cls(
            **dict(step.approval or {}),
            url=url,
            approved=answer.approved,
            note=answer.note,
            by=answer.by,
            answered_at=step.finished_at,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class Answering(ById):
    note: Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)] = ""


@verb("POST", "/approvals/{approval_id}/approve", body_name="AnswerRequest", repeatable=True)
class Approve(Answering, Verb[AnsweredApproval]):
    """Answer yes."""


@verb("POST", "/approvals/{approval_id}/reject", body_name="AnswerRequest", repeatable=True)
class Reject(Answering, Verb[AnsweredApproval]):
    """Answer no."""
