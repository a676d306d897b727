"""The `prompt` handler: asks the agent's model, and keeps the answer as a document."""

from rota.core.entities.draft import MAX_DOCUMENT_CHARACTERS
from rota.core.payloads import JsonObject
from rota.delivery import markdown
from rota.durable.endings import Fail
from rota.handlers.documents import (
    AnswerConfig,
    Prompt,
    Writing,
    briefing,
    dated_title,
    joined,
    write_once,
    written_up,
)
from rota.models.asking import compose
from rota.models.conversation import NO_MODEL, most_input_tokens
from rota.sdk.context import Context, runtime_of
from rota.sdk.registry import handler


class PromptConfig(AnswerConfig):
    prompt: Prompt


@handler("prompt", needs_agent=True, previews=True)
def prompt(ctx: Context, config: PromptConfig) -> JsonObject:
    return write_once(ctx, config, lambda: _write(ctx, config))


def _write(ctx: Context, config: PromptConfig) -> Writing:
    if not runtime_of(ctx).model.is_set:
        raise Fail(NO_MODEL)
    title, data = dated_title(ctx, config, ctx.action_id, ctx.slot), briefing(ctx)
    if ctx.dry_run:
        return _preview(ctx, config, title, data)
    answer = runtime_of(ctx).model.converse(
        *compose(ctx.agent, config.prompt, data), max_tokens=config.max_tokens
    )
    content, result = written_up(ctx, answer)
    return Writing(title=title, content=content, result=result)


def _preview(ctx: Context, config: PromptConfig, title: str, data: JsonObject) -> Writing:
    system, turns = compose(ctx.agent, config.prompt, data)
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
