"""Users' own JSON and text: measured, bounded and otherwise left as it came."""

import json
import math
from typing import Any

from rota.core.limits import MAX_JSON_DEPTH, MAX_LAST_RESULT_BYTES
from rota.core.text import well_formed

JsonObject = dict[str, Any]

# Past this, Python refuses to print an integer and pydantic to read one.
_LARGEST_INTEGER = 10**1000
# Made once, as `json.dumps` with options makes one each time.
_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_CANONICAL = json.JSONEncoder(sort_keys=True)


def to_json(value: object) -> str:
    return _COMPACT.encode(value)


def given(**values: object) -> JsonObject:
    """Those that are not None."""
    return {key: value for key, value in values.items() if value is not None}


def json_or_none(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def canonical_json(value: object) -> str:
    """Equal for equal content, whatever the order of keys. Unlike `==`, it tells 1 from true."""
    return _CANONICAL.encode(value)


def size_of(value: object) -> int:
    return len(to_json(value).encode())


def characters_in(text: str) -> int:
    """The length of JSON text, with each escape as the one character that it stands for."""
    if "\\" not in text:
        return len(text)
    text = text.replace("\\\\", "_")
    return len(text) - text.count("\\") - 4 * text.count("\\u")


def check_json(value: object, max_bytes: float, max_depth: int = MAX_JSON_DEPTH) -> str:
    """The value's text; or ValueError, unless it can be stored and read back as it is."""
    _check_shape(value, max_depth, max_depth)
    try:
        size = len((text := to_json(value)).encode())
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair, which is not text") from None
    except TypeError:
        raise ValueError("has a key that is not text") from None
    if size > max_bytes:
        raise ValueError(f"is {size:,} bytes as JSON; the limit is {max_bytes:,}")
    return text


def _check_shape(value: object, depth_left: int, max_depth: int) -> None:
    if isinstance(value, dict | list | tuple):
        if not depth_left:
            raise ValueError(f"is nested more than {max_depth} levels deep")
        for child in value.values() if isinstance(value, dict) else value:
            _check_shape(child, depth_left - 1, max_depth)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"holds {value}, which JSON cannot carry")
    elif isinstance(value, int):
        if abs(value) > _LARGEST_INTEGER:
            raise ValueError("holds a number of more than 1,000 digits")
    elif not (value is None or isinstance(value, str)):
        raise ValueError(f"holds a {type(value).__name__}, which is not JSON")


def clip(text: str, max_bytes: int) -> str:
    """The start of a text, no larger than `max_bytes` once it is written as JSON."""
    kept = well_formed(text[:max_bytes])
    while (excess := size_of(kept) - max_bytes) > 0:
        kept = kept[: -max(1, excess // 6)]
    return kept if len(kept) == len(text) else kept[:-3] + "…"


def summary_json(result: object) -> str:
    """A result as `lastRunResult`: whole if it fits, else its smallest keys, marked."""
    text = to_json(result)
    if len(text.encode()) <= MAX_LAST_RESULT_BYTES:
        return text
    kept: JsonObject = {"truncated": True}
    room = MAX_LAST_RESULT_BYTES - size_of(kept)
    entries = result.items() if isinstance(result, dict) else ()
    for key, value in sorted(entries, key=size_of):
        room -= size_of((key, value))
        if room < 0:
            break
        kept.setdefault(key, value)
    return to_json(kept)


def merge_patch(target: object, patch: object) -> Any:
    """RFC 7386: objects merge, null removes, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged
