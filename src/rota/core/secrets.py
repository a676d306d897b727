"""`{secret: name}` values: finding them, striking out what they stand for, and putting that back.

Where each stood is recorded beside the text and never read from it, since fetched text could
otherwise name a secret and be given its value.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any, NamedTuple, TypeGuard
from urllib.parse import quote, quote_plus

from rota.core.errors import Keys
from rota.core.payloads import to_json
from rota.core.values import SecretRef

HIDDEN = "[secret]"
# Hiding every "1" would wreck a log and protect nothing.
_SHORTEST_HIDDEN = 4

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*')
_NUMBER = "number"
# A secret in any other spelling is struck out for good, on the first run as on a replay.
_FORMS: dict[str, Callable[[str], str]] = {
    "stripped": str.strip,
    "whole": str,
    "url": lambda secret: quote(secret.strip(), safe=""),
    "path": lambda secret: quote(secret.strip()),
    "query": lambda secret: quote_plus(secret.strip()),
    "json": lambda secret: _escaped(secret.strip()),
    "json twice": lambda secret: _escaped(_escaped(secret.strip())),
}


def _is_ref(value: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(value, dict) and value.keys() == {"secret"}


def find_refs(value: object, path: Keys = ()) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Each `{secret: name}` beneath the top of a config, with the keys that lead to it."""
    if path and _is_ref(value):
        yield path, value
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from find_refs(child, (*path, key))


def fill_refs(config: dict[str, Any], reveal: Callable[[SecretRef], str]) -> dict[str, Any]:
    def fill(value: object) -> object:
        if _is_ref(value):
            return reveal(SecretRef.read(value))
        if isinstance(value, dict):
            return fill_refs(value, reveal)
        return [fill(child) for child in value] if isinstance(value, list) else value

    return {key: fill(value) for key, value in config.items()}


def name_of(value: object, revealed: Mapping[str, str]) -> str | None:
    """The secret, if any, that is the whole of a value. A config's model may make it a number."""
    if not isinstance(value, str | int) or len(text := str(value).strip()) < _SHORTEST_HIDDEN:
        return None
    names = (name for name, secret in revealed.items() if secret.strip() == text)
    return None if isinstance(value, bool) else next(names, None)


def hide(value: Any, secrets: Collection[str]) -> Any:
    """JSON or text with each secret struck out, also where escaped for a URL, JSON or Markdown."""
    pattern = pattern_of(secrets)
    return _struck(value, pattern) if pattern else value


def pattern_of(secrets: Collection[str]) -> re.Pattern[str] | None:
    if not secrets:
        return None
    # One that was stored with `echo` ends in a line break, which its handler will strip.
    texts = {text for each in secrets for text in (each, each.strip())}
    # A tool call's arguments are JSON inside JSON.
    texts |= {_escaped(each.strip()) for each in secrets if len(each.strip()) >= _SHORTEST_HIDDEN}
    longest_first = sorted(texts, key=lambda text: (-len(text), text))
    patterns = [_pattern(text) for text in longest_first if len(text) >= _SHORTEST_HIDDEN]
    return re.compile("|".join(patterns)) if patterns else None


def _escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _struck(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, str):
        return pattern.sub(HIDDEN, value)
    if isinstance(value, dict):
        return {_struck(key, pattern): _struck(child, pattern) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_struck(child, pattern) for child in value]
    return HIDDEN if type(value) is int and pattern.fullmatch(str(value)) else value


def _pattern(secret: str) -> str:
    """Libraries differ in which characters they escape, so each may be escaped or not."""
    return f"{re.escape(secret)}|{''.join(map(_spellings, secret))}"


@cache
def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    encoded = character.encode(errors="surrogatepass")
    escapes = (
        "".join(f"%{byte:02x}" for byte in encoded),
        repr(encoded)[2:-1],
        ascii(character)[1:-1],
        f"\\u{ord(character):04x}",
        json.dumps(character)[1:-1],
        repr(character)[1:-1],
        f"\\{character}",
        *(["+"] if character == " " else []),
    )
    either = f"(?i:{'|'.join(map(re.escape, dict.fromkeys(escapes)))})|{re.escape(character)}"
    # Without the atomic group, a run of backslashes would take exponential time.
    return f"(?>{either})" if character == "\\" else f"(?:{either})"


class SecretPosition(NamedTuple):
    # Which of the text's strings and numbers, and how far into it once it is struck out.
    scalar: int
    offset: int
    secret: str
    form: str


def strike(text: str, revealed: Mapping[str, str]) -> tuple[str, tuple[SecretPosition, ...]]:
    pattern = pattern_of(revealed.values())
    if pattern is None:
        return text, ()
    spellings = {
        spell(secret): (name, form)
        for name, secret in sorted(revealed.items())
        for form, spell in reversed(_FORMS.items())
    }
    positions: list[SecretPosition] = []
    numbers = count()

    def struck(scalar: re.Match[str]) -> str:
        number, value = next(numbers), json.loads(scalar[0])
        if not isinstance(value, str):
            if scalar[0] not in spellings or not pattern.fullmatch(scalar[0]):
                return scalar[0]
            positions.append(SecretPosition(number, 0, spellings[scalar[0]][0], _NUMBER))
            return to_json(HIDDEN)
        shift = 0
        for found in pattern.finditer(value):
            if found[0] in spellings:
                positions.append(
                    SecretPosition(number, found.start() + shift, *spellings[found[0]])
                )
            shift += len(HIDDEN) - len(found[0])
        return to_json(pattern.sub(HIDDEN, value))

    return _SCALAR.sub(struck, text), tuple(positions)


def restore(text: str, positions: Collection[SecretPosition], reveal: Callable[[str], str]) -> str:
    """The text with each secret's present value, which may have been rotated meanwhile."""
    if not positions:
        return text
    within: dict[int, list[SecretPosition]] = defaultdict(list)
    for position in positions:
        within[position.scalar].append(position)
    numbers = count()

    def restored(scalar: re.Match[str]) -> str:
        if not (own := within.get(next(numbers))):
            return scalar[0]
        if own[0].form == _NUMBER:
            secret = reveal(own[0].secret).strip()
            return secret if _SCALAR.fullmatch(secret) else to_json(secret)
        value, parts, start = json.loads(scalar[0]), [], 0
        for position in own:
            parts += [
                value[start : position.offset],
                _FORMS[position.form](reveal(position.secret)),
            ]
            start = position.offset + len(HIDDEN)
        return to_json("".join([*parts, value[start:]]))

    return _SCALAR.sub(restored, text)
