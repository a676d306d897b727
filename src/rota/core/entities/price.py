"""Dollars, and what a model's tokens cost. Budgets count whole micro-dollars."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from rota.core.values import Model, NoFlag

MICRO = 1_000_000


def _without_sign(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip()
    # With no dollar sign, `1,500` may be one and a half.
    if "," in text and not re.fullmatch(r"\$[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", text):
        raise ValueError("has a comma; write dollars as 0.25 or 1500")
    return text.removeprefix("$").replace(",", "")


Dollars = Annotated[float, Field(ge=0, le=10**9), NoFlag, BeforeValidator(_without_sign)]


@dataclass(frozen=True, slots=True)
class TokenCounts:
    # With those read from a cache or written to one.
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0


# A call's cost in dollars.
Pricing = Callable[[TokenCounts], Decimal]


class Price(Model):
    """Dollars a million tokens. Cached input costs the same as other input unless it is priced."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def cost(self, tokens: TokenCounts) -> Decimal:
        parts = [
            (tokens.input - tokens.cache_read - tokens.cache_write, self.input),
            (tokens.cache_read, self.cache_read),
            (tokens.cache_write, self.cache_write),
            (tokens.output, self.output),
        ]
        costs = (count * _exact(self.input if rate is None else rate) for count, rate in parts)
        return sum(costs, Decimal()) / MICRO


def cost_of(tokens: TokenCounts, pricing: Pricing) -> float:
    """Dollars, rounded up to a whole micro-dollar."""
    # A server that reports more cached tokens than it took does not earn a refund by that.
    read = min(tokens.cache_read, tokens.input)
    written = min(tokens.cache_write, tokens.input - read)
    return (
        math.ceil(pricing(TokenCounts(tokens.input, tokens.output, read, written)) * MICRO) / MICRO
    )


def most_cost(input_tokens: int, output_tokens: int, pricing: Pricing) -> float:
    """The worst case, in which the input costs the dearest of its three rates."""
    cases = [(0, 0), (input_tokens, 0), (0, input_tokens)]
    return max(cost_of(TokenCounts(input_tokens, output_tokens, *each), pricing) for each in cases)


def micro_dollars(dollars: float) -> int:
    return math.floor(_exact(dollars) * MICRO)


def _exact(dollars: float) -> Decimal:
    """The number as it was written, so that 0.1 is a tenth."""
    return Decimal(repr(dollars))
