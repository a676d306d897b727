"""The `prompt` handler: asks the agent's model, and keeps the answer as a document.

The `agent` handler briefs its model, and writes up its answer, in the same way.
"""

from typing import Annotated

from pydantic import Field

from rota.core.entities.agent import MAX_DOCUMENT_CHARACTERS
from rota.core.payloads import JsonObject, clip, to_json
from rota.core.values import Large
from rota.delivery import markdown
from rota.durable.endings import Fail
from rota.handlers import documents
from rota.handlers.documents import DocumentConfig, Prompt, Writing
from rota.models.answers import is_silence
from rota.models.asking import MAX_ANSWER_TOKENS, Reply, compose
from rota.models.conversation import NO_MODEL, most_input_tokens
from rota.sdk.context import Context, events_of
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime
from rota.timing import format_time

# Of the copy in the result, which the next run is shown. It fits in `lastRunResult`.
MAX_ANSWER_BYTES = 7000

_CUT_SHORT = "(The answer was cut short.)"


class AnswerConfig(DocumentConfig):
    max_tokens: Annotated[int, Large] = Field(
        2000, ge=1, le=MAX_ANSWER_TOKENS, description="The longest answer."
    )


class PromptConfig(AnswerConfig):
    prompt: Prompt


@handler("prompt", needs_agent=True, previews=True)
def prompt(ctx: Context, runtime: Runtime, config: PromptConfig) -> JsonObject:
    return documents.write_once(_write, ctx, runtime, config)


def _write(ctx: Context, runtime: Runtime, config: PromptConfig) -> Writing:
    if not runtime.model.is_set:
        raise Fail(NO_MODEL)
    data = briefing(ctx, runtime)
    if ctx.dry_run:
        content, result = _preview(ctx, config, data)
    else:
        answer = ctx.ask(config.prompt, data, schema=Reply, max_tokens=config.max_tokens)
        content, result = written_up(ctx, answer)
    title = documents.dated_title(runtime, config, ctx.action_id, ctx.slot)
    document = documents.new_document(runtime, title, content) if content else None
    return Writing(document=document, result=result)


def _preview(ctx: Context, config: PromptConfig, data: JsonObject) -> tuple[str, JsonObject]:
    system, turns = compose(ctx.agent, config.prompt, data)
    tokens = most_input_tokens(system, turns) + config.max_tokens
    lines = [line for text in (system, turns[0].text) for line in text.splitlines()]
    opening = f"A preview does not ask the model. A run would reserve {tokens:,} tokens and send:"
    content = markdown.joined(opening, *map(markdown.text, lines))
    return content[:MAX_DOCUMENT_CHARACTERS], {"tokensToReserve": tokens}


def briefing(ctx: Context, runtime: Runtime) -> JsonObject:
    data: JsonObject = {"scheduledFor": format_time(ctx.slot)}
    if runtime.job.timezone != "UTC":
        slot = documents.local_time(runtime, ctx.slot).isoformat(timespec="seconds")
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
    kept = answer.text[: MAX_DOCUMENT_CHARACTERS - len(markdown.joined(".", _CUT_SHORT))]
    cut_short = answer.cut_short or kept != answer.text
    result = {"answer": clip(kept, MAX_ANSWER_BYTES), "cutShort": cut_short}
    return markdown.joined(kept, _CUT_SHORT if cut_short else ""), result


def _last_said(ctx: Context) -> str:
    match ctx.previous_result:
        case {"previousAnswer": str(answer)} | {"answer": str(answer)}:
            return clip(answer, MAX_ANSWER_BYTES)
        case None:
            return ""
        case imported:
            return clip(to_json(imported), MAX_ANSWER_BYTES)
