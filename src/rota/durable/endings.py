"""What a handler raises to end an attempt in a particular way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rota.core.entities.step import Answer
from rota.core.errors import OverBudget


class TryAgain(Exception):
    """End this attempt, and have the run tried again if it has attempts left.

    `after` (seconds or a timedelta) is the least wait, as from a `Retry-After` header.
    """

    def __init__(self, message: object = "", after: float | timedelta | None = None) -> None:
        super().__init__(message or "the handler asked to be tried again")
        self.after = after


class Fail(Exception):
    """End the run as failed, for a cause that needs no traceback."""


class NoAnswer(Fail):
    """The model gave nothing usable. The message says why, in words for the agent's owner."""


class Rejected(Fail):
    """A step was not approved, so has not run. It has the answer's `note`, `by` and `timed_out`."""

    def __init__(self, step: str, answer: Answer) -> None:
        verdict = "not approved in time" if answer.timed_out else "rejected"
        super().__init__(f"the call of {step} was {verdict}: {answer.note}".removesuffix(": "))
        self.note, self.by, self.timed_out = answer.note, answer.by, answer.timed_out


class ChildFailed(Fail):
    """A child run did not succeed. It has that child's `run_id`, `input`, `status` and `error`.

    One that `ctx.map` raises is about the first such child, and has all of the map's `results`.
    """

    run_id: str
    input: Any
    status: str
    error: str
    results: Sequence[Any] = ()


class StepFailed(Exception):
    """A step's failure in a replay, where its own class cannot be rebuilt."""


class TurnedAway(OverBudget):
    """The budget refused a run whose steps so far only prepared, so it has done no work."""


@contextmanager
def first_work() -> Iterator[None]:
    """Around a model call before which the run has done nothing that anyone would miss."""
    try:
        yield
    except OverBudget as error:
        raise TurnedAway(error.message, code=error.code) from None


class Suspend(BaseException):
    """Unwinds a handler that has to wait. `except Exception` lets it through."""
