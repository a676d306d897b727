from pydantic import Field

from rota.api.routing import MAX_BULK_BODY_BYTES, RouteCall, route
from rota.contract.actions import AppliedChange, ApplyReply, ApplyRequest, FieldChange
from rota.core.payloads import JsonObject
from rota.core.summaries import MAX_PREVIEWED, Preview, preview
from rota.core.values import Line, Model


class PreviewRequest(Model):
    schedule: str | JsonObject = Field(examples=["weekdays at 9:00"])
    timezone: Line | None = None
    after: Line | None = Field(None, description="By default, now.")
    count: int = Field(5, ge=1, le=MAX_PREVIEWED)


@route("POST", "/apply", max_body_bytes=MAX_BULK_BODY_BYTES)
def apply(call: RouteCall, body: ApplyRequest) -> ApplyReply:
    """Bring agents and actions into step with their files. One bad document changes nothing."""
    applied = call.operations.applier.apply(call.caller, body, dry_run=body.dry_run)
    changes = [
        AppliedChange(
            kind=step.kind,
            id=step.id,
            change=step.verb,
            file=step.origin.file,
            fields=[
                FieldChange(field=name, old=old, new=new)
                for name, (old, new) in step.fields.items()
            ],
        )
        for step in applied.steps
    ]
    return ApplyReply(
        project=body.project,
        dry_run=body.dry_run,
        changes=changes,
        unchanged=applied.unchanged,
        remaining=applied.remaining,
        warnings=applied.warnings,
    )


@route("POST", "/preview")
def preview_schedule(call: RouteCall, body: PreviewRequest) -> Preview:
    """Say a schedule in words, with its next slots."""
    return preview(body.schedule, body.timezone, body.after, body.count, call.now())
