"""What the handlers that write a document share: one document a run, however often it is tried."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field, StringConstraints

from rota.core.entities.agent import Channels
from rota.core.entities.draft import MAX_DOCUMENT_CHARACTERS, Document
from rota.core.ids import timed_id
from rota.core.payloads import JsonObject, clip, to_json
from rota.core.text import short_line
from rota.core.values import Large, Line, Model
from rota.delivery import markdown
from rota.models.answers import is_silence
from rota.models.asking import MAX_ANSWER_TOKENS, Reply
from rota.sdk.context import Context, events_of
from rota.sdk.deliver import publish
from rota.sdk.runtime import Runtime
from rota.timing import format_time, load_zone

MAX_TEXT_CHARACTERS = 240
MAX_ERROR_CHARACTERS = 600

# Of the copy in the result, which the next run is shown. It fits in `lastRunResult`.
MAX_ANSWER_BYTES = 7000

_CUT_SHORT = "(The answer was cut short.)"

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]


class DocumentConfig(Model):
    title: Line = ""
    deliver: Channels = Field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Writing:
    title: str
    # Empty if there is nothing to say. Then no document is made, and nothing is sent.
    content: str
    result: JsonObject
    period_start: datetime | None = None
    period_end: datetime | None = None


def document_id(ctx: Context, runtime: Runtime) -> str:
    return timed_id(runtime.job.started_at, ctx.idempotency_key)


class _Written(Model):
    document: Document | None
    result: JsonObject


def write_once(
    ctx: Context, runtime: Runtime, config: DocumentConfig, write: Callable[[], Writing]
) -> JsonObject:
    """Write the run's document, as a step; then deliver it, and give the run's result."""
    if ctx.dry_run:
        preview = write()
        return {"documentId": None, **preview.result, "markdown": preview.content}

    def save() -> _Written:
        # This is how an attempt by the first release left its work.
        result = (
            runtime.workspace.note(f"result:{document_id(ctx, runtime)}")
            if ctx.attempt > 1
            else None
        )
        if result is not None and (
            document := runtime.workspace.document(document_id(ctx, runtime))
        ):
            return _Written(document=document, result=result)
        writing = write()
        saved = (
            runtime.workspace.save_document(_document(ctx, runtime, writing))
            if writing.content
            else None
        )
        return _Written(document=saved, result=writing.result)

    written = runtime.steps.named("write", save)
    if written.document is None:
        return {"documentId": None, **written.result, "deliveredTo": []}
    published = publish(runtime, written.document, config.deliver)
    delivered = [each.channel for each in published.deliveries if each.delivered]
    return {"documentId": published.id, **written.result, "deliveredTo": delivered}


def _document(ctx: Context, runtime: Runtime, writing: Writing) -> Document:
    return Document(
        id=document_id(ctx, runtime),
        agent_id=runtime.agent.id,
        type=runtime.job.handler,
        title=writing.title,
        content=writing.content,
        action_id=ctx.action_id,
        run_id=ctx.run_id,
        created_at=ctx.now(),
        period_start=writing.period_start,
        period_end=writing.period_end,
    )


def _local(runtime: Runtime, time: datetime) -> datetime:
    """In the schedule's own zone, which is its reader's."""
    return time.astimezone(load_zone(runtime.job.timezone))


def dated_title(runtime: Runtime, config: DocumentConfig, kind: str, time: datetime) -> str:
    day = _local(runtime, time)
    name = config.title or f"{runtime.agent.name or runtime.agent.id}: {kind}"
    return f"{short_line(name, 200)}, {day.day} {day:%b %Y}"


def plain(text: str, characters: int = MAX_TEXT_CHARACTERS) -> str:
    return markdown.text(short_line(text, characters))


def moment(runtime: Runtime, time: datetime) -> str:
    time = _local(runtime, time)
    return f"{time.day} {time:%b %Y %H:%M %Z}"


def section(
    heading: str, items: Sequence[str], room: int, *, total: int | None = None, rest: str = ""
) -> str:
    """A list in at most `room` characters, which says how many of `total` it leaves out."""
    total = len(items) if total is None else total
    if not total:
        return ""

    def ending(left_out: int) -> str:
        return f"\n\nAnd {left_out:,} more{rest}." if left_out else ""

    room -= len(f"## {heading}\n") + len(ending(total))
    shown = []
    for item in items:
        room -= len(f"\n- {item}")
        if room < 0:
            break
        shown.append(f"\n- {item}")
    return f"## {heading}\n{''.join(shown)}{ending(total - len(shown))}"


def joined(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


class AnswerConfig(DocumentConfig):
    max_tokens: Annotated[int, Large] = Field(
        2000, ge=1, le=MAX_ANSWER_TOKENS, description="The longest answer."
    )


def briefing(ctx: Context, runtime: Runtime) -> JsonObject:
    data: JsonObject = {"scheduledFor": format_time(ctx.slot)}
    if runtime.job.timezone != "UTC":
        slot = _local(runtime, ctx.slot).isoformat(timespec="seconds")
        data = {"scheduledFor": slot, "timezone": runtime.job.timezone}
    if ctx.input != {}:
        data["input"] = ctx.input
    data |= events_of(ctx)
    if said := _last_said(ctx):
        data["previousResult"] = said
    return data


def written_up(ctx: Context, answer: Reply) -> tuple[str, JsonObject]:
    """The document's content, which is empty if there is nothing to say; and the run's result."""
    if is_silence(answer.text):
        # The next run is shown what was last said, so that a watcher does not say it again.
        last = {"previousAnswer": said} if (said := _last_said(ctx)) else {}
        return "", {"answer": "", "cutShort": False, **last}
    kept = answer.text[: MAX_DOCUMENT_CHARACTERS - len(joined(".", _CUT_SHORT))]
    cut_short = answer.cut_short or kept != answer.text
    result = {"answer": clip(kept, MAX_ANSWER_BYTES), "cutShort": cut_short}
    return joined(kept, _CUT_SHORT if cut_short else ""), result


def _last_said(ctx: Context) -> str:
    match ctx.previous_result:
        case {"previousAnswer": str(answer)} | {"answer": str(answer)}:
            return clip(answer, MAX_ANSWER_BYTES)
        case None:
            return ""
        case imported:
            return clip(to_json(imported), MAX_ANSWER_BYTES)
