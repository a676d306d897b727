"""Providers' list prices, from the data that comes with `genai-prices`. Nothing is fetched."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any

from rota.core.entities.budget import Pricing, TokenCounts, cost_at

# The most tokens in one reply, which the data does not say. The first match wins.
_LONGEST_REPLIES = {
    r"gpt-(3\.5|4(-|$)|4o-2024-05)|claude-3-(haiku|sonnet|opus)": 4096,
    r"claude-3-5|gemini-(1\.5|2\.0)": 8192,
    r"gpt-4o|gpt-5[\d.]*-chat": 16_384,
    r"gpt-4\.1": 32_768,
    r"claude-(3-7|(sonnet|haiku)-4|opus-4-[5-9])": 64_000,
    r"claude-(opus|[a-z]+-[5-9])": 32_000,
    r"nova-(micro|lite|pro)": 5000,
    r"meta\.llama": 2048,
    r"gemini-(2\.5|3)": 65_536,
    r"(^|/)o[134](?!-mini-2024|-preview)": 100_000,
    r"gpt-5": 128_000,
}


def longest_reply(name: str) -> int | None:
    return next((most for each, most in _LONGEST_REPLIES.items() if re.search(each, name)), None)


def context_window(name: str, url: str | None) -> int | None:
    window: int | None = getattr(_listed(name, url), "context_window", None)
    return window


def listed_pricing(
    name: str, url: str | None, at: datetime, provider: str | None = None
) -> Pricing | None:
    """The price at the provider that has the URL; else at `provider`; else at the model's maker.

    The name may also be one of Bedrock's, or start with its provider, as in `groq:llama3-8b`.
    """
    if (model := _listed(name, url, provider)) is None:
        return None

    @cache
    def prices(tier: str) -> dict[str, Any]:
        found = vars(model.get_prices(at, {"service_tier": tier, "speed": tier}))
        return {key: price for key, price in found.items() if price is not None}

    def pricing(tokens: TokenCounts) -> Decimal:
        rates = {key: _rate(price, tokens.input) for key, price in prices(tokens.tier).items()}
        return cost_at(tokens, rates)

    # Some models are sold by subscription or by the minute, and some lack their dearest rate.
    needed = "input_audio_mtok" if "audio" in name else "input_mtok"
    return pricing if needed in prices("") else None


@lru_cache(maxsize=256)
def _listed(name: str, url: str | None, provider: str | None = None) -> Any:
    # Loading the data takes most of a second, which only a run that asks a model should pay.
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    prefix, rest = [*re.split("[:/]", name, maxsplit=1), ""][:2]
    ways = [(name, provider), (name, None), (name, "aws"), (rest, prefix), (name, "openai")]
    with suppress(LookupError):
        provider = snapshot.find_provider(None, None, url).id
        # A name may be the ARN of a Bedrock model or inference profile.
        ways = [(name, provider), (name.rpartition("/")[2], provider)]
    for model_name, provider_id in ways:
        with suppress(LookupError):
            return snapshot.find_provider_model(model_name, None, provider_id, None)[1]
    return None


def _rate(price: Any, input_tokens: int) -> Decimal:
    """Past some length of prompt, all of a call's tokens may cost more."""
    if not hasattr(price, "tiers"):
        return Decimal(price)
    tiers = [each.price for each in price.tiers if input_tokens > each.start]
    return Decimal(max(tiers, default=price.base))
