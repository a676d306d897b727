"""The requests and replies of OpenAI's Responses API, which its newer models need for tools."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from rota.adapters.models.chat_completions import TokenDetails
from rota.adapters.models.messages import calls_of, own_blocks, read_call, role_of, with_calls
from rota.core.payloads import JsonObject, to_json
from rota.ports.model import Completion, Message, StopReason, Tool, ToolResult

PROTOCOL = "responses"


class _Item(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    content: list[JsonObject] | None = None
    call_id: str = ""
    name: str = ""
    arguments: Any = None


class _Usage(BaseModel):
    input_tokens: NonNegativeInt | None = None
    output_tokens: NonNegativeInt | None = None
    input_tokens_details: TokenDetails | None = None


class ResponsesReply(BaseModel):
    output: list[_Item]
    incomplete_details: JsonObject | None = None
    usage: _Usage | None = None


def request(system: str, turns: Sequence[Message], tools: Sequence[Tool]) -> JsonObject:
    return {
        "instructions": system or None,
        "input": [item for message in turns for item in _items(message)],
        "tools": [{"type": "function", **vars(tool), "strict": False} for tool in tools],
        # The provider keeps nothing, so the reasoning travels with the conversation.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _items(message: Message) -> list[JsonObject]:
    if isinstance(message, ToolResult):
        return [
            {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        ]
    calls = (
        {"call_id": call.id, "name": call.name, "arguments": to_json(call.arguments or {})}
        for call in calls_of(message)
    )
    return own_blocks(message, PROTOCOL) or [
        {"role": role_of(message), "content": message.text},
        *({"type": "function_call", **call} for call in calls),
    ]


def completion(reply: ResponsesReply, tools: Sequence[Tool]) -> Completion:
    usage, items = reply.usage or _Usage(), reply.output
    cache = usage.input_tokens_details or TokenDetails()
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    cause = (reply.incomplete_details or {}).get("reason")
    stop: StopReason = "cut_short" if cause else "finished"
    if cause == "content_filter" or any(part.get("refusal") for part in parts):
        stop = "refused"
    completion = Completion(
        text="".join(str(part.get("text") or "") for part in parts),
        stop=stop,
        input_tokens=usage.input_tokens or None,
        output_tokens=usage.output_tokens if usage.input_tokens else None,
        cache_read_tokens=cache.cached_tokens or 0,
        cache_write_tokens=cache.cache_write_tokens or 0,
        reasoned=any(item.type == "reasoning" for item in items),
    )
    asked = (item for item in items if item.type == "function_call")
    calls = (read_call(item.call_id, item.name, item.arguments) for item in asked)
    own = [item.model_dump(exclude_unset=True) for item in items]
    return with_calls(completion, calls, tools, {PROTOCOL: own})
