"""What a target's work came to, in a size that a step and a result can hold."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from rota.core.limits import KB, MAX_ERROR_BYTES
from rota.core.payloads import JsonObject, check_json, clip
from rota.core.secrets import hide
from rota.ports.targets import Ending

MAX_OUTPUT_BYTES = 200 * KB
_MAX_OUTPUT_DEPTH = 28


@dataclass(frozen=True)
class TargetOutcome:
    result: JsonObject = field(default_factory=dict)
    error: str | None = None
    # The target was busy or out of reach, and did nothing.
    turned_away: bool = False


def outcome_of(ending: Ending, secrets: Collection[str]) -> TargetOutcome:
    """Work that succeeded is a success whatever it returned, so what does not fit is cut."""
    if ending.error is not None:
        return TargetOutcome(error=clip(hide(ending.error, secrets), MAX_ERROR_BYTES))
    with suppress(ValueError, RecursionError):
        output = json.loads(ending.output or "null")
        check_json(output, MAX_OUTPUT_BYTES, _MAX_OUTPUT_DEPTH)
        return TargetOutcome({"output": output})
    text = hide(ending.output, secrets)
    kept = clip(text, MAX_OUTPUT_BYTES)
    return TargetOutcome({"output": kept} | ({} if kept == text else {"truncated": True}))
