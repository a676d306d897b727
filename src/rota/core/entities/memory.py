"""What an action, or its agent, remembers from run to run."""

import json
from bisect import bisect_left
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from rota.core.entities.step import MemoryChanges, Step
from rota.core.limits import MAX_MEMORY_BYTES
from rota.core.payloads import JsonObject, size_of

Whose = Literal["action", "agent"]
Piece = str | tuple[int, int]

_PROBE = 48


class Edit(NamedTuple):
    """A key's value as JSON text, or None for none: as a run first read it, and as it left it."""

    before: str | None
    after: str | None


Edits = dict[str, Edit]


@dataclass(frozen=True)
class Remembered:
    values: JsonObject = field(default_factory=dict)


def check_size(whose: Whose, size: int) -> None:
    if size > MAX_MEMORY_BYTES:
        limit = f"the limit is {MAX_MEMORY_BYTES:,}"
        raise ValueError(f"the {whose}'s memory would be {size:,} bytes as JSON; {limit}")


def edited(whose: Whose, values: JsonObject, edits: Edits) -> JsonObject:
    """Raises ValueError if that is too large."""
    values = dict(values)
    for key, (before, after) in edits.items():
        if after is None:
            values.pop(key, None)
        else:
            values[key] = merged(json.loads(before or "null"), json.loads(after), values.get(key))
    check_size(whose, size_of(values))
    return values


def merged(before: Any, after: Any, current: Any) -> Any:
    """A run's change to a value that another run has changed meanwhile.

    Both keep what they added to a list, and their own keys of an object. Otherwise the later wins.
    """
    before = type(after)() if before is None else before
    are_lists = all(isinstance(each, list) for each in (before, after, current))
    if are_lists and after[: len(before)] == before:
        theirs = current[len(before) :] if current[: len(before)] == before else []
        return current + [each for each in after[len(before) :] if each not in theirs]
    if all(isinstance(each, dict) for each in (before, after, current)) and before != current:
        own = [key for key in after if key not in before or before[key] != after[key]]
        kept = {key: each for key, each in current.items() if key in after or key not in before}
        return kept | {key: merged(before.get(key), after[key], current.get(key)) for key in own}
    return after


def difference(old: str, new: str, offset: int = 0) -> list[Piece]:
    """`new` as text, and the start and end of each long part that it shares with `old`."""
    for probe in (0, len(new) - _PROBE, len(new) // 2) if len(new) >= 2 * _PROBE else ():
        text = new[probe : probe + _PROBE]
        if (at := old.rfind(text) if probe + _PROBE == len(new) else old.find(text)) >= 0:
            back = _shared(old[:at][::-1], new[:probe][::-1])
            on = _shared(old[at:], new[probe:])
            return [
                *difference(old[: at - back], new[: probe - back], offset),
                (offset + at - back, offset + at + on),
                *difference(old[at + on :], new[probe + on :], offset + at + on),
            ]
    return [new] if new else []


def text_of(path: str, steps: Mapping[str, Step], known: Mapping[str, str]) -> str:
    """The whole text of a step's changes. `known` may have some, by path."""
    chain = []
    while path not in known and (changes := steps[path].memory) and changes.base:
        chain.append(changes.pieces)
        path = changes.base
    text = known[path] if path in known or changes is None else changes.text
    for pieces in reversed(chain):
        text = "".join(each if isinstance(each, str) else text[slice(*each)] for each in pieces)
    return text


def standing_alone(
    path: str, steps: Mapping[str, Step], kept: Container[str]
) -> MemoryChanges | None:
    """A step's changes, written out if they are a difference from a step that is not kept."""
    changes = steps[path].memory
    if changes is None or not changes.base or changes.base in kept:
        return changes
    return replace(changes, text=text_of(path, steps, {}), base="", pieces=())


def _shared(first: str, second: str) -> int:
    """The length of their common start, found by halves, since slices compare quickly."""
    lengths = range(min(len(first), len(second)))
    return bisect_left(lengths, True, key=lambda n: first[: n + 1] != second[: n + 1])
