from datetime import UTC, datetime

import pytest

from rota.core.entities.budget import TokenCounts, cost_of, most_cost
from rota.models.prices import listed_pricing

NOW = datetime(2026, 12, 1, tzinfo=UTC)
SONNET = "claude-sonnet-4-5"


@pytest.mark.parametrize(
    ("name", "url", "tokens", "dollars"),
    [
        ("gpt-4o-mini", "https://api.openai.com/v1", TokenCounts(1000, 500), 0.00045),
        ("gpt-4o-mini", "http://127.0.0.1/v1", TokenCounts(1000, 500, cache_read=800), 0.00039),
        ("openai:gpt-4o-mini", None, TokenCounts(1000, 500), 0.00045),
        ("openai/gpt-4o-mini", "https://openrouter.ai/api/v1", TokenCounts(1000, 500), 0.00045),
        (SONNET, None, TokenCounts(1000, 0, cache_read=500, cache_write=100), 0.001725),
        (f"us.anthropic.{SONNET}-20250929-v1:0", None, TokenCounts(1000, 0), 0.0033),
        ("amazon.nova-lite-v1:0", None, TokenCounts(1000, 0), 0.00006),
    ],
)
def test_list_prices(name, url, tokens, dollars):
    assert cost_of(tokens, listed_pricing(name, url, NOW)) == dollars


@pytest.mark.parametrize(
    ("url", "provider"), [("https://api.cerebras.ai/v1", "openai"), ("http://[::1]", "cerebras")]
)
def test_an_open_model_has_the_price_of_whoever_serves_it(url, provider):
    million = TokenCounts(10**6, 0)
    assert cost_of(million, listed_pricing("gpt-oss-120b", url, NOW, provider)) == 0.35


def test_a_tier_of_service_an_hours_cache_and_a_search_each_cost_more():
    gpt, claude = (listed_pricing(name, None, NOW) for name in ("gpt-5.4", SONNET))
    assert gpt(TokenCounts(1000, 0, tier="priority")) == 2 * gpt(TokenCounts(1000, 0))
    extras = {"cache_write_1h_tokens": 1000, "web_searches": 2}
    assert cost_of(TokenCounts(1000, 0, 0, 1000, extras), claude) == 0.026


def test_the_worst_case_writes_the_whole_prompt_to_the_cache():
    assert most_cost(1000, 0, listed_pricing(SONNET, None, NOW)) == 0.00375


@pytest.mark.parametrize("name", ["my-model", "llama3.2:3b", "gemma-3", ""])
def test_a_model_with_no_rate_has_no_price(name):
    assert listed_pricing(name, "http://127.0.0.1/v1", NOW) is None
