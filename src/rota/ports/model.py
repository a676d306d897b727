"""A language model, and a conversation with one. Every message can be stored as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from rota.core.errors import OutsideError
from rota.core.payloads import JsonObject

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


@dataclass(frozen=True)
class ChatMessage:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    # Not every protocol carries `is_error`, so the text of an error should say that it is one.
    text: str
    is_error: bool = False


@dataclass(frozen=True, kw_only=True)
class Completion:
    """A model's reply. It goes back into the conversation as it is."""

    text: str
    stop: StopReason
    tool_calls: tuple[ToolCall, ...] = ()
    # It had begun calls, which are left out since they may be half-written.
    lost_calls: bool = False
    # None where the endpoint does not say. The input includes what was cached.
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # Tokens that have rates of their own, the tier of service, and what a gateway says it billed.
    extras: dict[str, int] = field(default_factory=dict)
    tier: str = ""
    billed: float | None = None
    # Whether some of the output went on reasoning.
    reasoned: bool = False
    # By protocol, a reply with tool calls as it came: signed reasoning must go back unchanged.
    blocks: dict[str, list[JsonObject]] | None = None
    # The size of the prompt that `input_tokens` counts, by which a later turn knows it again.
    prompt_size: int | None = None


Message = ChatMessage | Completion | ToolResult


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
    def complete(
        self,
        system: str,
        turns: Sequence[Message],
        *,
        max_tokens: int,
        seconds: float,
        tools: Sequence[Tool] = (),
    ) -> Completion:
        """One reply; or `ModelError`."""
