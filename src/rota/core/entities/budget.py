"""What may be spent: prices, an agent's budget, the quotas of users and projects, and pools.

A user's or a project's `max_concurrent_runs` is a pool too, of the user's own. Its name starts
with a slash, which no id can.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rota.core.entities.access import Refusal
from rota.core.entities.transcript import Usage
from rota.core.errors import Problem
from rota.core.limits import MAX_POOL_SIZE, MAX_USERS_OF_A_POOL
from rota.core.text import format_dollars
from rota.core.values import (
    AnyCase,
    Duration,
    Id,
    Large,
    Line,
    Model,
    NestedProblems,
    NoFlag,
    OneOrMore,
    UserId,
    replace,
)
from rota.timing import parse_rate

MICRO = 1_000_000

USERS_OWN = "/"
_TURNS = "+turns"

PoolSize = Annotated[int, Field(ge=1, le=MAX_POOL_SIZE), NoFlag]

Count = Annotated[int, Field(ge=0, le=10**12), Large]
Weight = Annotated[float, Field(ge=0.001, le=1000), NoFlag]

Unit = Literal["tokens", "usd"]
Period = Literal["run", "day", "month"]
Holder = Literal["agent", "project", "user"]
WhenSpent = Literal["fail", "ask", "wait"]

DEFAULT_PER_RUN = 50_000
MAX_CALL_TOKENS = 10**9
# A chat template wraps each turn in markers, and may add a preamble of its own.
TOKENS_AROUND_TURN = 16
TOKENS_OF_PREAMBLE = 200
# Providers add a prompt that explains tools, and restate each one's schema in their own way.
TOKENS_OF_TOOL_PREAMBLE = 800

# Dollars a thousand uses of a provider's own tool, for a model whose price names none.
_FEES = {
    "web_searches": Decimal(10),
    "storage_searches": Decimal("2.5"),
    "code_executions": Decimal(30),
}
# A bill of up to this many times the price is taken to grow with the tokens. The rest is a fee.
_LARGEST_FACTOR = 10


def _without_sign(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip()
    # With no dollar sign, `1,500` may be one and a half.
    if "," in text and not re.fullmatch(r"\$[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?", text):
        raise ValueError("has a comma; write dollars as 0.25 or 1500")
    return text.removeprefix("$").replace(",", "")


Dollars = Annotated[float, Field(ge=0, le=10**9), NoFlag, BeforeValidator(_without_sign)]


@dataclass(frozen=True)
class TokenCounts:
    # With those read from a cache or written to one.
    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    # Those of its tokens that have other rates, and uses of tools, as `genai-prices` names them.
    extras: Mapping[str, int] = field(default_factory=dict)
    # Of the service, such as `priority`.
    tier: str = ""


# A call's cost in dollars.
Pricing = Callable[[TokenCounts], Decimal]


class Price(Model):
    """Dollars a million tokens. Cached input costs the same as other input unless it is priced."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    def cost(self, tokens: TokenCounts) -> Decimal:
        rates = {
            f"{name}_mtok": _exact(rate) for name, rate in vars(self).items() if rate is not None
        }
        return cost_at(tokens, rates)


@dataclass(frozen=True, slots=True)
class Markup:
    """How far a gateway's bill for a call has been seen to pass the model's price."""

    factor: float = 1
    fee: float = 0

    def on(self, usd: float) -> float:
        return round(usd * self.factor + self.fee, 6)

    def covering(self, priced: float, billed: float) -> "Markup":
        # A micro-dollar may be only rounding.
        if billed <= self.on(priced) + 1 / MICRO:
            return self
        factor = max(self.factor, min(billed / priced, _LARGEST_FACTOR) if priced else 1)
        return Markup(factor, max(self.fee, billed - priced * factor))


def cost_at(tokens: TokenCounts, rates: Mapping[str, Decimal]) -> Decimal:
    """The cost at rates named as `genai-prices` does. A token with no rate of its own is plain."""
    plain = {side: rates.get(f"{side}_mtok", Decimal()) for side in ("input", "output")}
    left, extra = {"input": tokens.input, "output": tokens.output}, tokens.extras.get
    for_an_hour = min(extra("cache_write_1h_tokens", 0), tokens.cache_write)
    rates = {"cache_write_1h_mtok": 2 * plain["input"], **rates}
    cost = Decimal()
    for side, kind, count in (
        ("input", "cache_read", tokens.cache_read),
        ("input", "cache_write_1h", for_an_hour),
        ("input", "cache_write", tokens.cache_write - for_an_hour),
        ("input", "input_audio", extra("input_audio_tokens", 0)),
        ("output", "output_audio", extra("output_audio_tokens", 0)),
        ("output", "output_image", extra("output_image_tokens", 0)),
    ):
        # A server that reports more cached tokens than it took does not earn a refund by that.
        if count := min(count, left[side]):
            left[side] -= count
            cost += count * rates.get(f"{kind}_mtok", plain[side])
    cost += sum(left[side] * plain[side] for side in plain)
    fees = sum(extra(use, 0) * rates.get(f"{use}_kcount", fee) for use, fee in _FEES.items())
    return cost / MICRO + (fees + rates.get("requests_kcount", Decimal())) / 1000


def cost_of(tokens: TokenCounts, pricing: Pricing) -> float:
    return rounded_up(pricing(tokens))


def most_cost(
    input_tokens: int, output_tokens: int, pricing: Pricing, like: TokenCounts | None = None
) -> float:
    """The worst case, in which the input costs the dearest of its three rates."""
    tokens = replace(like or TokenCounts(0, 0), input=input_tokens, output=output_tokens)
    cases = [replace(tokens, cache_read=input_tokens), replace(tokens, cache_write=input_tokens)]
    return rounded_up(max(map(pricing, (tokens, *cases))))


def rounded_up(dollars: Decimal | float) -> float:
    """To a whole micro-dollar."""
    return math.ceil(Decimal(str(dollars)) * MICRO) / MICRO


def micro_dollars(dollars: float) -> int:
    return math.floor(_exact(dollars) * MICRO)


@lru_cache
def _exact(dollars: float) -> Decimal:
    """The number as it was written, so that 0.1 is a tenth."""
    return Decimal(repr(dollars))


def _rate(text: str) -> str:
    if not timedelta(0) < parse_rate(text).window <= timedelta(days=1):
        raise ValueError("should have a window from 1s to 1d")
    return text


class PoolTerms(Model):
    concurrency: PoolSize | None = Field(None, description="The most runs at once.")
    rate: Annotated[Line, AfterValidator(_rate)] | None = Field(
        None, description="The most starts in any such window, as in 100/m or 5/10s."
    )
    users: Annotated[list[UserId], Field(max_length=MAX_USERS_OF_A_POOL), OneOrMore] | None = Field(
        None, description="The only users that it serves. By default, all."
    )
    description: Line = ""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.concurrency is None and self.rate is None:
            raise NestedProblems(Problem(("concurrency",), "is required, unless there is a `rate`"))
        return self

    @property
    def size(self) -> int:
        return self.concurrency or MAX_POOL_SIZE

    def serves(self, user: str) -> bool:
        return self.users is None or user in self.users


class Pool(PoolTerms):
    id: Id


def pool_refusal(name: str | None, pool: Pool | None, user: str) -> Refusal | None:
    """Why an action that names a pool may not run. It never runs without the pool's limit."""
    if name is None or (pool and pool.serves(user)):
        return None
    return Refusal("quota", f"pool {name} {'does not serve this user' if pool else 'is missing'}")


def projects_own(project: str | None) -> str:
    return f"{USERS_OWN}{project}"


def turns_of(pool: str | None) -> str:
    """The pool whose permits are turns at another's rate."""
    return f"{pool}{_TURNS}"


def named_by(pool: str) -> str:
    """The pool itself, or the one whose turns it holds."""
    return pool.removesuffix(_TURNS)


def is_own(pool: str) -> bool:
    return pool.startswith(USERS_OWN)


class Quota(Model):
    max_actions: Count | None = None
    max_runs_per_day: Count | None = None
    min_interval: Duration | None = None
    max_tokens_per_day: Count | None = None
    max_usd_per_day: Dollars | None = None
    max_searches_per_day: Count | None = Field(None, description="Requests to the stack's search.")
    max_concurrent_runs: PoolSize | None = None
    weight: Weight | None = Field(None, description="A user's share of a full pool. By default 1.")

    def over(self, defaults: "Quota") -> "Quota":
        given = self.model_dump(include=set(Quota.model_fields), exclude_none=True, by_alias=False)
        return defaults.model_copy(update=given)


# An end user's limits, where an operator has set none.
END_USER_ACTIONS = 100
END_USER_SEARCHES = 100
# These bind only calls of the stack's model: in dollars or, if it has no price, in tokens.
END_USER_USD = 1.0
END_USER_TOKENS = 200_000


class Budget(Model):
    """Model tokens, in and out together, and dollars. Days and months are UTC's."""

    per_run: Count | None = Field(None, description="50,000 if the agent has no budget at all.")
    per_day: Count | None = None
    per_month: Count | None = None
    usd_per_run: Dollars | None = None
    usd_per_day: Dollars | None = None
    usd_per_month: Dollars | None = None
    when_spent: Annotated[WhenSpent, AnyCase] = Field(
        "fail", description="Whether a run fails, asks for more, or waits for the next period."
    )

    @property
    def is_set(self) -> bool:
        return any(limit is not None for name, limit in vars(self).items() if name != "when_spent")

    def in_force(self) -> Self:
        """With the default written in, where it applies."""
        return self if self.is_set else self.model_copy(update={"per_run": DEFAULT_PER_RUN})


class BudgetLeft(Model):
    """What is not yet spent, today and this month. Null where there is no budget."""

    per_day: int | None = None
    per_month: int | None = None
    usd_per_day: float | None = None
    usd_per_month: float | None = None


@dataclass(frozen=True, slots=True)
class Room:
    """What the tightest budgets have not spent. Infinite where there is none."""

    tokens: float
    usd: float

    def without(self, usage: Usage) -> "Room":
        return Room(self.tokens - usage.tokens, round(self.usd - usage.usd, 6))

    def holds(self, usage: Usage, share: float = 1) -> bool:
        return usage.tokens <= share * self.tokens and usage.usd <= share * self.usd


@dataclass(frozen=True)
class Limit:
    """One budget in one period, counted in tokens or in micro-dollars."""

    # Its name is stored, so changing it is a change of format.
    counter: str
    holder: Holder
    period: Period
    unit: Unit
    ceiling: int
    # Whether a call whose reply was lost is left uncounted, so that its retry fits.
    forgives: bool = False
    # False for one that refuses nothing, and only keeps a run's usage through a crash.
    binds: bool = True
    # Whether its owner's yes can raise it. A quota's never can.
    asks: bool = False

    def share(self, usage: Usage) -> int:
        if not self.binds:
            return 0
        return usage.tokens if self.unit == "tokens" else micro_dollars(usage.usd)

    def period_end(self, day: date) -> datetime:
        """When the one that a day is in is over."""
        month_later = (day.replace(day=1) + timedelta(days=31)).replace(day=1)
        ends = {"run": date.max, "day": day + timedelta(days=1), "month": month_later}
        return datetime.combine(ends[self.period], time(), UTC)

    def words(self, amount: int) -> str:
        return f"{amount:,} tokens" if self.unit == "tokens" else format_dollars(amount / MICRO)

    def __str__(self) -> str:
        whose = "" if self.period == "run" else f" for the {self.holder}"
        return f"{self.words(self.ceiling)} a {self.period}{whose}"


def run_limits(run_key: str, budget: Budget, *, has_default: bool = True) -> list[Limit]:
    """At least one."""
    name, tokens = f"run#{run_key}", (budget.in_force() if has_default else budget).per_run
    limits = _limits(name, "agent", "run", tokens, budget.usd_per_run, budget.per_run is None)
    return _of_agent(budget, *limits) or [
        Limit(f"tokens#{name}", "agent", "run", "tokens", 0, binds=False)
    ]


def run_counters(run_key: str) -> list[str]:
    """All that a run may have used, whatever its budget was."""
    return [each.counter for each in _limits(f"run#{run_key}", "agent", "run", 0, 0)]


def agent_limits(agent_id: str, budget: Budget, day: date) -> list[Limit]:
    name = f"agent#{agent_id}"
    return _of_agent(
        budget,
        *_limits(f"{name}#{day}", "agent", "day", budget.per_day, budget.usd_per_day),
        *_limits(f"{name}#{day:%Y-%m}", "agent", "month", budget.per_month, budget.usd_per_month),
    )


def _of_agent(budget: Budget, *limits: Limit) -> list[Limit]:
    return [replace(each, asks=budget.when_spent == "ask") for each in limits]


def quota_limits(of_user: Quota, project: str | None, of_project: Quota, day: date) -> list[Limit]:
    quotas: list[tuple[str, Holder, Quota]] = [
        (f"user#{day}", "user", of_user),
        (f"project#{project}#{day}", "project", of_project),
    ]
    return [
        limit
        for name, holder, quota in quotas
        for limit in _limits(name, holder, "day", quota.max_tokens_per_day, quota.max_usd_per_day)
    ]


def _limits(
    name: str,
    holder: Holder,
    period: Period,
    tokens: int | None,
    usd: float | None,
    forgives: bool = False,
) -> list[Limit]:
    limits = []
    if tokens is not None:
        limits.append(Limit(f"tokens#{name}", holder, period, "tokens", tokens, forgives))
    if usd is not None:
        limits.append(Limit(f"usd#{name}", holder, period, "usd", micro_dollars(usd)))
    return limits
