"""Requests to models' APIs. Each is known by its path and body, whichever server it goes to."""

import json
import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import urlsplit

from rota.core.entities.budget import MAX_CALL_TOKENS
from rota.core.entities.transcript import Said
from rota.core.ids import digest
from rota.core.limits import MAX_MODEL_BODY_BYTES
from rota.core.payloads import JsonObject, canonical_json, json_or_none
from rota.core.values import replace
from rota.models.wire import reports
from rota.models.wire.paths import PATHS, is_paid, path_of
from rota.models.wire.prompt import messages_in, tool_use
from rota.models.wire.reports import at, count, listed
from rota.ports.loopback import Outgoing
from rota.ports.model import Report

# How often a provider's own tool may be used in one call, unless the request says.
TOOL_USES = 5
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

# They say who asks, and have no effect on the reply.
_LABELS = {
    *("metadata", "user", "safety_identifier", "prompt_cache_key", "client_metadata"),
    *("session_id", "requestMetadata", "labels"),
}
# By a word in the type of a provider's own tool, what each use is billed as.
_FEES = {
    "file_?search": "storage_searches",
    "(web|google)_?search": "web_searches",
    "code_interpreter": "code_executions",
}
_OWN_TOOL = re.compile(
    "|".join([*_FEES, "web_fetch|code_?execution|url_?context|^mcp|systemTool|googleMaps"]), re.I
)


@dataclass
class Reply:
    """What has been read of a reply so far."""

    id: str = ""
    text: list[str] = field(default_factory=list)
    # By its place in the reply: a tool call's id, name, and the fragments of its arguments.
    calls: dict[object, list[str]] = field(default_factory=dict)
    usage: JsonObject = field(default_factory=dict)
    tier: str = ""
    tool_uses: Counter[str] = field(default_factory=Counter)
    has_ended: bool = False
    has_failed: bool = False
    is_cut_short: bool = False

    @property
    def said(self) -> Said:
        calls = (tool_use(key, name, "".join(rest)) for key, name, *rest in self.calls.values())
        return Said("assistant", "".join(self.text), tuple(calls))

    def add(self, message: Any) -> None:
        for said in messages_in(message):
            self.text.append(said.text)
            for call in said.tool_calls:
                self.calls[object()] = [call.id, call.name, call.arguments]

    def add_to_call(self, place: Any, call_id: Any, name: Any, fragment: Any) -> None:
        if name:
            self.calls[str(place)] = [str(call_id or ""), str(name)]
        self.calls.get(str(place), []).append(str(fragment or ""))

    def note_usage(self, used: Any) -> None:
        if isinstance(used, dict):
            self.usage |= {key: each for key, each in used.items() if each is not None}

    def end(self, reason: Any) -> None:
        self.has_ended |= bool(reason)
        self.is_cut_short |= str(reason).lower() in ("length", "max_tokens", "max_output_tokens")


class Wire:
    """One request. This base has what most protocols do."""

    # Where the body has its system prompt, its conversation, and the limit of the reply.
    SYSTEM: ClassVar[str] = "system"
    TURNS: ClassVar[str] = "messages"
    LIMITS: ClassVar[tuple[str, ...]] = ("max_tokens",)
    # Each of these brings in a part of the prompt that the provider holds.
    HIDDEN: ClassVar[tuple[str, ...]] = ()
    # Where the body may name an earlier reply, whose whole conversation it goes on from.
    FOLLOWS: ClassVar[tuple[str, ...]] = ("previous_response_id",)
    KEEPS_TOOLS: ClassVar[bool] = False
    # As OpenTelemetry names them.
    PROVIDER: ClassVar[str] = "openai"
    OPERATION: ClassVar[str] = "chat"

    def __init__(self, url: str, body: JsonObject, model: str) -> None:
        self.url, self.body, self.model = url, body, model
        # Mistral always tells, and refuses to be asked.
        self.may_ask_usage = "mistral.ai" not in url

    @property
    def identity(self) -> str:
        """The same for two requests only if one's reply would do for the other."""
        return digest(self.url, self._text)

    @cached_property
    def _text(self) -> str:
        return canonical_json(_without(self.body, _LABELS))

    @property
    def conversation(self) -> tuple[Any, list[Any]]:
        """The system prompt, and the turns."""
        turns = self.body.get(self.TURNS)
        return self.body.get(self.SYSTEM), turns if isinstance(turns, list) else [turns]

    @property
    def settings(self) -> JsonObject:
        """All else that has an effect on the reply."""
        return _without(self.body, {self.SYSTEM, self.TURNS, *_LABELS, *self.LIMITS})

    @property
    def limit(self) -> int | None:
        """Of two, a server may obey either."""
        return (
            max((count(self.body, *each.split(".")) or 0 for each in self.LIMITS), default=0)
            or None
        )

    @property
    def thinking(self) -> int:
        return count(self.body, "thinking", "budget_tokens") or 0

    @property
    def copies(self) -> int:
        """How many replies it asks for."""
        return max(count(self.body, "n") or 1, count(self.body, "best_of") or 1)

    @property
    def tier(self) -> str:
        return str(self.body.get("service_tier") or self.body.get("speed") or "")

    @property
    def is_unbounded(self) -> bool:
        return False

    @cached_property
    def own_tools(self) -> dict[str, int]:
        """The tools that the provider runs, each with the most uses."""
        return {
            kind: count(tool, "max_uses") or count(self.body, "max_tool_calls") or TOOL_USES
            for tool in listed(self.body, "tools") or listed(self.body, "toolConfig", "tools")
            if isinstance(tool, dict)
            for kind in ([str(tool["type"])] if "type" in tool else tool)
            if _OWN_TOOL.search(kind)
        }

    def dearer_tokens(self, taken: int, sound: int) -> dict[str, int]:
        """At most, those that have a rate of their own."""
        text = self._text
        gives = str(re.findall(r'odalities": \[([^]]*)', text)).lower()
        return {
            "cache_write_1h_tokens": taken * ('"ttl": "1h"' in text),
            "input_audio_tokens": sound,
            "output_audio_tokens": MAX_CALL_TOKENS * ("audio" in gives),
            "output_image_tokens": MAX_CALL_TOKENS * ("image" in gives),
        }

    def bounded(self, limit: int | None) -> JsonObject:
        """The body, with a bound on all that it could use. None leaves the reply's limit."""
        if limit is None:
            return self.body
        places = [each.split(".") for each in self.LIMITS]
        given = [place for place in places if at(self.body, *place) is not None]
        body = self.body
        for *outer, key in given or [self._place_of_limit().split(".")]:
            inner = at(body, *outer)
            lower = min(limit, count(inner, key) or limit)
            inner = (inner if isinstance(inner, dict) else {}) | {key: lower}
            body = body | {outer[0]: inner} if outer else inner
        return body

    def usage_request(self) -> JsonObject:
        """What to add to the body for a stream to tell its usage."""
        return {}

    def is_unasked(self, data: Any) -> bool:
        """Whether an event only answers `usage_request`, so that its caller does not expect it."""
        return bool(at(data, "usage") and not at(data, "choices") and self.usage_request())

    def read(self, data: Any, reply: Reply) -> None:
        """Take in a whole reply, or one event of a stream."""
        raise NotImplementedError

    def report(self, reply: Reply) -> Report:
        report = self._report(reply)
        return replace(report, extras={**report.extras, **fees(reply.tool_uses)})

    def _report(self, reply: Reply) -> Report:
        return reports.of_openai(reply.usage, reply.tier)

    def _place_of_limit(self) -> str:
        return self.LIMITS[0]


class Unknown(Wire):
    """Paid, by a rule that is not known."""

    is_unbounded = True


class Chat(Wire):
    LIMITS = ("max_tokens", "max_completion_tokens")

    @property
    def conversation(self) -> tuple[Any, list[Any]]:
        _, turns = super().conversation
        has_system = turns and at(turns[0], "role") in ("system", "developer")
        return (turns[0], turns[1:]) if has_system else (None, turns)

    @property
    def thinking(self) -> int:
        return super().thinking or count(self.body, "reasoning", "max_tokens") or 0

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

    def read(self, data: Any, reply: Reply) -> None:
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

    def read(self, data: Any, reply: Reply) -> None:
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

    def read(self, data: Any, reply: Reply) -> None:
        # Other events may have an `output` too.
        response = at(data, "response") if at(data, "type") else data
        reply.id = str(at(response, "id") or reply.id)
        if at(response, "status") in ("queued", "in_progress") or at(response, "output") is None:
            return
        reply.end(at(response, "incomplete_details", "reason") or "ended")
        reply.has_failed |= at(response, "status") == "failed"
        reply.add(listed(response, "output"))
        reply.note_usage(at(response, "usage"))
        reply.tier = at(response, "service_tier") or ""
        reply.tool_uses.update(str(at(each, "type")) for each in listed(response, "output"))


class Compaction(Responses):
    LIMITS = ()  # type: ignore[assignment]


class Messages(Wire):
    PROVIDER = "anthropic"
    FOLLOWS, KEEPS_TOOLS = ("thread", "previous_message_id"), True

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

    def read(self, data: Any, reply: Reply) -> None:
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

    def _report(self, reply: Reply) -> Report:
        return reports.of_anthropic(reply.usage)


class Gemini(Wire):
    PROVIDER, OPERATION = "gcp.gen_ai", "generate_content"
    SYSTEM, TURNS = "systemInstruction", "contents"
    LIMITS = (
        *("generationConfig.maxOutputTokens", "generationConfig.max_output_tokens"),
        *("generation_config.max_output_tokens", "generation_config.maxOutputTokens"),
    )
    HIDDEN = ("cachedContent", "cached_content")

    @property
    def thinking(self) -> int:
        return self._setting("thinking_?budget")

    @property
    def copies(self) -> int:
        return self._setting("candidate_?count") or 1

    def read(self, data: Any, reply: Reply) -> None:
        for each in data if isinstance(data, list) else [data]:
            for candidate in listed(each, "candidates"):
                reply.add(None if at(candidate, "index") else at(candidate, "content"))
                reply.end(at(candidate, "finishReason"))
                if queries := listed(candidate, "groundingMetadata", "webSearchQueries"):
                    reply.tool_uses["web_search"] = len(queries)
            reply.end(at(each, "promptFeedback", "blockReason"))
            reply.note_usage(at(each, "usageMetadata"))

    def _report(self, reply: Reply) -> Report:
        return reports.of_gemini(reply.usage)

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

    def read(self, data: Any, reply: Reply) -> None:
        reply.note_usage({"prompt_tokens": at(data, "usageMetadata", "promptTokenCount")})


class Converse(Wire):
    PROVIDER = "aws.bedrock"
    LIMITS = ("inferenceConfig.maxTokens",)

    @property
    def thinking(self) -> int:
        return count(self.body, "additionalModelRequestFields", "thinking", "budget_tokens") or 0

    def read(self, data: Any, reply: Reply) -> None:
        block = at(data, "contentBlockStart") or at(data, "contentBlockDelta")
        use = at(block, "start", "toolUse") or at(block, "delta", "toolUse")
        reply.add([at(data, "output", "message"), at(block, "delta", "text")])
        parts = (at(use, key) for key in ("toolUseId", "name", "input"))
        reply.add_to_call(at(block, "contentBlockIndex"), *parts)
        reply.note_usage(at(data, "usage") or at(data, "metadata", "usage"))
        reply.end(at(at(data, "messageStop") or data, "stopReason"))

    def _report(self, reply: Reply) -> Report:
        return reports.of_converse(reply.usage)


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
    body, parts, path = json_or_none(request.content), urlsplit(request.url), path_of(request.url)
    body = body if isinstance(body, dict) else {}
    # The query and a login may hold a key.
    place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    for name, (protocol, keys) in _PROTOCOLS.items():
        if (found := re.search(PATHS[name], path)) and any(key in body for key in keys):
            # Azure's path names a deployment, whose name need not be its model's.
            names = [body.get("model"), *found.groups()][:: 1 if issubclass(protocol, Chat) else -1]
            # A server with one model needs no name, and only this path is certainly a model's.
            model = next(filter(None, names), "unnamed" if protocol is Chat else None)
            if isinstance(model, str):
                return protocol(place, body, model[:200])
    names_model = bool(body.keys() & {"model", "input_file_id"}) or _may_hide_model(request)
    return Unknown(place, {}, "") if is_paid(place, names_model=names_model) else None


def without_prompt(data: Any) -> Any:
    """A response, or an event that holds one, repeats the instructions that it was given."""
    if at(data, "response"):
        return data | {"response": without_prompt(data["response"])}
    repeated = [key for key in ("instructions", "prompt") if at(data, key)]
    return data | dict.fromkeys(repeated) if repeated else data


def fees(uses: dict[str, int]) -> Counter[str]:
    """The uses of a provider's own tools, by what they are billed as."""
    billed: Counter[str] = Counter()
    for kind, times in uses.items():
        if unit := next((unit for word, unit in _FEES.items() if re.search(word, kind, re.I)), ""):
            billed[unit] += times
    return billed


def _may_hide_model(request: Outgoing) -> bool:
    """In a form, or in a body that is compressed."""
    if "content-encoding" not in request.headers:
        return b'; name="model"' in request.content
    with suppress(zlib.error):
        unzipped = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(
            request.content, MAX_MODEL_BODY_BYTES
        )
        return b'"model"' in unzipped or request.is_a_programs
    return request.is_a_programs


def _without(body: JsonObject, keys: set[str]) -> JsonObject:
    return {key: each for key, each in body.items() if key not in keys}
