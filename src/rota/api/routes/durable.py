from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rota.api.paging import PageQuery, page, place_of
from rota.api.routing import RouteCall, route
from rota.contract.runs import AnsweredApproval, LogPiece, StepView
from rota.contract.verbs import Page
from rota.core.entities.run import Run
from rota.core.entities.step import Approval, Signal, answer_of
from rota.core.errors import refused_at
from rota.core.limits import MAX_INPUT_BYTES
from rota.core.payloads import to_json
from rota.core.values import Id, Line, Model, check_id, storable

_RUN = "/actions/{action_id}/runs/{run_id}"
_StepStatus = Literal["finished", "waiting", "timed_out", "failed", "unfinished"]
_Key = Annotated[Line | None, Field(description="The same key again does nothing more.")]


class LogQuery(PageQuery):
    after: str = Field("", pattern=r"^[0-9]{0,17}(~[0-9]{0,15})?$")


class SignalRequest(Model):
    data: Annotated[Any, storable(MAX_INPUT_BYTES)] = Field(default_factory=dict)
    idempotency_key: _Key = None


class RerunRequest(Model):
    start: Line | None = Field(None, alias="from", description="A step's name.")
    fresh: bool = False
    idempotency_key: _Key = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.fresh and self.start is not None:
            raise ValueError("give `from` or `fresh`, not both")
        return self


class ApprovalQuery(PageQuery):
    action: Id | None = None


class AnswerRequest(Model):
    note: str = Field("", max_length=2000)


@route("GET", f"{_RUN}/steps")
def list_steps(call: RouteCall, action_id: str, run_id: str, query: PageQuery) -> Page[StepView]:
    """List a run's saved steps and its waits, in the order in which they began."""
    after, ref = place_of(call, query) or "", call.caller.ref(action_id)
    run = call.operations.history.run(ref, run_id)
    placed = (
        (f"{step.order:09}{path}", path, step)
        for path, step in call.operations.durable.steps(ref, run_id)
    )
    views = (
        (place, StepView.of(path, step, run, call.now()))
        for place, path, step in placed
        if place > after
    )
    return page(call, query, views)


@route("GET", f"{_RUN}/logs")
def list_log(call: RouteCall, action_id: str, run_id: str, query: LogQuery) -> Page[LogPiece]:
    """List what each of a run's attempts printed, in pieces, oldest first."""
    after = place_of(call, query) or query.after
    pieces = call.operations.durable.log(call.caller.ref(action_id), run_id, after)
    return page(call, query, ((name, LogPiece(id=name, **piece)) for name, piece in pieces))


@route("POST", f"{_RUN}/signals/{{name}}")
def send_signal(
    call: RouteCall, action_id: str, run_id: str, name: str, body: SignalRequest
) -> Run:
    """Send a run a signal. One that comes before its wait is kept."""
    with refused_at("name"):
        check_id(name)
    signal = Signal(name=name, data=to_json(body.data), at=call.now())
    call.operations.durable.signal(call.caller, action_id, run_id, signal, body.idempotency_key)
    return call.operations.history.run(call.caller.ref(action_id), run_id)


@route("POST", f"{_RUN}/rerun", 202)
def rerun(call: RouteCall, action_id: str, run_id: str, body: RerunRequest) -> Run:
    """Start a new run with an ended one's slot, input and saved steps, and today's config."""
    new_id = call.operations.durable.rerun(
        call.caller, action_id, run_id, start=body.start, fresh=body.fresh, key=body.idempotency_key
    )
    return call.operations.history.run(call.caller.ref(action_id), new_id)


@route("GET", "/approvals")
def list_approvals(call: RouteCall, query: ApprovalQuery) -> Page[Approval]:
    """List the questions that wait for an answer, across actions, oldest first."""
    approvals = call.operations.approvals.open(call.user, query.action, place_of(call, query))
    return page(call, query, approvals)


@route("POST", "/approvals/{approval_id}/approve")
def approve(call: RouteCall, approval_id: str, body: AnswerRequest) -> AnsweredApproval:
    """Answer yes."""
    return _answer(call, approval_id, True, body.note)


@route("POST", "/approvals/{approval_id}/reject")
def reject(call: RouteCall, approval_id: str, body: AnswerRequest) -> AnsweredApproval:
    """Answer no."""
    return _answer(call, approval_id, False, body.note)


def _answer(call: RouteCall, approval_id: str, approved: bool, note: str) -> AnsweredApproval:
    step = call.operations.approvals.answer(call.caller, approval_id, approved=approved, note=note)
    answer = answer_of(step)
    return AnsweredApproval(
        **dict(step.approval or {}),
        approved=answer.approved,
        note=answer.note,
        by=answer.by,
        answered_at=step.finished_at,
    )
