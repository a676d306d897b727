from typing import Annotated

from pydantic import Field

from rota.api.routes.actions import DryRun
from rota.api.routing import RouteCall, route
from rota.contract.actions import ActionView, BackfillReply, BackfillView, Triggered
from rota.core import plan as plans
from rota.core.entities.action import Action
from rota.core.errors import NotFound
from rota.core.values import Input, Line, Model

MAX_PREVIEWED_SLOTS = 1000

When = Annotated[
    str,
    Field(
        max_length=100,
        description="With no offset, a day or time is in the schedule's zone if there is one.",
        examples=["2027-01-04T14:00:00Z", "in 3 days", "2h ago", "tomorrow at 9am"],
    ),
]
Group = Annotated[
    str, Field(max_length=200, description="Names a pause that several actions share.")
]


class PauseRequest(Model):
    reason: Line = ""
    start: When | None = Field(None, alias="from")
    until: When | None = None
    group: Group | None = None


class ResumeRequest(Model):
    reason: Line = ""
    group: Group | None = None


class TriggerRequest(Model):
    input: Input | None = Field(None, description="Merged over the schedule's input.")
    idempotency_key: Line | None = Field(None, description="Or the Idempotency-Key header.")
    dry_run: bool = Field(False, description="Preview, with a handler that can.")


class BackfillRequest(Model):
    start: When = Field(alias="from")
    end: When = Field(alias="to")
    force: bool = Field(False, description="Also run the slots that succeeded.")
    dry_run: bool = Field(False, description="Only say what would run.")


@route("POST", "/actions/{action_id}/pause")
def pause(call: RouteCall, action_id: str, body: PauseRequest, query: DryRun) -> ActionView:
    """Pause an action, now or for a window. Slots in a pause are skipped."""
    action = call.operations.controls.pause(
        call.caller,
        action_id,
        reason=body.reason,
        start=body.start,
        until=body.until,
        group=body.group,
        dry_run=query.dry_run,
    )
    return ActionView.of(action, call.now())


@route("POST", "/actions/{action_id}/resume")
def resume(call: RouteCall, action_id: str, body: ResumeRequest, query: DryRun) -> ActionView:
    """End the pauses in effect, else those to come. With `group`, only that group's."""
    action = call.operations.controls.resume(
        call.caller, action_id, body.group, body.reason, dry_run=query.dry_run
    )
    return ActionView.of(action, call.now())


@route("POST", "/actions/{action_id}/trigger", 202)
def trigger(call: RouteCall, action_id: str, body: TriggerRequest) -> Triggered:
    """Run an action now, paused or not, or as soon as its active run has ended."""
    run_id = call.operations.controls.trigger(
        call.caller,
        action_id,
        run_input=body.input,
        key=body.idempotency_key or call.request.headers.get("idempotency-key"),
        dry_run=body.dry_run,
    )
    run = call.operations.history.run(call.caller.ref(action_id), run_id)
    return Triggered(**dict(run), run_id=run_id)


@route("POST", "/actions/{action_id}/backfill", 202, 200)
def start_backfill(call: RouteCall, action_id: str, body: BackfillRequest) -> BackfillReply:
    """Run each past slot in a range that has no successful run, in order."""
    backfills, asked = call.operations.backfills, (action_id, body.start, body.end, body.force)
    if body.dry_run:
        call.status, survey = 200, backfills.preview(call.caller, *asked)
        view = BackfillView.of(survey.backfill, is_running=False)
    else:
        action, survey = backfills.start(call.caller, *asked)
        view = _backfill_of(action)
    return BackfillReply(
        **dict(view),
        dry_run=body.dry_run,
        slots_in_range=survey.slots_in_range,
        slots=survey.to_run[:MAX_PREVIEWED_SLOTS],
    )


@route("GET", "/actions/{action_id}/backfill")
def get_backfill(call: RouteCall, action_id: str) -> BackfillView:
    """Get the progress of an action's latest backfill."""
    return _backfill_of(call.operations.ledger.load(call.caller.ref(action_id)).action)


@route("DELETE", "/actions/{action_id}/backfill")
def cancel_backfill(call: RouteCall, action_id: str) -> BackfillView:
    """Cancel a backfill, and the run that it has under way."""
    return _backfill_of(call.operations.backfills.cancel(call.caller, action_id))


def _backfill_of(action: Action) -> BackfillView:
    if action.backfill is None:
        raise NotFound("backfill", action.id)
    return BackfillView.of(action.backfill, is_running=plans.is_backfilling(action))
