"""A language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True)
class ChatMessage:
    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True, kw_only=True)
class Completion:
    text: str
    stop: Literal["finished", "cut_short", "refused", "malformed"]
    # None where the endpoint does not say.
    input_tokens: int | None
    output_tokens: int | None


class ModelError(Exception):
    def __init__(
        self, message: str, *, transient: bool, billed: bool = False, after: float | None = None
    ) -> None:
        super().__init__(message)
        self.transient = transient
        # Whether the model may have done the work all the same, as after a timeout.
        self.billed = billed
        # Set only for throttling: the seconds to wait.
        self.after = after


class LanguageModel(Protocol):
    def complete(
        self, system: str, turns: Sequence[ChatMessage], *, max_tokens: int, seconds: float
    ) -> Completion:
        """One reply; or `ModelError`."""
