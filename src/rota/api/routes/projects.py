from typing import Any, Literal

from pydantic import Field

from rota.api.routing import MAX_BULK_BODY_BYTES, RouteCall, route
from rota.core.edits.diff import Verb
from rota.core.edits.manifest import Manifest
from rota.core.payloads import JsonObject
from rota.core.summaries import MAX_PREVIEWED, Preview, preview
from rota.core.values import Line, Model


class ApplyRequest(Manifest):
    dry_run: bool = False


class FieldChange(Model):
    field: str
    old: Any
    new: Any


class AppliedChange(Model):
    kind: Literal["agent", "action", "quota", "pool"]
    id: str
    change: Verb
    file: str | None
    fields: list[FieldChange]


class ApplyReply(Model):
    project: str | None
    dry_run: bool
    changes: list[AppliedChange]
    unchanged: int
    remaining: int = Field(description="Changes yet to be made. Send the same request again.")
    warnings: list[str]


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
