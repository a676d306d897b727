"""Any server that speaks OpenAI's chat completions, such as Ollama or llama.cpp."""

import json
import time
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from rota.core.payloads import clip
from rota.core.secrets import hide
from rota.ports.model import ChatMessage, Completion, ModelError
from rota.ports.web import Request, Response, Web, WebError

MAX_REPLY_BYTES = 2 * 1024 * 1024
MAX_MESSAGE_BYTES = 300
THROTTLED_WAIT_SECONDS = 10
# An exchange that breaks sooner, as when nothing listens, never set the model to work.
UNBILLED_SECONDS = 1

# Any other word is taken as an ordinary end, for which servers have many: `stop`, `eos`, none.
_STOPS: dict[str | None, Literal["finished", "cut_short", "refused", "malformed"]] = {
    "length": "cut_short",
    "model_length": "cut_short",
    "content_filter": "refused",
    "tool_calls": "malformed",  # no tool was offered
    "function_call": "malformed",
    "error": "malformed",
    "abort": "malformed",
}
_BUSY = {429, 503, 529}
_TIMED_OUT = {408, 504, 524}


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None


class _Reply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class OpenAiModel:
    def __init__(self, web: Web, url: str, name: str, api_key: str | None) -> None:
        base, mark, query = url.partition("?")
        base = base.rstrip("/").removesuffix("/chat/completions")
        self._web = web
        self._url = f"{base}/chat/completions{mark}{query}"
        self._name = name
        self._api_key = (api_key or "").strip()
        # Every server obeys this name but OpenAI's reasoning models, which refuse it and say so.
        # The other way round, a server could ignore the limit in silence.
        self._limit_key = "max_tokens"

    def complete(
        self, system: str, turns: Sequence[ChatMessage], *, max_tokens: int, seconds: float
    ) -> Completion:
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": turn.role, "content": turn.text} for turn in turns]
        deadline = time.monotonic() + seconds
        response = self._post(messages, max_tokens, deadline)
        if self._limit_key == "max_tokens" and _wants_newer_limit(response):
            self._limit_key = "max_completion_tokens"
            response = self._post(messages, max_tokens, deadline)
        if response.status != 200:
            raise self._refusal(response)
        try:
            return _completion(_Reply.model_validate_json(response.body))
        except ValidationError:
            message = f"the endpoint's reply is not a chat completion: {self._reason(response)}"
            raise ModelError(message, transient=False, billed=True) from None

    def _post(self, messages: list[dict[str, str]], max_tokens: int, deadline: float) -> Response:
        headers = {"Content-Type": "application/json"}
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"
        body = json.dumps({"model": self._name, "messages": messages, self._limit_key: max_tokens})
        began = time.monotonic()
        request = Request(
            url=self._url,
            method="POST",
            headers=headers,
            body=body.encode(),
            seconds=deadline - began,
            max_bytes=MAX_REPLY_BYTES,
        )
        try:
            return self._web.send(request)
        except WebError as error:
            billed = time.monotonic() >= min(deadline, began + UNBILLED_SECONDS)
            raise ModelError(str(error), transient=error.transient, billed=billed) from error

    def _refusal(self, response: Response) -> ModelError:
        status = response.status
        message = f"HTTP {status}: {self._reason(response)}"
        # An account with no credit is a 429 too, but waiting will not cure it.
        if status in _BUSY and b"insufficient_quota" not in response.body:
            return ModelError(message, transient=True, after=_wait(response))
        timed_out = status in _TIMED_OUT
        return ModelError(message, transient=timed_out or status >= 500, billed=timed_out)

    def _reason(self, response: Response) -> str:
        text = response.body.decode(errors="replace")
        try:
            error = json.loads(text)["error"]
            text = str(error["message"] if isinstance(error, dict) else error)
        except (ValueError, LookupError, TypeError, RecursionError):
            pass
        # Some servers quote the key that they refuse.
        text = " ".join(hide(text, [self._api_key]).split())
        return clip(text, MAX_MESSAGE_BYTES) or "no reason given"


def _wants_newer_limit(response: Response) -> bool:
    # Others name both keys when the number is too large, which the other name would not cure.
    body = response.body.lower()
    return response.status == 400 and b"max_completion_tokens" in body and b"support" in body


def _wait(response: Response) -> float:
    header = response.headers.get("retry-after", "").strip()
    return int(header) if header.isdecimal() and len(header) < 10 else THROTTLED_WAIT_SECONDS


def _completion(reply: _Reply) -> Completion:
    choice, usage = reply.choices[0], reply.usage or _Usage()
    # No prompt is empty, so a server that counts 0 tokens in it does not count.
    taken = usage.prompt_tokens or None
    given = usage.completion_tokens if taken else None
    if taken and usage.total_tokens:
        # Some servers count a model's reasoning in the total alone.
        given = max(given or 0, usage.total_tokens - taken)
    return Completion(
        text=choice.message.text,
        stop="refused" if choice.message.refusal else _STOPS.get(choice.finish_reason, "finished"),
        input_tokens=taken,
        output_tokens=given,
    )
