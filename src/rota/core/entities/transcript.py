"""What model calls use, and what a step keeps of each that its body made.

A conversation is sent whole at every turn, so a call keeps only the messages that no saved call
has, and that no step has returned, and refers to the rest. Storage then grows as the conversation
does.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import chain
from operator import add
from typing import Any, NamedTuple

from pydantic import SerializationInfo, SerializerFunctionWrapHandler, model_serializer
from pydantic.json_schema import SkipJsonSchema

from rota.core.ids import digest
from rota.core.text import shorten
from rota.core.values import Model

# A live run's usage is in its action's item, which has to stay small.
MAX_PARTS_OF_USAGE = 40
_NOT_KEPT = "[not kept]"


@dataclass(frozen=True, slots=True)
class Usage:
    __pydantic_config__ = Model.model_config

    input_tokens: int = 0
    output_tokens: int = 0
    model_calls: int = 0
    # In whole micro-dollars. A model with no known price adds nothing.
    usd: float = 0
    # The same four, by day and model, as in "2027-01-04 gpt-4o". Only `stats` shows them.
    parts: SkipJsonSchema[Mapping[str, tuple[int, int, int, float]]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def as_part(self, name: str) -> "Usage":
        counts = self.input_tokens, self.output_tokens, self.model_calls, self.usd
        return replace(self, parts={name: counts})

    def __add__(self, other: "Usage") -> "Usage":
        parts: dict[str, Any] = dict(self.parts)
        for name, counts in other.parts.items():
            if name in parts or len(parts) < MAX_PARTS_OF_USAGE:
                sums = map(add, parts.get(name, (0, 0, 0, 0)), counts)
                parts[name] = tuple(round(each, 6) for each in sums)
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.model_calls + other.model_calls,
            round(self.usd + other.usd, 6),
            parts,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        parts = {name: (-a, -b, -c, -d) for name, (a, b, c, d) in other.parts.items()}
        return self + Usage(
            -other.input_tokens, -other.output_tokens, -other.model_calls, -other.usd, parts
        )

    # With a return type, the schema would be that type's and not this class's.
    @model_serializer(mode="wrap")
    def _written(self, write: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]
        written = write(self)
        return written if info.context else {k: v for k, v in written.items() if k != "parts"}

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class ToolUse:
    __pydantic_config__ = Model.model_config

    id: str
    name: str
    arguments: str  # JSON text, unless the model wrote something else


@dataclass(frozen=True)
class Said:
    """One message, whichever protocol carried it."""

    __pydantic_config__ = Model.model_config

    role: str  # system, user, assistant or tool
    text: str = ""
    tool_calls: tuple[ToolUse, ...] = ()
    # The id of the tool call whose result this is.
    answers: str = ""

    @property
    def size(self) -> int:
        return len(self.text) + sum(len(each.arguments) for each in self.tool_calls)

    def cut_to(self, characters: int) -> "Said":
        share = max(2, characters // (1 + len(self.tool_calls)))
        calls = (replace(use, arguments=shorten(use.arguments, share)) for use in self.tool_calls)
        return replace(self, text=shorten(self.text, share), tool_calls=tuple(calls))


class Repeated(NamedTuple):
    """Messages that an earlier call has too, by their places in its prompt and reply."""

    call: str
    start: int
    end: int


class Returned(NamedTuple):
    """A tool's result that a saved step has as its own, by the digest of that."""

    result: str
    answers: str

    @classmethod
    def of(cls, result: str, answers: str = "") -> "Returned":
        return cls(digest(result, length=16), answers)


@dataclass(frozen=True)
class Hold:
    """A reservation that outlasts its attempt, for a reply that is written in the background."""

    name: str
    day: date
    most: Usage
    has_default: bool
    # The limit of the reply, if it was Rota that set it.
    limit: int | None = None


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    id: str = ""
    # Counts from 1, as the run's calls ended.
    number: int = 0
    model: str
    at: datetime
    usage: Usage
    # It is a step by itself, so a replay gives its reply to code that may be no step.
    is_step: bool = False
    prompt: tuple[Said | Repeated | Returned, ...] = ()
    reply: Said | None = None
    error: str | None = None
    # The tool calls whose results end its prompt.
    answers: tuple[str, ...] = ()
    # Digests of a prompt's turns and of the rest, if the provider counted its tokens.
    measured: tuple[str, str] | None = None
    # The provider's, where a later request may refer to the reply or to its parts.
    reply_id: str = ""
    item_ids: tuple[str, ...] = ()
    # The provider's own tools that the call could use, with the most uses. A thread keeps them.
    own_tools: Mapping[str, int] = field(default_factory=dict)
    hold: Hold | None = None

    @property
    def size(self) -> int:
        return sum(each.size for each in (*self.prompt, self.reply) if isinstance(each, Said))


class Transcript:
    """The whole messages of calls, which are added in the order of their numbers."""

    def __init__(self, results: Iterable[str]) -> None:
        """`results` are those of the run's steps, as JSON."""
        self.messages: dict[str, list[Said]] = {}
        self._results: dict[str, str] = {}
        self.learn(*results)

    def learn(self, *results: str) -> None:
        self._results |= {Returned.of(each).result: each for each in results if each[:1] == '"'}

    def knows(self, call: CallRecord) -> bool:
        """Whether it has all that a call's prompt refers to."""
        calls = {part.call for part in call.prompt if isinstance(part, Repeated)}
        results = {part.result for part in call.prompt if isinstance(part, Returned)}
        return calls <= self.messages.keys() and results <= self._results.keys()

    def refer_to(self, result: str, answers: str) -> Returned:
        self._results[(part := Returned.of(result, answers)).result] = result
        return part

    def add(self, call: CallRecord) -> list[list[Said]]:
        """The messages of each part of its prompt, and of its reply."""
        parts = [self._whole(part) for part in (*call.prompt, call.reply) if part]
        self.messages[call.id] = list(chain(*parts))
        return parts

    def _whole(self, part: Said | Repeated | Returned) -> list[Said]:
        """A rerun may lack what a part refers to."""
        match part:
            case Repeated(call, start, end) if call in self.messages:
                return self.messages[call][start:end]
            case Repeated(_, start, end):
                return [Said("user", _NOT_KEPT)] * (end - start)
            case Returned(result, answers):
                text = json.loads(self._results[result]) if result in self._results else _NOT_KEPT
                return [Said("tool", text, answers=answers)]
        return [part]


class Earlier:
    """What a run's calls so far tell of the size of a request that builds on them."""

    def __init__(self) -> None:
        # By the digest of a prompt's turns; and by a reply's id, all and those still being written.
        self.measured: dict[str, CallRecord] = {}
        self.replies: dict[str, CallRecord] = {}
        self.held: dict[str, CallRecord] = {}
        # By the id of each part of a reply.
        self.items: dict[str, CallRecord] = {}

    def note(self, call: CallRecord) -> None:
        if call.measured:
            self.measured[call.measured[0]] = call
        self.items |= dict.fromkeys(call.item_ids, call)
        self.held.pop(call.reply_id, None)
        if call.reply_id:
            (self.held if call.hold else self.replies)[call.reply_id] = call


def unsaved_tools(
    calls: Iterable[tuple[str, CallRecord]], step_names: Collection[str]
) -> dict[str, set[str]]:
    """By a call's path, the tools that it asked for which have run, and are no steps."""
    answered: set[str] = set()
    found: dict[str, set[str]] = {}
    for path, call in sorted(calls, key=lambda each: -each[1].number):
        asked = call.reply.tool_calls if call.reply and call.is_step else ()
        found.setdefault(path, set()).update(
            each.name for each in asked if each.id in answered and each.name not in step_names
        )
        answered.update(call.answers)
    return found
