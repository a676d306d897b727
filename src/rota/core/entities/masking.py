"""An end user may learn that an operator did something, but never which one.

Names are stored in full, for operators to read, and masked on their way to an end user.
"""

import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from rota.core.ids import DEFAULT_USER

T = TypeVar("T")

OPERATOR = "operator"
# Who answered an approval, if it was whoever held its link.
BY_LINK = "link"

# Any model's fields of these names hold who acted, or a sentence that may say so.
_NAMES = frozenset({"by", "revoked_by"})
_SENTENCES = frozenset({"detail", "error", "obstacle", "stop_reason"})
_NOT_A_PERSON = re.compile(rf"pause_after_failures|{BY_LINK}|run \S+ of \S+")
# Stored rows hold these words, so none may be removed.
_SAYS_WHO = re.compile(
    r"(^(?:paused|(?:its backfill was )?cancelled|the action was deleted) by "
    r"|\bgrant \S+ was revoked by )(.+?)(?=: | at \d{4}-|$)"
)


def masked_name(name: str, user: str) -> str:
    """The default user is the operators' own, and sees every name."""
    return name if user in (name, DEFAULT_USER) or _NOT_A_PERSON.fullmatch(name) else OPERATOR


def masked_sentence(text: str, user: str) -> str:
    return _SAYS_WHO.sub(lambda match: match[1] + masked_name(match[2], user), text)


def masked(value: T, user: str) -> T:
    """A model, with all those inside it. A user's own data is in dicts, and is left alone."""
    if type(value) in (list, tuple):
        each = cast(list[Any], value)
        return cast(T, type(each)(masked(item, user) for item in each))
    if isinstance(value, BaseModel):
        return value.model_copy(update=_changes(value, type(value).model_fields, user))
    if is_dataclass(value) and not isinstance(value, type):
        changes = _changes(value, (field.name for field in fields(value)), user)
        return replace(value, **changes) if changes else value
    return value


def _changes(holder: object, names: Iterable[str], user: str) -> dict[str, Any]:
    held = {name: getattr(holder, name) for name in names}
    shown = {name: _masked_field(name, value, user) for name, value in held.items()}
    return {name: value for name, value in shown.items() if value != held[name]}


def _masked_field(name: str, value: object, user: str) -> object:
    match value:
        case str() if name in _NAMES:
            return masked_name(value, user)
        case str() if name in _SENTENCES:
            return masked_sentence(value, user)
        case {"errors": [str(error)], **rest} if name == "last_run_result" and not rest:
            return {"errors": [masked_sentence(error, user)]}
    return masked(value, user)
