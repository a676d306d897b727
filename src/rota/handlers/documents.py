"""What the handlers that write a document share: one document a run, however often it is tried."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, TypeVar

from pydantic import Field, StringConstraints

from rota.core.entities.agent import Channels, Document
from rota.core.ids import timed_id
from rota.core.payloads import JsonObject
from rota.core.text import short_line
from rota.core.values import Line, Model
from rota.sdk.context import Context
from rota.sdk.deliver import publish
from rota.sdk.runtime import Runtime
from rota.timing import load_zone

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]


class DocumentConfig(Model):
    title: Line = ""
    deliver: Channels = Field(default_factory=list)


class Writing(Model):
    # None if there is nothing to say. Then nothing is stored, and nothing is sent.
    document: Document | None
    result: JsonObject


ConfigT = TypeVar("ConfigT", bound=DocumentConfig)


def write_once(
    write: Callable[[Context, Runtime, ConfigT], Writing],
    ctx: Context,
    runtime: Runtime,
    config: ConfigT,
) -> JsonObject:
    """Write the run's document, as a step; then deliver it, and give the run's result."""
    if ctx.dry_run:
        preview = write(ctx, runtime, config)
        content = preview.document and preview.document.content
        return {"documentId": None, **preview.result, "markdown": content}

    def save() -> Writing:
        workspace, name = runtime.workspace, document_id(runtime)
        # This is how an attempt by the first release left its work.
        result = workspace.note(f"result:{name}") if ctx.attempt > 1 else None
        if result is not None and (document := workspace.document(name)):
            return Writing(document=document, result=result)
        writing = write(ctx, runtime, config)
        saved = writing.document and workspace.save_document(writing.document)
        return Writing(document=saved, result=writing.result)

    written = runtime.steps.named("write", save)
    published = written.document and publish(runtime, written.document, config.deliver)
    return result_with(published, written.result)


def result_with(document: Document | None, result: JsonObject) -> JsonObject:
    """A run's result, with what became of its document. Only an agent keeps one."""
    kept = document.id if document and document.agent_id else None
    deliveries = document.deliveries if document else ()
    delivered = [each.channel for each in deliveries if each.delivered]
    return {"documentId": kept, **result, "deliveredTo": delivered}


def document_id(runtime: Runtime) -> str:
    return timed_id(runtime.job.started_at, runtime.job.idempotency_key)


def new_document(
    runtime: Runtime,
    title: str,
    content: str,
    period_start: datetime | None = None,
    period_end: datetime | None = None,
) -> Document:
    return Document(
        id=document_id(runtime),
        agent_id=runtime.agent.id,
        type=runtime.job.handler,
        title=title,
        content=content,
        action_id=runtime.job.action_id,
        run_id=runtime.job.run_id,
        created_at=runtime.host.clock.now(),
        period_start=period_start,
        period_end=period_end,
    )


def local_time(runtime: Runtime, time: datetime) -> datetime:
    """In the schedule's own zone, which is its reader's."""
    return time.astimezone(load_zone(runtime.job.timezone))


def dated_title(runtime: Runtime, config: DocumentConfig, kind: str, time: datetime) -> str:
    day = local_time(runtime, time)
    name = config.title or f"{runtime.agent.name or runtime.agent.id}: {kind}"
    return f"{short_line(name, 200)}, {day.day} {day:%b %Y}"
