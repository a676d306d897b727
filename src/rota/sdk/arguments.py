"""A step's arguments as JSON that is the same in every process, to be told apart by."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from rota.core.ids import digest
from rota.core.payloads import canonical_json
from rota.core.secret_places import strike

_AS_TEXT = (date, time, timedelta, Decimal, UUID, PurePath, AnyUrl, range)
_DEEPEST = 64


def fingerprint(arguments: object, revealed: Mapping[str, str]) -> str:
    """A secret counts by its name, so rotating one makes no new step."""
    return digest(*strike(canonical_json(_plain(arguments, ())), revealed))


def _plain(value: object, inside: tuple[int, ...]) -> object:
    """What is not data, such as a client or an iterator, counts only by its type."""
    if isinstance(value, Enum):
        return _plain(value.value, inside)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, _AS_TEXT):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return sha256(value).hexdigest()
    if id(value) not in inside and len(inside) < _DEEPEST:
        inside = (*inside, id(value))
        if isinstance(value, list | tuple):
            return [_plain(each, inside) for each in value]
        if isinstance(value, Set):
            return sorted((_plain(each, inside) for each in value), key=canonical_json)
        if (fields := _fields(value)) is not None:
            return {str(_plain(key, inside)): _plain(each, inside) for key, each in fields.items()}
    return f"<{type(value).__qualname__}>"


def _fields(value: object) -> Mapping[object, object] | None:
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else None
