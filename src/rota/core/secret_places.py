"""Striking secrets out of JSON text so that they can be put back.

Where each stood is recorded beside the text and never read from it, since fetched text could
otherwise name a secret and be given its value.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from rota.core.payloads import to_json
from rota.core.secrets import HIDDEN, pattern_of

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*')
_NUMBER = "number"
# A secret in any other spelling is struck out for good, on the first run as on a replay.
_FORMS: dict[str, Callable[[str], str]] = {
    "stripped": str.strip,
    "whole": str,
    "url": lambda secret: quote(secret.strip(), safe=""),
    "path": lambda secret: quote(secret.strip()),
    "query": lambda secret: quote_plus(secret.strip()),
    "json": lambda secret: json.dumps(secret.strip())[1:-1],
}


class Place(NamedTuple):
    # Which of the text's strings and numbers, and how far into it once it is struck out.
    scalar: int
    offset: int
    secret: str
    form: str


def strike(text: str, revealed: Mapping[str, str]) -> tuple[str, tuple[Place, ...]]:
    pattern = pattern_of(revealed.values())
    if pattern is None:
        return text, ()
    spellings = {
        spell(secret): (name, form)
        for name, secret in sorted(revealed.items())
        for form, spell in reversed(_FORMS.items())
    }
    places: list[Place] = []
    numbers = count()

    def struck(scalar: re.Match[str]) -> str:
        number, value = next(numbers), json.loads(scalar[0])
        if not isinstance(value, str):
            if scalar[0] not in spellings or not pattern.fullmatch(scalar[0]):
                return scalar[0]
            places.append(Place(number, 0, spellings[scalar[0]][0], _NUMBER))
            return to_json(HIDDEN)
        shift = 0
        for found in pattern.finditer(value):
            if found[0] in spellings:
                places.append(Place(number, found.start() + shift, *spellings[found[0]]))
            shift += len(HIDDEN) - len(found[0])
        return to_json(pattern.sub(HIDDEN, value))

    return _SCALAR.sub(struck, text), tuple(places)


def restore(text: str, places: Iterable[Place], reveal: Callable[[str], str]) -> str:
    """The text with each secret's present value, which may have been rotated meanwhile."""
    within: dict[int, list[Place]] = defaultdict(list)
    for place in places:
        within[place.scalar].append(place)
    numbers = count()

    def restored(scalar: re.Match[str]) -> str:
        if not (own := within.get(next(numbers))):
            return scalar[0]
        if own[0].form == _NUMBER:
            secret = reveal(own[0].secret).strip()
            return secret if _SCALAR.fullmatch(secret) else to_json(secret)
        value, parts, start = json.loads(scalar[0]), [], 0
        for place in own:
            parts += [value[start : place.offset], _FORMS[place.form](reveal(place.secret))]
            start = place.offset + len(HIDDEN)
        return to_json("".join([*parts, value[start:]]))

    return _SCALAR.sub(restored, text) if within else text
