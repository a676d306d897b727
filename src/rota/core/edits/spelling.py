"""Keys as people type them: `ID`, `Start At` and `max-items` each name one of Rota's own."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar, get_args, get_origin

from rota.core.secrets import SecretRef
from rota.core.values import Model

T = TypeVar("T")


def plain(word: object) -> str:
    """What is left of a word without its case and separators."""
    return re.sub(r"[\s_-]", "", str(word).lower())


def with_keys(block: Mapping[str, T], known: Collection[str]) -> dict[str, T]:
    """The block, with each key that is another spelling of a known one in that one's spelling."""
    return _renamed(block, {plain(key): key for key in known}, known)


def as_declared(value: Any, *annotations: object, camel_case: bool = False) -> Any:
    """A value whose keys are spelt as its models take them. Users' own keys stay as they came.

    Unless `camel_case` is asked for, so does a key that is in snake_case.
    """
    if isinstance(value, list):
        return [as_declared(each, *annotations, camel_case=camel_case) for each in value]
    if not isinstance(value, dict):
        return value
    names, fields, of_any_key = _shape(annotations)
    if not (fields or of_any_key):
        return value
    return {
        key: as_declared(each, *fields.get(key, of_any_key), camel_case=camel_case)
        for key, each in _renamed(value, names, () if camel_case else fields).items()
    }


def _renamed(
    block: Mapping[str, T], names: Mapping[str, str], kept: Container[str]
) -> dict[str, T]:
    """A key that is given in two spellings keeps both, for validation to refuse."""
    others = {key: name for key in block if key not in kept and (name := names.get(plain(key)))}
    if not others:
        return dict(block)
    uses = Counter(names.get(plain(key)) for key in block)
    spelt = {key: name for key, name in others.items() if uses[name] == 1}
    return {spelt.get(key, key): value for key, value in block.items()}


@lru_cache(maxsize=256)
def _shape(
    annotations: tuple[object, ...],
) -> tuple[dict[str, str], dict[str, list[object]], list[object]]:
    """The key for each plain word, the types under each key, and those under any other."""
    names: dict[str, str] = {}
    fields: dict[str, list[object]] = {}
    for block in _blocks(annotations):
        if get_origin(block) is dict:
            return {}, {}, list(_blocks(get_args(block)[1:]))
        for name, field in block.model_fields.items():
            for key in {name, field.alias or name}:
                names[plain(key)] = field.alias or name
                fields.setdefault(key, []).extend(_blocks([field.annotation]))
    return names, fields, []


def _blocks(annotations: Collection[object]) -> Iterator[Any]:
    """The models and mappings among the members of unions and lists."""
    for each in annotations:
        if get_origin(each) is dict or (isinstance(each, type) and issubclass(each, Model)):
            yield each
        elif each is str:
            # In a config, a secret can stand for any text.
            yield SecretRef
        else:
            yield from _blocks(get_args(each))
