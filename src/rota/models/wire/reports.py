"""What a reply says that it used and cost, or that went wrong, in each provider's words.

A count that is not a count is taken as not given.
"""

import re
from typing import Any, NamedTuple

from rota.core.entities.budget import MAX_CALL_TOKENS
from rota.core.payloads import JsonObject
from rota.ports.model import Report

_TICKS_A_DOLLAR = 10**10

BUSY = frozenset({429, 503, 529})
# The model may have done the work all the same.
TIMED_OUT = frozenset({408, 504, 524})
# For an error that comes under HTTP 200 with no number: the status that a word in its code means.
_STATUS_BY_WORD = {
    "quota": 402,
    "billing": 402,
    "rate_limit": 429,
    "exhausted": 429,
    "overloaded": 529,
    "unavailable": 503,
    "timeout": 504,
    "auth": 401,
    "permission": 403,
    "not_found": 404,
    "invalid": 400,
    "context_length": 400,
}
SPEND_CAP = "the account has reached its spend limit at the provider"
# Providers' codes for an account that has reached its own cap, or has no credit.
_SPEND_CAP = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit"
    r"|(spend|usage)_limit_(reached|exceeded)"
)


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := at(value, *keys), list) else []


def text_at(value: Any, *keys: str) -> str:
    return found if isinstance(found := at(value, *keys), str) else ""


def count(value: Any, *keys: str) -> int | None:
    found = at(value, *keys)
    is_whole = type(found) is int or (type(found) is float and found.is_integer())
    return int(found) if is_whole and 0 <= found <= MAX_CALL_TOKENS else None


def of_openai(usage: Any, tier: Any = None) -> Report:
    """Chat completions and embeddings have one set of names, and responses another."""
    has_chats = at(usage, "prompt_tokens") is not None
    into, out = ("prompt", "completion") if has_chats else ("input", "output")
    # No prompt is empty, so a server that counts 0 tokens in it does not count.
    taken = count(usage, f"{into}_tokens") or None
    given = count(usage, f"{out}_tokens") if taken else None
    if taken and (total := count(usage, "total_tokens")):
        # Some servers count a model's reasoning in the total alone.
        given = max(given or 0, total - taken)
    details = at(usage, f"{into}_tokens_details")
    extras = _extras(
        input_audio_tokens=count(details, "audio_tokens"),
        output_audio_tokens=count(usage, f"{out}_tokens_details", "audio_tokens"),
    )
    read, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    return Report(taken, given, read or 0, written or 0, extras, str(tier or ""), _billed(usage))


def of_anthropic(usage: Any) -> Report:
    def total(name: str) -> int:
        # What it took to sum the conversation up is billed, and is told apart.
        sums = (each for each in listed(usage, "iterations") if at(each, "type") == "compaction")
        return sum(count(each, f"{name}_tokens") or 0 for each in (usage, *sums))

    read, written = total("cache_read_input"), total("cache_creation_input")
    taken = total("input") + read + written or None
    extras = _extras(
        cache_write_1h_tokens=count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        web_searches=count(usage, "server_tool_use", "web_search_requests"),
    )
    given = total("output") if taken and count(usage, "output_tokens") is not None else None
    speed = str(at(usage, "speed") or "")
    return Report(taken, given, read, written, extras, speed, _billed(usage))


def of_gemini(usage: Any) -> Report:
    def total(*names: str) -> int:
        return sum(count(usage, f"{name}TokenCount") or 0 for name in names)

    def part(name: str, modality: str) -> int:
        details = listed(usage, f"{name}TokensDetails")
        return sum(count(d, "tokenCount") or 0 for d in details if at(d, "modality") == modality)

    extras = _extras(
        input_audio_tokens=part("prompt", "AUDIO"),
        output_audio_tokens=part("candidates", "AUDIO"),
        output_image_tokens=part("candidates", "IMAGE"),
    )
    taken = total("prompt", "toolUsePrompt") or None
    given = total("candidates", "thoughts") if taken else None
    return Report(taken, given, total("cachedContent"), 0, extras)


def of_converse(usage: Any) -> Report:
    read = count(usage, "cacheReadInputTokens") or 0
    written = count(usage, "cacheWriteInputTokens") or 0
    taken = count(usage, "inputTokens")
    for_an_hour = (each for each in listed(usage, "cacheDetails") if at(each, "ttl") == "1h")
    extras = _extras(cache_write_1h_tokens=sum(count(e, "inputTokens") or 0 for e in for_an_hour))
    taken = None if taken is None else taken + read + written
    return Report(taken, count(usage, "outputTokens"), read, written, extras)


def dollars(value: Any) -> float | None:
    try:
        return float(value) if 0 <= float(value) <= 10**6 and value is not True else None
    except (TypeError, ValueError, OverflowError):
        return None


def _extras(**counts: int | None) -> dict[str, int]:
    return {name: each for name, each in counts.items() if each}


def _billed(usage: Any) -> float | None:
    if type(ticks := at(usage, "cost_in_usd_ticks")) is int and ticks < 10**6 * _TICKS_A_DOLLAR:
        return dollars(ticks / _TICKS_A_DOLLAR)
    cost = dollars(at(usage, "cost", "total_cost") or at(usage, "cost"))
    if cost is not None and at(usage, "is_byok"):
        # With the caller's own key for the provider, the gateway bills only its fee.
        return cost + (dollars(at(usage, "cost_details", "upstream_inference_cost")) or 0)
    return cost


class CallFailure(NamedTuple):
    status: int
    error: JsonObject
    # The model has answered all the same, in whole or in part.
    has_output: bool

    @property
    def may_be_billed(self) -> bool:
        return self.has_output or self.status < 300 or self.status in TIMED_OUT


def failure_in(status: int, content: Any) -> CallFailure:
    """A gateway sends its headers before the model answers, so its errors come under 200."""
    error, has_output = _error_in(content), bool(at(content, "choices") or at(content, "output"))
    return CallFailure(_status_of(error) if error and status < 300 else status, error, has_output)


def is_spend_cap(said: object) -> bool:
    """It comes as a 429, but no wait will mend it."""
    return bool(_SPEND_CAP.search(str(said)))


def _error_in(content: Any) -> JsonObject:
    match content:
        case [{"error": error}] | {"error": error} if error:
            return error if isinstance(error, dict) else {"message": error}
        case {"choices": [{"error": dict(error)}, *_]}:
            return error
        case {"object": "error"}:
            return dict(content)
    return {}


def _status_of(error: JsonObject) -> int:
    codes = [str(error.get(key)).lower() for key in ("code", "status", "type")]
    numbers = (int(code) for code in codes if len(code) == 3 and code.isdecimal() and code >= "4")
    named = (status for code in codes for word, status in _STATUS_BY_WORD.items() if word in code)
    return next(numbers, None) or next(named, 500)
