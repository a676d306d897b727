"""A model that gives the answers which a test has written for it."""

import json
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python

from rota.ports.model import Completion, Message, Tool

_BYTES_A_TOKEN = 4


class StandInModel:
    """A reply is text, any other value to send as JSON, or an exception to raise."""

    def __init__(self, replies: Iterable[object]) -> None:
        self.questions: list[str] = []
        self._replies = list(replies)

    def complete(
        self,
        system: str,
        turns: Sequence[Message],
        *,
        max_tokens: int,
        seconds: float,
        tools: Sequence[Tool] = (),
    ) -> Completion:
        self.questions.append(question := "\n\n".join(turn.text for turn in turns))
        if not self._replies:
            raise AssertionError(f"the test's replies have run out, at the question: {question}")
        reply = self._replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Completion):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply, default=to_jsonable_python)
        return Completion(
            text=text,
            stop="finished",
            input_tokens=_tokens(system + question),
            output_tokens=min(_tokens(text), max_tokens),
        )


def _tokens(text: str) -> int:
    return 1 + len(text.encode(errors="replace")) // _BYTES_A_TOKEN
