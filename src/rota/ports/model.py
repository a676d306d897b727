"""A language model, and a conversation with one. Every message can be stored as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol

from rota.core.entities.budget import TokenCounts
from rota.core.entities.transcript import Said, ToolUse
from rota.core.errors import OutsideError
from rota.core.payloads import JsonObject, to_json

StopReason = Literal["finished", "tool_calls", "cut_short", "refused", "malformed"]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: JsonObject  # a JSON Schema


@dataclass(frozen=True)
class ToolCall:
    # Unique within its reply only.
    id: str
    name: str
    # None if what the model wrote is not a JSON object.
    arguments: JsonObject | None


class ModelMessage:
    """Each question holds all the earlier messages, so what is worked out from one is kept."""

    role: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    # By protocol, a reply with tool calls as it came: signed reasoning must go back unchanged.
    blocks: dict[str, list[JsonObject]] | None = None

    @cached_property
    def said(self) -> Said:
        calls = (ToolUse(each.id, each.name, to_json(each.arguments)) for each in self.tool_calls)
        return Said(self.role, self.text, tuple(calls))

    @cached_property
    def size(self) -> int:
        """In bytes."""
        text = to_json(self.blocks) if self.blocks else self.text + self.said.answers
        return len(text.encode(errors="replace"))

    def own_blocks(self, protocol: str) -> list[JsonObject] | None:
        """None also for another protocol's, as when an agent's model was changed in mid-run."""
        return (self.blocks or {}).get(protocol)


@dataclass(frozen=True)
class ChatMessage(ModelMessage):
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class ToolResult(ModelMessage):
    role = "user"

    call_id: str
    # Not every protocol carries `is_error`, so the text of an error should say that it is one.
    text: str
    is_error: bool = False

    @cached_property
    def said(self) -> Said:
        return Said("tool", self.text, answers=self.call_id)


@dataclass(frozen=True)
class Report:
    """What a reply says that it used and cost."""

    # None where it does not say. The input includes what was cached.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # Tokens that have rates of their own, the tier of service, and what a gateway says it billed.
    extras: dict[str, int] = field(default_factory=dict)
    tier: str = ""
    billed: float | None = None

    def tokens(self, most: TokenCounts) -> TokenCounts:
        """What is not reported cost all that it could have."""
        if self.input_tokens is None and self.output_tokens is None:
            return most
        return TokenCounts(
            most.input if self.input_tokens is None else self.input_tokens,
            most.output if self.output_tokens is None else self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.extras,
            self.tier or most.tier,
        )


@dataclass(frozen=True, kw_only=True)
class Completion(Report, ModelMessage):
    """A model's reply. It goes back into the conversation as it is."""

    role = "assistant"

    text: str
    stop: StopReason
    tool_calls: tuple[ToolCall, ...] = ()
    blocks: dict[str, list[JsonObject]] | None = None
    # It had begun calls, which are left out since they may be half-written.
    lost_calls: bool = False
    # Whether some of the output went on reasoning.
    reasoned: bool = False
    # The size of the prompt that `input_tokens` counts, by which a later turn knows it again.
    prompt_size: int | None = None


@dataclass(frozen=True)
class Question:
    system: str
    turns: Sequence[ModelMessage]
    tools: Sequence[Tool] = ()
    max_tokens: int = field(kw_only=True)
    seconds: float = math.inf


class ModelError(OutsideError):
    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        billed: bool = False,
        after: float | None = None,
    ) -> None:
        super().__init__(message, transient=transient, after=after)
        # Whether the model may have done the work all the same, as after a timeout.
        self.billed = billed


class LanguageModel(Protocol):
    def complete(self, question: Question) -> Completion:
        """One reply; or `ModelError`."""
