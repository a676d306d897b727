"""Anthropic's Messages API, and any server that speaks it."""

import time
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from rota.adapters.models.endpoint import (
    BLANK,
    Endpoint,
    alternating,
    calls_of,
    claude_spellings,
    completion_of,
    first_accepted,
    own_blocks,
    read_call,
    with_calls,
)
from rota.core.entities.agent import Reasoning
from rota.core.payloads import JsonObject
from rota.models.wire.usage import of_anthropic
from rota.ports.model import Completion, Message, StopReason, Tool, ToolResult
from rota.ports.web import Web

_PROTOCOL = "anthropic"
_OWN_URL = "https://api.anthropic.com"
_STOPS: dict[str | None, StopReason] = {
    None: "finished",
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "tool_calls",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "refusal": "refused",
}


class _ContentBlock(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _MessagesReply(BaseModel):
    content: list[_ContentBlock]
    stop_reason: str | None = None
    usage: Any = None


class AnthropicModel:
    def __init__(
        self, web: Web, url: str, name: str, api_key: str | None, reasoning: Reasoning | None = None
    ) -> None:
        base, separator, query = url.partition("?")
        self._base = base.rstrip("/").removesuffix("/messages").removesuffix("/v1")
        self._url = f"{self._base}/v1/messages{separator}{query}"
        key = (api_key or "").strip()
        headers = {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}
        self._endpoint = Endpoint(web, headers, key)
        self._name = name
        self._reasoning = reasoning

    def complete(
        self,
        system: str,
        turns: Sequence[Message],
        *,
        max_tokens: int,
        seconds: float,
        tools: Sequence[Tool] = (),
    ) -> Completion:
        deadline = time.monotonic() + seconds
        body = {
            "model": self._name,
            "max_tokens": max_tokens,
            "system": system,
            "messages": alternating(turns, _blocks),
            "tools": [
                {
                    "name": each.name,
                    "description": each.description,
                    "input_schema": each.parameters,
                }
                for each in tools
            ],
            # Each turn with tools sends the last one's prompt again. Nothing is cached unasked.
            "cache_control": tools and self._base == _OWN_URL and {"type": "ephemeral"},
        }
        body = {key: value for key, value in body.items() if value}
        reply = first_accepted(
            claude_spellings(self._reasoning, max_tokens),
            lambda thinking: self._endpoint.post(
                self._url, body | thinking, _MessagesReply, deadline
            ),
        )
        return _completion(reply, tools)


def _blocks(message: Message) -> list[JsonObject]:
    if isinstance(message, ToolResult):
        result = {"tool_use_id": message.call_id, "content": message.text.strip() or BLANK}
        return [{"type": "tool_result", **result, "is_error": message.is_error}]
    return own_blocks(message, _PROTOCOL) or [
        {"type": "text", "text": message.text.strip() or BLANK},
        *(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments or {}}
            for call in calls_of(message)
        ),
    ]


def _completion(reply: _MessagesReply, tools: Sequence[Tool]) -> Completion:
    blocks = reply.content
    completion = completion_of(
        of_anthropic(reply.usage),
        "".join(block.text for block in blocks if block.type == "text"),
        _STOPS.get(reply.stop_reason, "malformed"),
        reasoned=any(block.type.endswith("thinking") for block in blocks),
    )
    calls = (
        read_call(each.id, each.name, each.input) for each in blocks if each.type == "tool_use"
    )
    own = [block.model_dump(exclude_unset=True) for block in blocks]
    return with_calls(completion, calls, tools, {_PROTOCOL: own})
