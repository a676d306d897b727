"""OpenAI's chat completions, which Ollama and most servers speak too, and its Responses API.

Servers differ in what they take, and say so when they refuse. A request is put again in the way
that the refusal asks for, which needs no table of models.
"""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rota.adapters.models.endpoint import (
    HttpModel,
    RequestRejected,
    completion_of,
    has_list,
    read_call,
)
from rota.core.entities.agent import Reasoning
from rota.core.payloads import JsonObject, to_json
from rota.models.wire.paths import path_of, url_of
from rota.models.wire.reports import at, count, listed, of_openai, text_at
from rota.ports.model import Completion, ModelMessage, Question, StopReason, ToolCall, ToolResult

_CHAT = "chat_completions"
_RESPONSES = "responses"
# Any other word is taken as an ordinary end, for which servers have many: `stop`, `eos`, none.
_STOPS: dict[str, StopReason] = {
    "length": "cut_short",
    "model_length": "cut_short",
    "content_filter": "refused",
    "tool_calls": "tool_calls",
    "function_call": "malformed",
    "error": "malformed",
    "abort": "malformed",
}
# Servers have three names for it, and each wants its own back.
_REASONING = ("reasoning", "reasoning_content", "reasoning_details")


@dataclass(frozen=True)
class _Dialect:
    effort: Reasoning | None
    uses_responses: bool
    # Every server obeys this name but OpenAI's reasoning models, which refuse it and say so.
    # The other way round, a server could ignore the limit in silence.
    limit_key: str = "max_tokens"

    def after(self, rejection: RequestRejected) -> "_Dialect":
        # Other servers name both keys when the number is too large, which no name would cure.
        if rejection.mentions("max_completion_tokens") and rejection.mentions("support"):
            return replace(self, limit_key="max_completion_tokens")
        if self.uses_responses and rejection.status == 404:
            # A gateway without that API can still call tools with the reasoning off.
            return replace(self, uses_responses=False, effort="none")
        if not self.uses_responses and rejection.mentions("/responses"):
            return replace(self, uses_responses=True)
        return replace(self, effort=None) if rejection.mentions("reasoning", "think") else self


class OpenAiModel(HttpModel):
    @cached_property
    def _dialect(self) -> _Dialect:
        """The last that was taken."""
        return _Dialect(self._reasoning, uses_responses=path_of(self._url).endswith("/responses"))

    def complete(self, question: Question) -> Completion:
        deadline = time.monotonic() + question.seconds
        dialect, tried = self._dialect, set()
        if any(each.own_blocks(_RESPONSES) for each in question.turns):
            dialect = replace(dialect, uses_responses=True)
        while True:
            try:
                completion = self._ask(question, dialect, deadline)
            except RequestRejected as rejection:
                tried.add(dialect)
                if (dialect := dialect.after(rejection)) in tried:
                    raise
            else:
                self._dialect = dialect
                return completion

    def _ask(self, question: Question, dialect: _Dialect, deadline: float) -> Completion:
        if dialect.uses_responses:
            url, body = (
                url_of("openai", self._url, "/responses"),
                _responses_request(question, dialect),
            )
            return _responses_completion(
                self._post(url, body, deadline, has_list("output")), question
            )
        url, body = (
            url_of("openai", self._url, "/chat/completions"),
            _chat_request(question, dialect),
        )
        return _chat_completion(self._post(url, body, deadline, _has_message), question)

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}


def _chat_request(question: Question, dialect: _Dialect) -> JsonObject:
    opening = [{"role": "system", "content": question.system}] if question.system else []
    body = {
        "messages": [*opening, *map(_chat_message, question.turns)],
        "tools": [{"type": "function", "function": vars(tool)} for tool in question.tools],
        dialect.limit_key: question.max_tokens,
        "reasoning_effort": dialect.effort,
    }
    return {key: value for key, value in body.items() if value}


def _chat_message(message: ModelMessage) -> JsonObject:
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if own := message.own_blocks(_CHAT):
        return own[0]
    calls = {"tool_calls": list(map(_written, message.tool_calls))} if message.tool_calls else {}
    return {"role": message.role, "content": message.text, **calls}


def _written(call: ToolCall, extra_content: object = None) -> JsonObject:
    # Some servers refuse a history that holds arguments which are not JSON, even their own.
    function = {"name": call.name, "arguments": to_json(call.arguments or {})}
    extra = {"extra_content": extra_content} if extra_content else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def _has_message(reply: Any) -> bool:
    return any(isinstance(at(each, "message"), dict) for each in listed(reply, "choices")[:1])


def _chat_completion(reply: JsonObject, question: Question) -> Completion:
    choice, usage = reply["choices"][0], reply.get("usage")
    message, used = choice["message"], of_openai(usage, reply.get("service_tier"))
    parts = listed(message, "content") or [{"text": message.get("content")}]
    calls, written = _calls(listed(message, "tool_calls"))
    own = {key: message[key] for key in _REASONING if message.get(key) is not None}
    own |= {"role": "assistant", "content": message.get("content"), "tool_calls": written}
    stop = _STOPS.get(text_at(choice, "finish_reason"), "finished")
    given = used.output_tokens or 0
    return completion_of(
        question,
        used,
        "".join(text_at(part, "text") for part in parts if at(part, "type") in (None, "text")),
        "refused" if message.get("refusal") else stop,
        calls,
        {_CHAT: [own]},
        reasoned=bool(
            count(usage, "completion_tokens_details", "reasoning_tokens")
            or given > (count(usage, "completion_tokens") or given)
            or message.get("reasoning")
            or message.get("reasoning_content")
            or any(at(part, "type") == "thinking" for part in parts)
        ),
    )


def _calls(given: list[Any]) -> tuple[list[ToolCall], list[JsonObject]]:
    """Each as it is read, and as it goes back, which for Gemini is with its signature."""
    ids = [text_at(each, "id") for each in given]
    # Some servers give calls no id, or all the same one.
    if len(set(ids) - {""}) < len(ids):
        ids = [f"call_{n}" for n in range(len(ids))]
    calls = [
        read_call(call_id, text_at(each, "function", "name"), at(each, "function", "arguments"))
        for call_id, each in zip(ids, given, strict=True)
    ]
    return calls, list(map(_written, calls, (at(each, "extra_content") for each in given)))


def _responses_request(question: Question, dialect: _Dialect) -> JsonObject:
    return {
        "instructions": question.system or None,
        "input": [item for message in question.turns for item in _responses_items(message)],
        "tools": [{"type": "function", **vars(tool), "strict": False} for tool in question.tools],
        "max_output_tokens": question.max_tokens,
        **({"reasoning": {"effort": dialect.effort}} if dialect.effort else {}),
        # The provider keeps nothing, so the reasoning travels with the conversation.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _responses_items(message: ModelMessage) -> list[JsonObject]:
    if isinstance(message, ToolResult):
        return [
            {"type": "function_call_output", "call_id": message.call_id, "output": message.text}
        ]
    calls = (
        {"call_id": call.id, "name": call.name, "arguments": to_json(call.arguments or {})}
        for call in message.tool_calls
    )
    return message.own_blocks(_RESPONSES) or [
        {"role": message.role, "content": message.text},
        *({"type": "function_call", **call} for call in calls),
    ]


def _responses_completion(reply: JsonObject, question: Question) -> Completion:
    items = [item for item in reply["output"] if isinstance(item, dict)]
    parts = [
        part for each in items if at(each, "type") == "message" for part in listed(each, "content")
    ]
    cause = at(reply, "incomplete_details", "reason")
    stop: StopReason = "cut_short" if cause else "finished"
    if cause == "content_filter" or any(at(part, "refusal") for part in parts):
        stop = "refused"
    uses = (item for item in items if at(item, "type") == "function_call")
    return completion_of(
        question,
        of_openai(reply.get("usage"), reply.get("service_tier")),
        "".join(text_at(part, "text") for part in parts),
        stop,
        (read_call(text_at(e, "call_id"), text_at(e, "name"), e.get("arguments")) for e in uses),
        {_RESPONSES: items},
        reasoned=any(at(item, "type") == "reasoning" for item in items),
    )
