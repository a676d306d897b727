"""OpenAI's chat completions, which Ollama and most servers speak too, and its Responses API.

Servers differ in what they take, and say so when they refuse. A request is put again in the way
that the refusal asks for, which needs no table of models.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rota.adapters.models.endpoint import Endpoint, Rejected, ReplyT, completion_of, read_call
from rota.core.entities.agent import Reasoning
from rota.core.payloads import JsonObject, to_json
from rota.models.wire.reports import count, of_openai
from rota.ports.model import Completion, Message, Question, StopReason, ToolCall, ToolResult
from rota.ports.web import Web

_CHAT = "chat_completions"
_RESPONSES = "responses"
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


@dataclass(frozen=True)
class _Dialect:
    effort: Reasoning | None
    uses_responses: bool
    # Every server obeys this name but OpenAI's reasoning models, which refuse it and say so.
    # The other way round, a server could ignore the limit in silence.
    limit_key: str = "max_tokens"

    def after(self, rejection: Rejected) -> "_Dialect":
        # Other servers name both keys when the number is too large, which no name would cure.
        if rejection.mentions("max_completion_tokens") and rejection.mentions("support"):
            return replace(self, limit_key="max_completion_tokens")
        if self.uses_responses and rejection.status == 404:
            # A gateway without that API can still call tools with the reasoning off.
            return replace(self, uses_responses=False, effort="none")
        if not self.uses_responses and rejection.mentions("/responses"):
            return replace(self, uses_responses=True)
        return replace(self, effort=None) if rejection.mentions("reasoning", "think") else self


class OpenAiModel:
    def __init__(
        self, web: Web, url: str, name: str, api_key: str | None, reasoning: Reasoning | None = None
    ) -> None:
        base, separator, query = url.partition("?")
        base, key = base.rstrip("/"), (api_key or "").strip()
        self._base = base.removesuffix("/chat/completions").removesuffix("/responses")
        self._query = separator + query
        self._endpoint = Endpoint(web, {"Authorization": f"Bearer {key}"} if key else {}, key)
        self._name = name
        self._dialect = _Dialect(reasoning, uses_responses=base.endswith("/responses"))

    def complete(self, question: Question) -> Completion:
        deadline = time.monotonic() + question.seconds
        dialect, tried = self._dialect, set()
        if any(each.own_blocks(_RESPONSES) for each in question.turns):
            dialect = replace(dialect, uses_responses=True)
        while True:
            try:
                completion = self._ask(question, dialect, deadline)
            except Rejected as rejection:
                tried.add(dialect)
                if (dialect := dialect.after(rejection)) in tried:
                    raise
            else:
                self._dialect = dialect
                return completion

    def _ask(self, question: Question, dialect: _Dialect, deadline: float) -> Completion:
        def post(path: str, body: JsonObject, reply: type[ReplyT]) -> ReplyT:
            url = f"{self._base}/{path}{self._query}"
            return self._endpoint.post(url, {"model": self._name, **body}, reply, deadline)

        if dialect.uses_responses:
            body = _responses_request(question, dialect)
            return _responses_completion(post("responses", body, _ResponsesReply), question)
        body = _chat_request(question, dialect)
        return _chat_completion(post("chat/completions", body, _ChatReply), question)


class _ChatPart(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str = "text"
    text: str = ""


class _ChatFunction(BaseModel):
    name: str
    arguments: Any = None


class _ChatToolCall(BaseModel):
    id: str | None = None
    function: _ChatFunction
    # Gemini's signature.
    extra_content: Any = None


class _ChatAnswer(BaseModel):
    content: str | list[_ChatPart] | None = None
    refusal: str | None = None
    tool_calls: list[_ChatToolCall] | None = None
    # Servers have three names for it, and each wants its own back.
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None


class _ChatChoice(BaseModel):
    message: _ChatAnswer
    finish_reason: str | None = None


class _ChatReply(BaseModel):
    choices: list[_ChatChoice] = Field(min_length=1)
    usage: Any = None
    service_tier: Any = None


def _chat_request(question: Question, dialect: _Dialect) -> JsonObject:
    opening = [{"role": "system", "content": question.system}] if question.system else []
    body = {
        "messages": [*opening, *map(_chat_message, question.turns)],
        "tools": [{"type": "function", "function": vars(tool)} for tool in question.tools],
        dialect.limit_key: question.max_tokens,
        "reasoning_effort": dialect.effort,
    }
    return {key: value for key, value in body.items() if value}


def _chat_message(message: Message) -> JsonObject:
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


def _chat_completion(reply: _ChatReply, question: Question) -> Completion:
    choice, used = reply.choices[0], of_openai(reply.usage, reply.service_tier)
    message, given = choice.message, used.output_tokens or 0
    content = message.content or ""
    parts = [_ChatPart(text=content)] if isinstance(content, str) else content
    calls, written = _calls(message.tool_calls or [])
    own = message.model_dump(exclude_unset=True, exclude_none=True)
    own |= {"role": "assistant", "content": own.get("content"), "tool_calls": written}
    return completion_of(
        question,
        used,
        "".join(part.text for part in parts if part.type == "text"),
        "refused" if message.refusal else _STOPS.get(choice.finish_reason, "finished"),
        calls,
        {_CHAT: [own]},
        reasoned=bool(
            count(reply.usage, "completion_tokens_details", "reasoning_tokens")
            or given > (count(reply.usage, "completion_tokens") or given)
            or message.reasoning
            or message.reasoning_content
            or any(part.type == "thinking" for part in parts)
        ),
    )


def _calls(given: list[_ChatToolCall]) -> tuple[list[ToolCall], list[JsonObject]]:
    """Some servers give calls no id, or all the same one."""
    has_ids = len({each.id for each in given if each.id}) == len(given)
    calls = [
        read_call((has_ids and each.id) or f"call_{n}", each.function.name, each.function.arguments)
        for n, each in enumerate(given)
    ]
    pairs = zip(calls, given, strict=True)
    return calls, [_written(call, each.extra_content) for call, each in pairs]


class _ResponsesItem(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    content: list[JsonObject] | None = None
    call_id: str = ""
    name: str = ""
    arguments: Any = None


class _ResponsesReply(BaseModel):
    output: list[_ResponsesItem]
    incomplete_details: JsonObject | None = None
    usage: Any = None
    service_tier: Any = None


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


def _responses_items(message: Message) -> list[JsonObject]:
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


def _responses_completion(reply: _ResponsesReply, question: Question) -> Completion:
    items = reply.output
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    cause = (reply.incomplete_details or {}).get("reason")
    stop: StopReason = "cut_short" if cause else "finished"
    if cause == "content_filter" or any(part.get("refusal") for part in parts):
        stop = "refused"
    asked = (item for item in items if item.type == "function_call")
    return completion_of(
        question,
        of_openai(reply.usage, reply.service_tier),
        "".join(str(part.get("text") or "") for part in parts),
        stop,
        (read_call(item.call_id, item.name, item.arguments) for item in asked),
        {_RESPONSES: [item.model_dump(exclude_unset=True) for item in items]},
        reasoned=any(item.type == "reasoning" for item in items),
    )
