"""Any server that speaks OpenAI's protocol, such as Ollama or llama.cpp.

Servers differ in what they take, and say so when they refuse. A request is put again in the way
that the refusal asks for, which needs no table of models.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rota.adapters.models import chat_completions, responses
from rota.adapters.models.endpoint import Endpoint, Rejected
from rota.adapters.models.messages import own_blocks
from rota.core.entities.agent import Reasoning
from rota.ports.model import Completion, Message, Tool
from rota.ports.web import Web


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
        base, mark, query = url.partition("?")
        base, key = base.rstrip("/"), (api_key or "").strip()
        self._base = base.removesuffix("/chat/completions").removesuffix("/responses")
        self._query = mark + query
        self._endpoint = Endpoint(web, {"Authorization": f"Bearer {key}"} if key else {}, key)
        self._name = name
        self._dialect = _Dialect(reasoning, uses_responses=base.endswith("/responses"))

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

        def by_chat(dialect: _Dialect) -> Completion:
            body = chat_completions.request(system, turns, tools)
            body |= {"model": self._name, dialect.limit_key: max_tokens}
            body |= {"reasoning_effort": dialect.effort} if dialect.effort else {}
            url = f"{self._base}/chat/completions{self._query}"
            reply = self._endpoint.post(url, body, chat_completions.ChatReply, deadline)
            return chat_completions.completion(reply, tools)

        def by_responses(dialect: _Dialect) -> Completion:
            body = responses.request(system, turns, tools)
            body |= {"model": self._name, "max_output_tokens": max_tokens}
            body |= {"reasoning": {"effort": dialect.effort}} if dialect.effort else {}
            url = f"{self._base}/responses{self._query}"
            reply = self._endpoint.post(url, body, responses.ResponsesReply, deadline)
            return responses.completion(reply, tools)

        dialect, tried = self._dialect, set()
        if any(own_blocks(each, responses.PROTOCOL) for each in turns):
            dialect = replace(dialect, uses_responses=True)
        while True:
            try:
                completion = (by_responses if dialect.uses_responses else by_chat)(dialect)
            except Rejected as rejection:
                tried.add(dialect)
                if (dialect := dialect.after(rejection)) in tried:
                    raise
            else:
                self._dialect = dialect
                return completion
