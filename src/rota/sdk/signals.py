"""What a handler raises to end an attempt in a particular way."""

from datetime import timedelta

from rota.core.payloads import JsonObject


class TryAgain(Exception):
    """End this attempt, and have the run tried again if it has attempts left.

    `after` (seconds or a timedelta) is the least wait, as from a `Retry-After` header.
    """

    def __init__(self, message: object = "", after: float | timedelta | None = None) -> None:
        super().__init__(message or "the handler asked to be tried again")
        self.after = after


class Fail(Exception):
    """End the run as failed, for a cause that needs no traceback."""


class Suspend(Exception):
    """Let go of the worker while work goes on elsewhere. The run stays active.

    The handler is called again after `after`, with `checkpoint`, at no cost in attempts.
    """

    def __init__(self, after: timedelta, checkpoint: JsonObject) -> None:
        super().__init__("still working")
        self.after = after
        self.checkpoint = checkpoint
