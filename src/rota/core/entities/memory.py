"""What an action, or its agent, remembers from run to run."""

import json
from dataclasses import dataclass, field
from typing import Literal

from rota.core.limits import MAX_MEMORY_BYTES
from rota.core.payloads import JsonObject, size_of

Whose = Literal["action", "agent"]
# By key, the new value as JSON text, or None for a key that is deleted.
Changes = dict[str, str | None]


@dataclass(frozen=True)
class Remembered:
    values: JsonObject = field(default_factory=dict)


def check_size(whose: Whose, size: int) -> None:
    if size > MAX_MEMORY_BYTES:
        limit = f"the limit is {MAX_MEMORY_BYTES:,}"
        raise ValueError(f"the {whose}'s memory would be {size:,} bytes as JSON; {limit}")


def changed(whose: Whose, values: JsonObject, changes: Changes) -> JsonObject:
    """Raises ValueError if that is too large."""
    kept = {key: value for key, value in values.items() if changes.get(key, "") is not None}
    merged = kept | {key: json.loads(text) for key, text in changes.items() if text is not None}
    check_size(whose, size_of(merged))
    return merged
