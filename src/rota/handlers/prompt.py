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
from rota.models.asking import Reply, compose
from rota.models.conversation import NO_MODEL, most_input_tokens
from rota.sdk.context import Context
from rota.sdk.registry import handler
from rota.sdk.runtime import Runtime


class PromptConfig(AnswerConfig):
    prompt: Prompt


@handler("prompt", needs_agent=True, previews=True)
def prompt(ctx: Context, runtime: Runtime, config: PromptConfig) -> JsonObject:
    return write_once(ctx, runtime, config, lambda: _write(ctx, runtime, config))


def _write(ctx: Context, runtime: Runtime, config: PromptConfig) -> Writing:
    if not runtime.model.is_set:
        raise Fail(NO_MODEL)
    title, data = dated_title(runtime, config, ctx.action_id, ctx.slot), briefing(ctx, runtime)
    if ctx.dry_run:
        return _preview(ctx, config, title, data)
    answer = ctx.ask(config.prompt, data, schema=Reply, max_tokens=config.max_tokens)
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
