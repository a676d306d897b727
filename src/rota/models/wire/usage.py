"""What a reply says that it used and cost. A count that is not a count is taken as not given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rota.core.entities.budget import MAX_CALL_TOKENS, TokenCounts

_TICKS_A_DOLLAR = 10**10


@dataclass(frozen=True)
class Report:
    # The input includes what was cached.
    input: int | None = None
    output: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    extras: Mapping[str, int] = field(default_factory=dict)
    tier: str = ""
    # What a gateway says that it billed.
    usd: float | None = None

    def tokens(self, most: TokenCounts) -> TokenCounts:
        """What is not reported cost all that it could have."""
        if self.input is None and self.output is None:
            return most
        return TokenCounts(
            most.input if self.input is None else self.input,
            most.output if self.output is None else self.output,
            self.cache_read,
            self.cache_write,
            {name: count for name, count in self.extras.items() if count},
            self.tier or most.tier,
        )


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def listed(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := at(value, *keys), list) else []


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
    extras = {
        "input_audio_tokens": count(details, "audio_tokens") or 0,
        "output_audio_tokens": count(usage, f"{out}_tokens_details", "audio_tokens") or 0,
    }
    read, written = count(details, "cached_tokens"), count(details, "cache_write_tokens")
    return Report(taken, given, read or 0, written or 0, extras, str(tier or ""), _billed(usage))


def of_anthropic(usage: Any) -> Report:
    def total(name: str) -> int:
        # What it took to sum the conversation up is billed, and is told apart.
        sums = (each for each in listed(usage, "iterations") if at(each, "type") == "compaction")
        return sum(count(each, f"{name}_tokens") or 0 for each in (usage, *sums))

    read, written = total("cache_read_input"), total("cache_creation_input")
    taken = total("input") + read + written or None
    extras = {
        "cache_write_1h_tokens": count(usage, "cache_creation", "ephemeral_1h_input_tokens") or 0,
        "web_searches": count(usage, "server_tool_use", "web_search_requests") or 0,
    }
    given = total("output") if taken and count(usage, "output_tokens") is not None else None
    speed = str(at(usage, "speed") or "")
    return Report(taken, given, read, written, extras, speed, _billed(usage))


def of_gemini(usage: Any) -> Report:
    def total(*names: str) -> int:
        return sum(count(usage, f"{name}TokenCount") or 0 for name in names)

    def part(name: str, modality: str) -> int:
        details = listed(usage, f"{name}TokensDetails")
        return sum(count(d, "tokenCount") or 0 for d in details if at(d, "modality") == modality)

    extras = {
        "input_audio_tokens": part("prompt", "AUDIO"),
        "output_audio_tokens": part("candidates", "AUDIO"),
        "output_image_tokens": part("candidates", "IMAGE"),
    }
    taken = total("prompt", "toolUsePrompt") or None
    given = total("candidates", "thoughts") if taken else None
    return Report(taken, given, total("cachedContent"), 0, extras)


def of_converse(usage: Any) -> Report:
    read = count(usage, "cacheReadInputTokens") or 0
    written = count(usage, "cacheWriteInputTokens") or 0
    taken = count(usage, "inputTokens")
    for_an_hour = (each for each in listed(usage, "cacheDetails") if at(each, "ttl") == "1h")
    extras = {"cache_write_1h_tokens": sum(count(each, "inputTokens") or 0 for each in for_an_hour)}
    taken = None if taken is None else taken + read + written
    return Report(taken, count(usage, "outputTokens"), read, written, extras)


def dollars(value: Any) -> float | None:
    try:
        return float(value) if 0 <= float(value) <= 10**6 and value is not True else None
    except (TypeError, ValueError, OverflowError):
        return None


def _billed(usage: Any) -> float | None:
    if type(ticks := at(usage, "cost_in_usd_ticks")) is int and ticks < 10**6 * _TICKS_A_DOLLAR:
        return dollars(ticks / _TICKS_A_DOLLAR)
    cost = dollars(at(usage, "cost", "total_cost") or at(usage, "cost"))
    if cost is not None and at(usage, "is_byok"):
        # With the caller's own key for the provider, the gateway bills only its fee.
        return cost + (dollars(at(usage, "cost_details", "upstream_inference_cost")) or 0)
    return cost
