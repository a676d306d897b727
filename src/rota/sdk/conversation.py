"""One turn of a conversation with the agent's model, within the run's budgets and its deadline."""

from collections.abc import Sequence
from dataclasses import replace

from rota.core.entities.agent import REASONING_TOKENS
from rota.core.entities.run import Usage
from rota.core.payloads import to_json
from rota.ports.host import SecretMissing
from rota.ports.model import Completion, LanguageModel, Message, ModelError, Tool
from rota.sdk.context import Context
from rota.sdk.reasoning import without_reasoning
from rota.sdk.signals import Fail

# A chat template wraps each turn in markers, and may add a preamble of its own.
TOKENS_AROUND_TURN = 16
TOKENS_OF_PREAMBLE = 200
# Providers add a prompt that explains tools, and restate each one's schema in their own way.
TOKENS_OF_TOOL_PREAMBLE = 800
SHORTEST_CALL_SECONDS = 2
# A third of the time left, within these bounds, is kept for finishing without the model.
LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 3, 30


class NoAnswer(Fail):
    """The model gave nothing usable. The message says why, in words for the agent's owner."""


def has_model(ctx: Context) -> bool:
    """Whether a model is set. One that is set wrongly counts, so that asking can say so."""
    try:
        return ctx.host.model is not None
    except (ModelError, SecretMissing):
        return True


def take_turn(
    ctx: Context,
    system: str,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    *,
    max_tokens: int,
    longest: float,
    more_room: bool = False,
) -> Completion:
    """A reply with `max_tokens` for its answer, and as many more as its reasoning proves to need.

    Raises `NoAnswer`, `ModelError` or `OverQuota`.
    """
    choice = ctx.agent and ctx.agent.model
    room = REASONING_TOKENS[choice.reasoning] if choice and choice.reasoning else 0
    rooms = [each for each in REASONING_TOKENS.values() if each >= room]
    for room in rooms[more_room and len(rooms) > 1 :]:
        reply = _call(ctx, system, messages, tools, max_tokens + room, longest)
        if not _lacked_room(reply, max_tokens):
            break
    if reply.stop == "cut_short" and not reply.text:
        raise NoAnswer(f"the model used its {max_tokens + room:,} tokens before it began to answer")
    return reply


def _lacked_room(reply: Completion, max_tokens: int) -> bool:
    # At some four bytes a token, an answer that long was cut for its own length.
    is_short = len(reply.text.encode()) < 3 * max_tokens
    return reply.stop == "cut_short" and (not reply.text or (reply.reasoned and is_short))


def most_input_tokens(system: str, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> int:
    """An upper bound that needs no tokenizer, since no token is shorter than a byte.

    The part of a conversation that an earlier call held counts for what that call reported.
    """
    size, excess = _prompt_size(system, (), tools), 0
    for message in messages:
        if isinstance(message, Completion) and message.input_tokens and message.prompt_size == size:
            excess = size - message.input_tokens
        size += _size(message)
    return size - excess


def _prompt_size(system: str, messages: Sequence[Message], tools: Sequence[Tool]) -> int:
    declared = TOKENS_OF_TOOL_PREAMBLE + _bytes(to_json(list(map(vars, tools)))) if tools else 0
    opening = TOKENS_OF_PREAMBLE + TOKENS_AROUND_TURN + _bytes(system) + declared
    return opening + sum(map(_size, messages))


def _size(message: Message) -> int:
    blocks = message.blocks if isinstance(message, Completion) else None
    call_id = getattr(message, "call_id", "")
    return TOKENS_AROUND_TURN + _bytes(to_json(blocks) if blocks else message.text + call_id)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _model(ctx: Context) -> LanguageModel:
    try:
        model = ctx.host.model
    except SecretMissing as error:
        raise NoAnswer(f"the model cannot be used: {error}") from error
    if model is None:
        raise NoAnswer(
            "no model is set: give the agent a `model`, or set ROTA_MODEL to bedrock:ID, "
            "anthropic:NAME or openai:NAME"
        )
    return model


def _call(
    ctx: Context,
    system: str,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    max_tokens: int,
    longest: float,
) -> Completion:
    model = _model(ctx)
    left = ctx.seconds_left()
    seconds = min(longest, left - min(max(left / 3, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS))
    if seconds < SHORTEST_CALL_SECONDS:
        raise NoAnswer("too little of the run's time was left to ask the model")
    most = Usage(most_input_tokens(system, messages, tools), max_tokens, model_calls=1)
    ctx.host.tokens.reserve(most.tokens)
    # Unless we learn better, the call cost all that it could have.
    used = most
    try:
        reply = model.complete(
            system, messages, max_tokens=max_tokens, seconds=seconds, tools=tools
        )
        used = _usage(reply, most)
    except ModelError as error:
        used = most if error.billed else Usage()
        raise
    finally:
        ctx.host.tokens.settle(most.tokens, used)
    if reply.stop == "refused":
        raise NoAnswer("the model refused to answer")
    whole = reply.text.encode(errors="replace").decode().strip()
    text = without_reasoning(whole)
    size = _prompt_size(system, messages, tools)
    return replace(reply, text=text, reasoned=reply.reasoned or text != whole, prompt_size=size)


def _usage(completion: Completion, most: Usage) -> Usage:
    taken, given = completion.input_tokens, completion.output_tokens
    return Usage(
        most.input_tokens if taken is None else taken,
        most.output_tokens if given is None else given,
        model_calls=1,
    )
