"""The one error that this package raises."""

from typing import Literal

Code = Literal[
    "invalid_cron", "invalid_timezone", "invalid_schedule", "invalid_time", "invalid_duration"
]


class TimingError(ValueError):
    """A refusal, whose message gives the cause and the form that works."""

    def __init__(self, code: Code, message: str) -> None:
        # Both go to the base class, so that the error survives pickling between processes.
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])
