"""One turn of a conversation with the agent's model, within the run's budgets and its deadline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rota.core.entities.agent import REASONING_TOKENS
from rota.core.payloads import to_json
from rota.core.text import well_formed
from rota.ports.host import SecretMissing
from rota.ports.model import Completion, LanguageModel, Message, ModelError, Tool
from rota.sdk.endings import NoAnswer, TryAgain
from rota.sdk.reasoning import without_reasoning
from rota.sdk.spending import Call

if TYPE_CHECKING:
    from rota.sdk.context import Context

# A chat template wraps each turn in markers, and may add a preamble of its own.
TOKENS_AROUND_TURN = 16
TOKENS_OF_PREAMBLE = 200
# Providers add a prompt that explains tools, and restate each one's schema in their own way.
TOKENS_OF_TOOL_PREAMBLE = 800
SHORTEST_CALL_SECONDS = 2
# A third of the time left, within these bounds, is kept for finishing without the model.
LEAST_SPARE_SECONDS, MOST_SPARE_SECONDS = 3, 30

NO_MODEL = (
    "no model is set: give the agent a `model`, or set ROTA_MODEL to bedrock:ID, anthropic:NAME, "
    "or openai:NAME with ROTA_MODEL_URL"
)


def has_model(ctx: "Context") -> bool:
    """Whether a model is set. One that is set wrongly counts, so that asking can say so."""
    try:
        return ctx.host.model is not None
    except (ModelError, SecretMissing):
        return True


def take_turn(
    ctx: "Context",
    system: str,
    messages: Sequence[Message],
    tools: Sequence[Tool] = (),
    *,
    max_tokens: int,
    longest: float = math.inf,
    more_room: bool = False,
) -> Completion:
    """A reply with `max_tokens` for its answer, and as many more as its reasoning proves to need.

    Raises `NoAnswer`, `TryAgain` or `OverBudget`.
    """
    model, taken = _model(ctx), most_input_tokens(system, messages, tools)
    pricing, choice = ctx.host.pricing(), ctx.agent and ctx.agent.model

    def call(limit: int) -> Completion:
        seconds = _seconds(ctx, longest)
        with ctx.spending.spend(taken, limit, pricing) as paid:
            try:
                reply = model.complete(
                    system, messages, max_tokens=limit, seconds=seconds, tools=tools
                )
            except ModelError as error:
                if not error.billed:
                    paid.unused()
                if error.transient and not ctx.steps.is_last_attempt:
                    raise TryAgain(f"the model failed: {error}", error.after) from error
                raise NoAnswer(f"the model failed: {error}") from error
            _record(paid, reply, taken, limit)
        return _cleaned(reply, _prompt_size(system, messages, tools))

    asked = REASONING_TOKENS[choice.reasoning] if choice and choice.reasoning else 0
    least = max(asked, ctx.spending.reasoning_room)
    rooms = [each for each in REASONING_TOKENS.values() if each >= least]
    limit = 0
    for room in rooms[more_room and len(rooms) > 1 :]:
        # Where the budget has less left than that, the model gets what there is.
        limit = ctx.spending.affordable(
            taken, max_tokens + room, pricing, least=max_tokens, tried=limit
        )
        reply = call(limit)
        if not _lacked_room(reply, max_tokens):
            break
    if reply.stop == "cut_short" and not reply.text:
        raise NoAnswer(f"the model used its {limit:,} tokens before it began to answer")
    ctx.spending.reasoning_room = room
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


def _model(ctx: "Context") -> LanguageModel:
    try:
        model = ctx.host.model
    except (ModelError, SecretMissing) as error:
        raise NoAnswer(f"the model cannot be used: {error}") from error
    if model is None:
        raise NoAnswer(NO_MODEL)
    return model


def _seconds(ctx: "Context", longest: float) -> float:
    left = ctx.seconds_left()
    seconds = min(longest, left - min(max(left / 3, LEAST_SPARE_SECONDS), MOST_SPARE_SECONDS))
    if seconds < SHORTEST_CALL_SECONDS:
        raise NoAnswer("too little of the run's time was left to ask the model")
    return seconds


def _record(call: Call, reply: Completion, most_input: int, most_output: int) -> None:
    """What the endpoint does not report cost all that it could have."""
    if reply.input_tokens is not None or reply.output_tokens is not None:
        call.used(
            input_tokens=most_input if reply.input_tokens is None else reply.input_tokens,
            output_tokens=most_output if reply.output_tokens is None else reply.output_tokens,
            cache_read_tokens=reply.cache_read_tokens,
            cache_write_tokens=reply.cache_write_tokens,
        )


def _cleaned(reply: Completion, prompt_size: int) -> Completion:
    if reply.stop == "refused":
        raise NoAnswer("the model refused to answer")
    whole = well_formed(reply.text).strip()
    text = without_reasoning(whole)
    reasoned = reply.reasoned or text != whole
    return replace(reply, text=text, reasoned=reasoned, prompt_size=prompt_size)
