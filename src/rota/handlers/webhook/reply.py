"""Reading what a webhook's receiver answered."""

import json
from collections.abc import Collection

from rota.core.limits import KB, MAX_JSON_DEPTH
from rota.core.payloads import JsonObject, check_json, clip
from rota.core.secrets import hide
from rota.core.text import well_formed
from rota.ports.web import Response

MAX_REPLY_BYTES = 4 * KB
# The reply lies inside a result, which has a limit of its own.
MAX_REPLY_DEPTH = MAX_JSON_DEPTH // 2

_ABSENT = object()


def result_of(response: Response, secrets: Collection[str]) -> JsonObject:
    """The status and the reply: as JSON if that is small, else the start of its text."""
    try:
        reply = json.loads(response.body)
        check_json(reply, MAX_REPLY_BYTES, MAX_REPLY_DEPTH)
    except (ValueError, RecursionError):
        text = hide(response.body.decode(errors="replace"), secrets)
        reply = clip(text, MAX_REPLY_BYTES)
        if reply != text:
            return {"status": response.status, "reply": reply, "truncated": True}
    return {"status": response.status, "reply": reply}


def field(reply: object, *paths: str) -> str | None:
    """The first text, number or boolean at one of these paths."""
    for path in paths:
        value = at(reply, path)
        if isinstance(value, str | int | float) and value != "":
            return well_formed(str(value))
    return None


def at(reply: object, path: str) -> object:
    """The value at a path such as `runs.0.state`, or `_ABSENT`."""
    for key in path.split("."):
        if isinstance(reply, list):
            reply = {str(place): each for place, each in enumerate(reply)}
        reply = reply.get(key, _ABSENT) if isinstance(reply, dict) else _ABSENT
    return reply
