"""The requests and replies of OpenAI's chat completions."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from rota.adapters.models.messages import calls_of, own_blocks, read_call, role_of, with_calls
from rota.core.payloads import JsonObject, to_json
from rota.ports.model import Completion, Message, StopReason, Tool, ToolCall, ToolResult

_PROTOCOL = "chat_completions"
# Any other word is taken as an ordinary end, for which servers have many: `stop`, `eos`, none.
_STOPS: dict[str | None, StopReason] = {
    "length": "cut_short",
    "model_length": "cut_short",
    "content_filter": "refused",
    "tool_calls": "tool_calls",
    "function_call": "malformed",
    "error": "malformed",
    "abort": "malformed",
}


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str = "text"
    text: str = ""


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    id: str | None = None
    function: _Function
    # Gemini's signature.
    extra_content: Any = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    # Servers have three names for it, and each wants its own back.
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class TokenDetails(BaseModel):
    cached_tokens: NonNegativeInt | None = None
    cache_write_tokens: NonNegativeInt | None = None
    reasoning_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class ChatReply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


def request(system: str, turns: Sequence[Message], tools: Sequence[Tool]) -> JsonObject:
    opening = [{"role": "system", "content": system}] if system else []
    declared = [{"type": "function", "function": vars(tool)} for tool in tools]
    return {"messages": [*opening, *map(_message, turns)], **({"tools": declared} if tools else {})}


def _message(message: Message) -> JsonObject:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if own := own_blocks(message, _PROTOCOL):
        return own[0]
    calls = {"tool_calls": list(map(_written, calls_of(message)))} if calls_of(message) else {}
    return {"role": role_of(message), "content": message.text, **calls}


def _written(call: ToolCall, extra_content: object = None) -> JsonObject:
    # Some servers refuse a history that holds arguments which are not JSON, even their own.
    function = {"name": call.name, "arguments": to_json(call.arguments or {})}
    extra = {"extra_content": extra_content} if extra_content else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def completion(reply: ChatReply, tools: Sequence[Tool]) -> Completion:
    choice, usage = reply.choices[0], reply.usage or _Usage()
    message, cache = choice.message, usage.prompt_tokens_details or TokenDetails()
    # No prompt is empty, so a server that counts 0 tokens in it does not count.
    taken = usage.prompt_tokens or None
    given = usage.completion_tokens if taken else None
    if taken and usage.total_tokens:
        # Some servers count a model's reasoning in the total alone.
        given = max(given or 0, usage.total_tokens - taken)
    content = message.content or ""
    parts = [_Part(text=content)] if isinstance(content, str) else content
    completion = Completion(
        text="".join(part.text for part in parts if part.type == "text"),
        stop="refused" if message.refusal else _STOPS.get(choice.finish_reason, "finished"),
        input_tokens=taken,
        output_tokens=given,
        cache_read_tokens=cache.cached_tokens or 0,
        cache_write_tokens=cache.cache_write_tokens or 0,
        reasoned=bool(
            (usage.completion_tokens_details or TokenDetails()).reasoning_tokens
            or (given or 0) > (usage.completion_tokens or given or 0)
            or message.reasoning
            or message.reasoning_content
            or any(part.type == "thinking" for part in parts)
        ),
    )
    calls, written = _calls(message.tool_calls or [])
    own = message.model_dump(exclude_unset=True, exclude_none=True)
    own |= {"role": "assistant", "content": own.get("content"), "tool_calls": written}
    return with_calls(completion, calls, tools, {_PROTOCOL: [own]})


def _calls(given: list[_Call]) -> tuple[list[ToolCall], list[JsonObject]]:
    """Some servers give calls no id, or all the same one."""
    has_ids = len({each.id for each in given if each.id}) == len(given)
    calls = [
        read_call((has_ids and each.id) or f"call_{n}", each.function.name, each.function.arguments)
        for n, each in enumerate(given)
    ]
    pairs = zip(calls, given, strict=True)
    return calls, [_written(call, each.extra_content) for call, each in pairs]
