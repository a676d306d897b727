"""Anthropic's Messages API, and any server that speaks it."""

import time

from rota.adapters.models.endpoint import (
    BLANK,
    HttpModel,
    alternating,
    claude_spellings,
    completion_of,
    first_accepted,
    has_list,
    read_call,
)
from rota.core.payloads import JsonObject
from rota.models.wire.paths import OWN_URLS, url_of
from rota.models.wire.reports import at, of_anthropic, text_at
from rota.ports.model import Completion, ModelMessage, Question, StopReason, ToolResult

_PROTOCOL = "anthropic"
_STOPS: dict[str, StopReason] = {
    "": "finished",
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "tool_calls",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "refusal": "refused",
}


class AnthropicModel(HttpModel):
    def complete(self, question: Question) -> Completion:
        deadline = time.monotonic() + question.seconds
        url = url_of(_PROTOCOL, self._url, "/v1/messages")
        is_anthropics = url.startswith(f"{OWN_URLS[_PROTOCOL]}/v1/")
        tools = [
            {"name": each.name, "description": each.description, "input_schema": each.parameters}
            for each in question.tools
        ]
        body = {
            "max_tokens": question.max_tokens,
            "system": question.system,
            "messages": alternating(question.turns, _blocks),
            "tools": tools,
            # Each turn with tools sends the last one's prompt again. Nothing is cached unasked.
            "cache_control": tools and is_anthropics and {"type": "ephemeral"},
        }
        body = {key: value for key, value in body.items() if value}
        reply = first_accepted(
            claude_spellings(self._reasoning, question.max_tokens),
            lambda thinking: self._post(url, body | thinking, deadline, has_list("content")),
        )
        return _completion(reply, question)

    def _headers(self) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": self._key} if self._key else {})


def _blocks(message: ModelMessage) -> list[JsonObject]:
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


def _completion(reply: JsonObject, question: Question) -> Completion:
    blocks = reply["content"]
    uses = (each for each in blocks if at(each, "type") == "tool_use")
    return completion_of(
        question,
        of_anthropic(reply.get("usage")),
        "".join(text_at(each, "text") for each in blocks if at(each, "type") == "text"),
        _STOPS.get(text_at(reply, "stop_reason"), "malformed"),
        (read_call(text_at(use, "id"), text_at(use, "name"), use.get("input")) for use in uses),
        {_PROTOCOL: [each for each in blocks if isinstance(each, dict)]},
        reasoned=any(text_at(each, "type").endswith("thinking") for each in blocks),
    )
