"""The `prompt` handler: asks the agent's model, and keeps the answer as a document."""

from typing import Annotated

from pydantic import Field, StringConstraints

from rota.core.entities.draft import MAX_DOCUMENT_CHARACTERS
from rota.core.payloads import JsonObject, clip, to_json
from rota.delivery import markdown
from rota.handlers.writing.document import DocumentConfig, Writing, dated_title, joined, write_once
from rota.sdk.context import Context
from rota.sdk.conversation import most_input_tokens
from rota.sdk.model import compose, converse, has_model, is_silence
from rota.sdk.registry import handler
from rota.sdk.signals import Fail
from rota.timing import format_time

# Of the copy in the result, which the next run is shown. It fits in `lastRunResult`.
MAX_ANSWER_BYTES = 7000

_CUT_SHORT = "(The answer was cut short.)"
_NO_MODEL = (
    "the prompt handler needs a language model: set ROTA_MODEL to bedrock:ID, or to openai:NAME "
    "with ROTA_MODEL_URL; or give the agent a `model`"
)


class PromptConfig(DocumentConfig):
    prompt: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)
    ]
    max_tokens: int = Field(2000, ge=1, le=32_000, description="The longest answer.")


@handler("prompt", needs_agent=True, previews=True)
def prompt(ctx: Context, config: PromptConfig) -> JsonObject:
    return write_once(ctx, config, lambda: _write(ctx, config))


def _write(ctx: Context, config: PromptConfig) -> Writing:
    if not has_model(ctx):
        raise Fail(_NO_MODEL)
    title, data = dated_title(ctx, config, ctx.action_id, ctx.slot), _data(ctx)
    if ctx.dry_run:
        return _preview(ctx, config, title, data)
    answer = converse(ctx, *compose(ctx, config.prompt, data), max_tokens=config.max_tokens)
    if is_silence(answer.text):
        # The next run is shown what was last said, so that a watcher does not say it again.
        last = {"previousAnswer": data["previousResult"]} if "previousResult" in data else {}
        return Writing(title=title, content="", result={"answer": "", "cutShort": False, **last})
    kept = answer.text[: MAX_DOCUMENT_CHARACTERS - len(joined(".", _CUT_SHORT))]
    cut_short = answer.stop == "cut_short" or kept != answer.text
    return Writing(
        title=title,
        content=joined(kept, _CUT_SHORT if cut_short else ""),
        result={"answer": clip(kept, MAX_ANSWER_BYTES), "cutShort": cut_short},
    )


def _data(ctx: Context) -> JsonObject:
    data: JsonObject = {"scheduledFor": format_time(ctx.slot)}
    if ctx.input:
        data["input"] = ctx.input
    match ctx.previous_result:
        case {"previousAnswer": str(answer)} | {"answer": str(answer)}:
            data |= {"previousResult": clip(answer, MAX_ANSWER_BYTES)} if answer else {}
        case None:
            pass
        case imported:
            data["previousResult"] = clip(to_json(imported), MAX_ANSWER_BYTES)
    return data


def _preview(ctx: Context, config: PromptConfig, title: str, data: JsonObject) -> Writing:
    system, turns = compose(ctx, config.prompt, data)
    tokens = most_input_tokens(system, turns) + config.max_tokens
    lines = [line for text in (system, turns[0].text) for line in text.splitlines()]
    return Writing(
        title=title,
        content=joined(
            f"A preview does not ask the model. A run would reserve {tokens:,} tokens and send:",
            *map(markdown.text, lines),
        )[:MAX_DOCUMENT_CHARACTERS],
        result={"tokensToReserve": tokens},
    )
