"""Tracing: where spans go once they have ended, and how a handler's process makes its own."""

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from rota.core.plan.traces import Attributes, Span


class Spans(Protocol):
    def add(self, *spans: Span) -> None:
        """Never waits for a collector, and never raises."""

    def flush(self) -> None:
        """Before the process ends or is frozen. It waits only a moment for a collector."""


class Timing:
    """A span under way. This one records nothing, for a run that is not traced."""

    def start(self, name: str, attributes: Attributes, kind: str = "INTERNAL") -> "Timing":
        """Another, under whichever span is current."""
        return self

    def as_current(self) -> AbstractContextManager[object]:
        """For a block, whose end is the span's."""
        return nullcontext()

    def end(self, attributes: Attributes) -> None:
        """Only the first time counts. With an `error.type`, it has failed."""

    def discard(self) -> None:
        """Have it never end, and so never be sent."""
