"""Providers' list prices, from the data that comes with `genai-prices`. Nothing is fetched."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from rota.core.entities.budget import Pricing, TokenCounts


def listed_pricing(name: str, url: str | None, at: datetime) -> Pricing | None:
    """The price at the provider that has the URL; for any other host, that of the model's maker.

    The name may also be one of Bedrock's, or start with its provider, as in `groq:llama3-8b`.
    """
    # Loading the data takes most of a second, which only a run that asks a model should pay.
    from genai_prices import Usage
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    prefix, _, rest = name.partition(":")
    ways = [(name, None), (name, "aws"), (rest, prefix)]
    with suppress(LookupError):
        ways = [(name, snapshot.find_provider(None, None, url).id)]
    for model_name, provider_id in ways:
        with suppress(LookupError):
            _, model = snapshot.find_provider_model(model_name, None, provider_id, None)
            break
    else:
        return None
    prices = model.get_prices(at)

    def pricing(tokens: TokenCounts) -> Decimal:
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        return prices.calc_price(usage)["total_price"]

    # The data also lists models that are sold by subscription or by the minute, with no rate.
    return pricing if prices.input_mtok is not None else None
