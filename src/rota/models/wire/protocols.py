"""Requests to models' APIs. Each is known by its path and body, whichever server it goes to."""

import json
import re
from collections import Counter
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from rota.core.limits import MAX_MODEL_BODY_BYTES
from rota.core.payloads import JsonObject, json_or_none
from rota.models.wire import reports
from rota.models.wire.paths import PATHS, is_paid, path_of
from rota.models.wire.reports import at, listed
from rota.models.wire.request import TOOL_USES, ReplySoFar, Wire
from rota.ports.loopback import Outgoing


class Unknown(Wire):
    """Paid, by a rule that is not known."""

    is_unbounded = True


class Undecodable(Unknown):
    """Compressed in a way that is not known, or too large once it is inflated."""


class Chat(Wire):
    LIMITS = ("max_tokens", "max_completion_tokens")
    THINKING = ("thinking.budget_tokens", "reasoning.max_tokens")

    @property
    def conversation(self) -> tuple[Any, list[Any]]:
        _, turns = super().conversation
        has_system = turns and at(turns[0], "role") in ("system", "developer")
        return (turns[0], turns[1:]) if has_system else (None, turns)

    @cached_property
    def own_tools(self) -> dict[str, int]:
        searches = "web_search_options" in self.body or re.search("-search-|:online", self.model)
        return {"web_search": 1} if searches else {}

    def usage_request(self) -> JsonObject:
        options = self.body.get("stream_options") or {}
        is_open = self.may_ask_usage and self.body.get("stream") and isinstance(options, dict)
        if not is_open or options.get("include_usage"):
            return {}
        return {"stream_options": options | {"include_usage": True}}

    def read(self, data: Any, reply: ReplySoFar) -> None:
        for choice in listed(data, "choices"):
            reply.end(at(choice, "finish_reason"))
            if at(choice, "index"):
                continue
            reply.add([at(choice, "message"), at(choice, "text"), at(choice, "delta", "content")])
            for call in listed(choice, "delta", "tool_calls"):
                name, fragment = at(call, "function", "name"), at(call, "function", "arguments")
                reply.add_to_call(at(call, "index"), at(call, "id"), name, fragment)
        reply.note_usage(at(data, "usage") or at(data, "x_groq", "usage"))
        reply.tier = at(data, "service_tier") or reply.tier
        reply.tool_uses = Counter(self.own_tools)
        reply.has_ended |= data == "[DONE]"

    def _place_of_limit(self) -> str:
        # Every other server obeys the older name, and some ignore the newer in silence.
        is_openai = re.search(r"(^|/)(o\d|gpt-[5-9])", self.model) or "openai." in self.url
        return self.LIMITS[bool(is_openai)]


class Completions(Chat):
    OPERATION = "text_completion"
    TURNS = "prompt"

    @property
    def copies(self) -> int:
        prompts = [each for each in self.conversation[1] if not isinstance(each, int)]
        return super().copies * max(1, len(prompts))

    @property
    def limit(self) -> int | None:
        return super().limit or 16


class Embeddings(Wire):
    OPERATION = "embeddings"
    TURNS, LIMITS = "input", ()

    @property
    def conversation(self) -> tuple[Any, list[Any]]:
        return None, [self.body.get(self.TURNS) or self.body.get("content")]

    @property
    def limit(self) -> int | None:
        return 0

    def read(self, data: Any, reply: ReplySoFar) -> None:
        reply.note_usage({"prompt_tokens": at(data, "usage", "total_tokens")})
        reply.note_usage(at(data, "usage"))


class Responses(Wire):
    SYSTEM, TURNS, LIMITS = "instructions", "input", ("max_output_tokens",)
    HIDDEN = ("conversation", "prompt")

    @property
    def is_unbounded(self) -> bool:
        return any(at(each, "type") == "image_generation" for each in listed(self.body, "tools"))

    def bounded(self, limit: int | None) -> JsonObject:
        has_none = self.own_tools and not self.body.get("max_tool_calls")
        return super().bounded(limit) | ({"max_tool_calls": TOOL_USES} if has_none else {})

    def read(self, data: Any, reply: ReplySoFar) -> None:
        # Other events may have an `output` too.
        response = at(data, "response") if at(data, "type") else data
        reply.id = str(at(response, "id") or reply.id)
        if at(response, "status") in ("queued", "in_progress") or at(response, "output") is None:
            return
        reply.end(at(response, "incomplete_details", "reason") or "ended")
        reply.has_failed |= at(response, "status") == "failed"
        reply.add(output := listed(response, "output"))
        reply.items = tuple(str(each["id"]) for each in output if at(each, "id"))
        reply.note_usage(at(response, "usage"))
        reply.tier = at(response, "service_tier") or ""
        reply.tool_uses.update(str(at(each, "type")) for each in output)


class Compaction(Responses):
    LIMITS = ()  # type: ignore[assignment]


class Messages(Wire):
    PROVIDER = "anthropic"
    FOLLOWS, KEEPS_TOOLS = ("thread", "previous_message_id"), True
    read_usage = staticmethod(reports.of_anthropic)

    @cached_property
    def own_tools(self) -> dict[str, int]:
        # To sum a conversation up, the model reads it once more.
        compacts = "compact" in str(self.body.get("context_management"))
        return super().own_tools | ({"compaction": 1} if compacts else {})

    def bounded(self, limit: int | None) -> JsonObject:
        tools = [
            tool | {"max_uses": self.own_tools[kind]}
            if (kind := str(at(tool, "type"))).startswith(("web_search", "web_fetch"))
            else tool
            for tool in listed(self.body, "tools")
        ]
        return super().bounded(limit) | ({"tools": tools} if tools else {})

    def read(self, data: Any, reply: ReplySoFar) -> None:
        block, delta = at(data, "content_block"), at(data, "delta")
        reply.add([at(data, "content"), at(delta, "text")])
        name = at(block, "type") == "tool_use" and at(block, "name")
        reply.add_to_call(at(data, "index"), at(block, "id"), name, at(delta, "partial_json"))
        reply.note_usage(at(data, "message", "usage"))
        if at(data, "message"):
            # A stream opens with a count of only its first tokens.
            reply.usage.pop("output_tokens", None)
        reply.note_usage(at(data, "usage"))
        reply.end(at(delta or data, "stop_reason"))
        if self.body.get("thread"):
            reply.id = str(at(data, "id") or at(data, "message", "id") or reply.id)


class Gemini(Wire):
    PROVIDER, OPERATION = "gcp.gen_ai", "generate_content"
    SYSTEM, TURNS = "systemInstruction", "contents"
    LIMITS = (
        *("generationConfig.maxOutputTokens", "generationConfig.max_output_tokens"),
        *("generation_config.max_output_tokens", "generation_config.maxOutputTokens"),
    )
    HIDDEN = ("cachedContent", "cached_content")
    read_usage = staticmethod(reports.of_gemini)

    @property
    def thinking(self) -> int:
        return self._setting("thinking_?budget")

    @property
    def copies(self) -> int:
        return self._setting("candidate_?count") or 1

    def read(self, data: Any, reply: ReplySoFar) -> None:
        for each in data if isinstance(data, list) else [data]:
            for candidate in listed(each, "candidates"):
                reply.add(None if at(candidate, "index") else at(candidate, "content"))
                reply.end(at(candidate, "finishReason"))
                if queries := listed(candidate, "groundingMetadata", "webSearchQueries"):
                    reply.tool_uses["web_search"] = len(queries)
            reply.end(at(each, "promptFeedback", "blockReason"))
            reply.note_usage(at(each, "usageMetadata"))

    def _place_of_limit(self) -> str:
        return self.LIMITS[2 * ("generation_config" in self.body)]

    def _setting(self, name: str) -> int:
        """Gemini takes each name in two spellings, and SDKs mix them."""
        config = json.dumps(self.body.get("generationConfig") or self.body.get("generation_config"))
        found = re.search(rf'(?i)"{name}": (\d{{1,9}})', config)
        return int(found[1]) if found else 0


class GeminiEmbeddings(Embeddings):
    PROVIDER = "gcp.gen_ai"
    TURNS = "requests"

    def read(self, data: Any, reply: ReplySoFar) -> None:
        reply.note_usage({"prompt_tokens": at(data, "usageMetadata", "promptTokenCount")})


class Converse(Wire):
    PROVIDER = "aws.bedrock"
    LIMITS = ("inferenceConfig.maxTokens",)
    THINKING = ("additionalModelRequestFields.thinking.budget_tokens",)
    read_usage = staticmethod(reports.of_converse)

    def read(self, data: Any, reply: ReplySoFar) -> None:
        block = at(data, "contentBlockStart") or at(data, "contentBlockDelta")
        use = at(block, "start", "toolUse") or at(block, "delta", "toolUse")
        reply.add([at(data, "output", "message"), at(block, "delta", "text")])
        parts = (at(use, key) for key in ("toolUseId", "name", "input"))
        reply.add_to_call(at(block, "contentBlockIndex"), *parts)
        reply.note_usage(at(data, "usage") or at(data, "metadata", "usage"))
        reply.end(at(at(data, "messageStop") or data, "stopReason"))


# By the name of its path: a protocol, and the keys of which its body needs one.
_PROTOCOLS: dict[str, tuple[type[Wire], tuple[str, ...]]] = {
    "chat": (Chat, ("messages",)),
    "completions": (Completions, ("prompt",)),
    "embeddings": (Embeddings, ("input",)),
    "responses": (Responses, ("input", *Responses.HIDDEN, *Responses.FOLLOWS)),
    "compaction": (Compaction, ("input", *Responses.HIDDEN, *Responses.FOLLOWS)),
    "messages": (Messages, ("messages",)),
    "messages on Vertex": (Messages, ("anthropic_version",)),
    "messages on Bedrock": (Messages, ("anthropic_version",)),
    "gemini": (Gemini, ("contents",)),
    "gemini's embeddings": (GeminiEmbeddings, ("content", "requests")),
    "converse": (Converse, ("messages", "promptVariables")),
}


def recognise(request: Outgoing) -> Wire | None:
    """None for a request that costs nothing."""
    if request.method != "POST":
        return None
    parts, path = urlsplit(request.url), path_of(request.url)
    # The query and a login may hold a key.
    place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    if (content := request.inflated(MAX_MODEL_BODY_BYTES)) is None:
        return Undecodable(place, {}, "") if is_paid(place, names_model=True) else None
    body = value if isinstance(value := json_or_none(content), dict) else {}
    for name, (protocol, keys) in _PROTOCOLS.items():
        if (found := re.search(PATHS[name], path)) and any(key in body for key in keys):
            # Azure's path names a deployment, whose name need not be its model's.
            names = [body.get("model"), *found.groups()][:: 1 if issubclass(protocol, Chat) else -1]
            # A server with one model needs no name, and only this path is certainly a model's.
            model = next(filter(None, names), "unnamed" if protocol is Chat else None)
            if isinstance(model, str):
                return protocol(place, body, model[:200])
    names_model = bool(body.keys() & {"model", "input_file_id"}) or b'; name="model"' in content
    return Unknown(place, {}, "") if is_paid(place, names_model=names_model) else None
