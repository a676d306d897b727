"""What the providers' protocols share: a request and its failures, tool calls, and turns."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, TypeVar

from rota.core.entities.agent import REASONING_TOKENS, Reasoning
from rota.core.errors import is_passing
from rota.core.payloads import JsonObject, check_json, clip
from rota.core.secrets import hide
from rota.models.wire.reports import BUSY, SPEND_CAP, CallFailure, at, failure_in, is_spend_cap
from rota.ports.model import (
    Completion,
    ModelError,
    ModelMessage,
    Question,
    Report,
    StopReason,
    ToolCall,
)
from rota.ports.web import Request, Response, Web, WebError, retry_after

T = TypeVar("T")

MAX_REPLY_BYTES = 2 * 1024 * 1024
MAX_MESSAGE_BYTES = 300
THROTTLED_WAIT_SECONDS = 10
# An exchange that breaks sooner, as when nothing listens, never set the model to work.
UNBILLED_SECONDS = 1

MAX_ARGUMENT_BYTES = 64 * 1024
# Leaves room for the reply around them within the depth of any stored JSON.
MAX_ARGUMENT_DEPTH = 20
# Anthropic and Bedrock refuse a blank text.
BLANK = "(nothing)"

_LEAST_THINKING_TOKENS = 1024


class RequestRejected(ModelError):
    """The request was not taken as written. That costs nothing, so it may be put another way."""

    def __init__(self, message: str, said: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self._said = said.lower()

    def mentions(self, *words: str) -> bool:
        return any(word in self._said for word in words)


class HttpModel:
    """A model at a URL. A subclass speaks its protocol."""

    def __init__(
        self, web: Web, url: str, name: str, api_key: str | None, reasoning: Reasoning | None = None
    ) -> None:
        self._web, self._url, self._name = web, url, name
        self._key, self._reasoning = (api_key or "").strip(), reasoning

    def _headers(self) -> dict[str, str]:
        raise NotImplementedError

    def _post(
        self, url: str, body: JsonObject, deadline: float, is_reply: Callable[[Any], bool]
    ) -> JsonObject:
        """The reply; or `ModelError`. The deadline is by `time.monotonic`."""
        response = self._send(url, {"model": self._name, **body}, deadline)
        reply: JsonObject = _decoded(response.body)
        if (failure := failure_in(response.status, reply)).status != 200:
            raise self._error(response, failure)
        if is_reply(reply):
            return reply
        message = f"the endpoint's reply is not a chat completion: {self._reason(response)}"
        raise ModelError(message, billed=True)

    def _send(self, url: str, body: JsonObject, deadline: float) -> Response:
        began = time.monotonic()
        request = Request(
            url=url,
            method="POST",
            headers={"Content-Type": "application/json", **self._headers()},
            body=json.dumps(body).encode(),
            seconds=deadline - began,
            max_bytes=MAX_REPLY_BYTES,
        )
        try:
            return self._web.send(request)
        except WebError as error:
            billed = time.monotonic() >= min(deadline, began + UNBILLED_SECONDS)
            raise ModelError(str(error), transient=error.transient, billed=billed) from error

    def _error(self, response: Response, failure: CallFailure) -> ModelError:
        status = failure.status
        message = f"HTTP {status}: {self._reason(response, failure.error.get('message'))}"
        said = response.body.decode(errors="replace")
        if is_spend_cap(said):
            return ModelError(f"{SPEND_CAP}: {message}")
        if status in (400, 404, 422):
            return RequestRejected(message, said, status)
        return ModelError(
            message,
            transient=is_passing(status),
            billed=failure.may_be_billed,
            after=wait_asked(response.headers, throttled=status in BUSY),
        )

    def _reason(self, response: Response, message: object = None) -> str:
        text = str(message or response.body.decode(errors="replace"))
        # Some servers quote the key that they refuse.
        text = " ".join(hide(text, [self._key]).split())
        return clip(text, MAX_MESSAGE_BYTES) or "no reason given"


def has_list(key: str) -> Callable[[Any], bool]:
    return lambda reply: isinstance(at(reply, key), list)


def wait_asked(headers: Mapping[str, str], *, throttled: bool) -> float | None:
    asked = retry_after(headers, datetime.now(UTC))
    return THROTTLED_WAIT_SECONDS if asked is None and throttled else asked


def _decoded(body: bytes) -> Any:
    try:
        # An escape such as \ud83d, alone, is valid JSON but cannot be stored.
        text = json.dumps(json.loads(body), ensure_ascii=False)
        return json.loads(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def claude_spellings(reasoning: Reasoning | None, max_tokens: int) -> list[JsonObject]:
    """The ways to ask Claude for an amount of reasoning, of which each generation has its own."""
    if reasoning is None:
        return []
    if reasoning == "none":
        return [{"thinking": {"type": "disabled"}}, {"thinking": {"type": "between_tools"}}]
    adaptive = {"thinking": {"type": "adaptive"}, "output_config": {"effort": reasoning}}
    budget = min(REASONING_TOKENS[reasoning], max_tokens * 3 // 4)
    older = {"thinking": {"type": "enabled", "budget_tokens": budget}}
    return [adaptive, older] if budget >= _LEAST_THINKING_TOKENS else [adaptive]


def first_accepted(spellings: Sequence[JsonObject], send: Callable[[JsonObject], T]) -> T:
    """A model that knows none of the spellings is left to reason as it will."""
    for fields in spellings:
        try:
            return send(fields)
        except RequestRejected as rejection:
            if not rejection.mentions("thinking", "effort", "output_config", "outputconfig"):
                raise
    return send({})


def read_call(call_id: str, name: str, arguments: object) -> ToolCall:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments, str):
            arguments = json.loads(arguments.strip() or "{}", strict=False)
        check_json(arguments, MAX_ARGUMENT_BYTES, MAX_ARGUMENT_DEPTH)
        if isinstance(arguments, dict | None):
            return ToolCall(call_id, name, arguments or {})
    return ToolCall(call_id, name, None)


def completion_of(
    question: Question,
    used: Report,
    text: str,
    stop: StopReason,
    calls: Iterable[ToolCall],
    blocks: dict[str, list[JsonObject]],
    *,
    reasoned: bool,
) -> Completion:
    """With its calls, unless they may be half-written or no tool was offered."""
    reply, calls = Completion(**vars(used), text=text, stop=stop, reasoned=reasoned), tuple(calls)
    if stop not in ("finished", "tool_calls"):
        return replace(reply, lost_calls=bool(calls))
    if calls and question.tools:
        # Some servers report an ordinary end beside their calls.
        return replace(reply, stop="tool_calls", tool_calls=calls, blocks=blocks)
    return replace(reply, stop="malformed") if calls or stop == "tool_calls" else reply


def alternating(
    turns: Sequence[ModelMessage], blocks_of: Callable[[ModelMessage], list[JsonObject]]
) -> list[JsonObject]:
    """One message for each change of speaker, so the results of parallel calls go together."""
    return [
        {"role": role, "content": [block for each in group for block in blocks_of(each)]}
        for role, group in groupby(turns, lambda each: each.role)
    ]
