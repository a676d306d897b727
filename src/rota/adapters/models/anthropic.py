"""Anthropic's Messages API, and any server that speaks it."""

import time
from typing import Any

from pydantic import BaseModel, ConfigDict

from rota.adapters.models.endpoint import (
    BLANK,
    Endpoint,
    alternating,
    claude_spellings,
    completion_of,
    first_accepted,
    read_call,
)
from rota.core.entities.agent import Reasoning
from rota.core.payloads import JsonObject
from rota.models.wire.paths import OWN_URLS
from rota.models.wire.reports import of_anthropic
from rota.ports.model import Completion, Message, Question, StopReason, ToolResult
from rota.ports.web import Web

_PROTOCOL = "anthropic"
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

    def complete(self, question: Question) -> Completion:
        deadline = time.monotonic() + question.seconds
        tools = [
            {"name": each.name, "description": each.description, "input_schema": each.parameters}
            for each in question.tools
        ]
        body = {
            "model": self._name,
            "max_tokens": question.max_tokens,
            "system": question.system,
            "messages": alternating(question.turns, _blocks),
            "tools": tools,
            # Each turn with tools sends the last one's prompt again. Nothing is cached unasked.
            "cache_control": tools and self._base == OWN_URLS[_PROTOCOL] and {"type": "ephemeral"},
        }
        body = {key: value for key, value in body.items() if value}
        reply = first_accepted(
            claude_spellings(self._reasoning, question.max_tokens),
            lambda thinking: self._endpoint.post(
                self._url, body | thinking, _MessagesReply, deadline
            ),
        )
        return _completion(reply, question)


def _blocks(message: Message) -> list[JsonObject]:
    if isinstance(message, ToolResult):
        result = {"tool_use_id": message.call_id, "content": message.text.strip() or BLANK}
        return [{"type": "tool_result", **result, "is_error": message.is_error}]
    return message.own_blocks(_PROTOCOL) or [
        {"type": "text", "text": message.text.strip() or BLANK},
        *(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments or {}}
            for call in message.tool_calls
        ),
    ]


def _completion(reply: _MessagesReply, question: Question) -> Completion:
    blocks = reply.content
    return completion_of(
        question,
        of_anthropic(reply.usage),
        "".join(block.text for block in blocks if block.type == "text"),
        _STOPS.get(reply.stop_reason, "malformed"),
        (read_call(each.id, each.name, each.input) for each in blocks if each.type == "tool_use"),
        {_PROTOCOL: [block.model_dump(exclude_unset=True) for block in blocks]},
        reasoned=any(block.type.endswith("thinking") for block in blocks),
    )
