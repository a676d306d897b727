"""Python's values as the paths, queries and bodies of requests."""

import json
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from urllib.parse import quote

from rota.core.errors import Invalid
from rota.core.payloads import JsonObject

# Text may be in words, such as "tomorrow at 9am" or "90m".
When = str | datetime
HowLong = str | timedelta

# What a gateway may decode again, cut a path at, or tidy away.
_REWRITTEN = re.compile(r"[%/?]|^\.*$")


def path_of(*parts: str) -> str:
    # No such id exists, and it could lead to another. With a space it is just not found.
    ids = (f" {part}" if _REWRITTEN.search(part) else part for part in map(str, parts))
    return "".join(f"/{_quoted(part)}" for part in ids)


def user_path(user: str, *parts: str) -> str:
    """A user's id may hold anything. One that a path cannot carry goes in the query."""
    if _REWRITTEN.search(str(user)):
        return f"{path_of('users', '-', *parts)}?id={_quoted(str(user))}"
    return path_of("users", user, *parts)


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="backslashreplace")


def given(**values: object) -> JsonObject:
    return {key: value for key, value in values.items() if value is not None}


def query_of(values: Mapping[str, object]) -> dict[str, str]:
    """A flag that is off is left out, like a value that is not given."""
    return {
        key: as_text(value)
        for key, value in values.items()
        if value is not None and value is not False
    }


def as_text(value: object) -> str:
    return str(_plain(value) if isinstance(value, date | timedelta) else value)


def encoded(body: Mapping[str, object]) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=_plain).encode()
    except UnicodeEncodeError:
        raise Invalid.at("", "some of the text given is not valid Unicode") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid.at("", f"what was given cannot be sent as JSON: {error}") from None


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        from rota.timing import format_duration

        return format_duration(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json")
    raise TypeError(f"it has a {type(value).__name__}")
