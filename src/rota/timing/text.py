"""Times and schedules as text: what pasting does to it, and the error for what cannot be read."""

from typing import Literal

Code = Literal[
    "invalid_cron", "invalid_timezone", "invalid_schedule", "invalid_time", "invalid_duration"
]

MAX_TEXT_LENGTH = 512

_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212\uff0d", "-")
    | dict.fromkeys("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb'`", '"')
    | dict.fromkeys("\u2217\uff0a", "*")
    | dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)


class TimingError(ValueError):
    """A refusal, whose message gives the cause and the form that works."""

    def __init__(self, code: Code, message: str) -> None:
        # Both go to the base class, so that the error survives pickling between processes.
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[1])


def tidy(text: str, code: Code) -> str:
    """Plain dashes, single spaces and no surrounding quotes. Digits are never converted."""
    if len(text) > MAX_TEXT_LENGTH:
        raise TimingError(
            code, f"The text has {len(text)} characters; the limit is {MAX_TEXT_LENGTH}."
        )
    return " ".join(text.translate(_PLAIN).replace("\\*", "*").split()).strip('" ')
