"""A request to a model's API: what it asks, the most that it can use, and what its reply says.

This is what the protocols have in common. Each is a subclass that says where it differs.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from rota.core.entities.budget import MAX_CALL_TOKENS, TokenCounts
from rota.core.entities.transcript import Earlier, Said
from rota.core.ids import digest
from rota.core.payloads import JsonObject, canonical_json
from rota.core.values import replace
from rota.models.prices import context_window, longest_reply
from rota.models.wire import reports
from rota.models.wire.prompt import Prompt, messages_in, tool_use
from rota.models.wire.reports import at, count, listed
from rota.ports.model import Report

# How often a provider's own tool may be used in one call, unless the request says.
TOOL_USES = 5
# The limit of a reply, for a request that sets none to a model whose own is not known.
USUAL_REPLY_TOKENS = 8192
_LEAST_ROOM_TO_ANSWER = 1024
_BYTES_A_TOKEN = 3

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
class ReplySoFar:
    """What has been read of a reply so far."""

    id: str = ""
    # The ids of its parts, by which a later request may refer to them.
    items: tuple[str, ...] = ()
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

    # Where the body has its system prompt, its turns, and the limits of reply and of reasoning.
    SYSTEM: ClassVar[str] = "system"
    TURNS: ClassVar[str] = "messages"
    LIMITS: ClassVar[tuple[str, ...]] = ("max_tokens",)
    THINKING: ClassVar[tuple[str, ...]] = ("thinking.budget_tokens",)
    # Each of these brings in a part of the prompt that the provider holds.
    HIDDEN: ClassVar[tuple[str, ...]] = ()
    # Where the body may name an earlier reply, whose whole conversation it goes on from.
    FOLLOWS: ClassVar[tuple[str, ...]] = ("previous_response_id",)
    KEEPS_TOOLS: ClassVar[bool] = False
    # As OpenTelemetry names them.
    PROVIDER: ClassVar[str] = "openai"
    OPERATION: ClassVar[str] = "chat"
    read_usage: Callable[[Any], Report] = staticmethod(reports.of_openai)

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

    @cached_property
    def prompt(self) -> Prompt:
        settings = _without(self.body, {self.SYSTEM, self.TURNS, *_LABELS, *self.LIMITS})
        return Prompt(self.model, *self.conversation, settings)

    @property
    def limit(self) -> int | None:
        """Of two, a server may obey either."""
        given = (count(self.body, *each.split(".")) for each in self.LIMITS)
        return max(filter(None, given), default=None)

    @property
    def thinking(self) -> int:
        return max(count(self.body, *each.split(".")) or 0 for each in self.THINKING)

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

    def worst_case(self, earlier: Earlier, *, is_strict: bool) -> TokenCounts:
        """The most that it can take, and the limit that it wants for its reply."""
        followed = earlier.replies.get(str(follows := at(self.body, *self.FOLLOWS)))
        if followed and self.KEEPS_TOOLS and "tools" not in self.body:
            self.own_tools = {**followed.own_tools, **self.own_tools}
        allowances = self.prompt.allowances(is_strict=is_strict)
        unseen = sum(map(bool, [follows and not followed, *map(self.body.get, self.HIDDEN)]))
        taken = self.prompt.most_tokens(earlier, is_strict=is_strict) + unseen * allowances["file"]
        taken += followed.usage.tokens if followed else 0
        # The provider's own tools have the model read the prompt again after each use.
        uses = sum(self.own_tools.values()) if is_strict else 0
        taken = min(taken * (1 + uses) + uses * allowances["tool use"], MAX_CALL_TOKENS)
        extras = {**_fees(self.own_tools), **self._dearer_tokens(taken)}
        return TokenCounts(taken, self._wanted_limit(taken), extras=extras, tier=self.tier)

    def _wanted_limit(self, taken: int) -> int:
        if self.limit is not None:
            return self.limit
        longest = longest_reply(self.model) or USUAL_REPLY_TOKENS + self.thinking
        # Servers refuse a limit that would not fit beside the prompt.
        left = (context_window(self.model, self.url) or MAX_CALL_TOKENS) - taken // _BYTES_A_TOKEN
        return min(longest, max(left, self.thinking + _LEAST_ROOM_TO_ANSWER))

    def _dearer_tokens(self, taken: int) -> dict[str, int]:
        """At most, those that have a rate of their own."""
        gives = str(re.findall(r'odalities": \[([^]]*)', self._text)).lower()
        return {
            "cache_write_1h_tokens": taken * ('"ttl": "1h"' in self._text),
            "input_audio_tokens": self.prompt.sound,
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

    def read(self, data: Any, reply: ReplySoFar) -> None:
        """Take in a whole reply, or one event of a stream."""
        raise NotImplementedError

    def report(self, reply: ReplySoFar) -> Report:
        report = self.read_usage(reply.usage)
        extras = {**report.extras, **_fees(reply.tool_uses)}
        return replace(report, extras=extras, tier=report.tier or str(reply.tier))

    def _place_of_limit(self) -> str:
        return self.LIMITS[0]


def _fees(uses: dict[str, int]) -> Counter[str]:
    """The uses of a provider's own tools, by what they are billed as."""
    billed: Counter[str] = Counter()
    for kind, times in uses.items():
        if unit := next((unit for word, unit in _FEES.items() if re.search(word, kind, re.I)), ""):
            billed[unit] += times
    return billed


def _without(body: JsonObject, keys: set[str]) -> JsonObject:
    return {key: each for key, each in body.items() if key not in keys}
