"""What `prompt` and `agent` share: what the model is told of the run, and what its answer makes."""

from typing import Annotated

from pydantic import Field, StringConstraints

from rota.core.entities.draft import MAX_DOCUMENT_CHARACTERS
from rota.core.payloads import JsonObject, clip, to_json
from rota.core.values import Large
from rota.handlers.writing.document import DocumentConfig, joined, local
from rota.ports.model import Completion
from rota.sdk.context import Context
from rota.sdk.model import MAX_ANSWER_TOKENS, is_silence
from rota.timing import format_time

# Of the copy in the result, which the next run is shown. It fits in `lastRunResult`.
MAX_ANSWER_BYTES = 7000

_CUT_SHORT = "(The answer was cut short.)"

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]


class AnswerConfig(DocumentConfig):
    max_tokens: Annotated[int, Large] = Field(
        2000, ge=1, le=MAX_ANSWER_TOKENS, description="The longest answer."
    )


def briefing(ctx: Context) -> JsonObject:
    data: JsonObject = {"scheduledFor": format_time(ctx.slot)}
    if ctx.job.timezone != "UTC":
        slot = local(ctx, ctx.slot).isoformat(timespec="seconds")
        data = {"scheduledFor": slot, "timezone": ctx.job.timezone}
    if ctx.input:
        data["input"] = ctx.input
    if said := _last_said(ctx):
        data["previousResult"] = said
    return data


def written_up(ctx: Context, answer: Completion) -> tuple[str, JsonObject]:
    """The document's content, which is empty if there is nothing to say; and the run's result."""
    if is_silence(answer.text):
        # The next run is shown what was last said, so that a watcher does not say it again.
        last = {"previousAnswer": said} if (said := _last_said(ctx)) else {}
        return "", {"answer": "", "cutShort": False, **last}
    kept = answer.text[: MAX_DOCUMENT_CHARACTERS - len(joined(".", _CUT_SHORT))]
    cut_short = answer.stop == "cut_short" or kept != answer.text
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
