"""Agents on providers' own SDKs, whose requests are paid for at the door."""

import asyncio
from ssl import create_default_context

import boto3
import httpx2
import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.cerebras import CerebrasModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.cerebras import CerebrasProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

from rota.pydantic_ai import RotaDurability
from rota.testing import start
from tests.support.providers import KEY, provider

TLS = create_default_context()


def reach(server, path="/v1"):
    http = httpx2.AsyncClient(verify=TLS)
    return {"base_url": server.url + path, "api_key": KEY, "http_client": http}


def gpt(server, name="gpt-4o", kind=OpenAIChatModel):
    return kind(name, provider=OpenAIProvider(**reach(server)))


def durable(model, *tools):
    return Agent(model, name="scout", tools=tools, capabilities=[RotaDurability()])


def run(agent, budget, settings=None, **options):
    def handler(ctx):
        return agent.run_sync("Go", model_settings=settings).output

    return start(handler, agent=budget and {"budget": budget}, **options)


@pytest.mark.parametrize("budget", [None, {"usd_per_run": 1}])
def test_each_request_is_one_step_and_is_paid_for_once(budget):
    def look():
        return "seen"

    with provider([("look", {})], "Done") as server:
        done = run(durable(gpt(server), look), budget, crash_after=True)
    assert [step.name for step in done.steps] == ["scout.model", "look", "scout.model"]
    assert (done.result, len(server.calls), done.host.usage.usd) == ("Done", 2, 0.0009)
    assert [each.text for each in done.transcript[1].prompt] == ["seen"]


def test_an_agent_that_a_tool_runs_spends_from_the_same_budget():
    async def delegate():
        return [(await inner.run(str(number))).output for number in range(20)]

    with provider([("delegate", {})], "Done") as outer, provider(tokens_out=1000) as server:
        inner = Agent(gpt(server))
        done = run(durable(gpt(outer), delegate), {"usd_per_run": 0.03})
    assert (done.status, "over the limit" in done.error) == ("failed", True)
    assert 0.02 < done.host.usage.usd <= 0.03
    assert done.host.usage.tokens == outer.tokens + server.tokens


def test_a_limit_that_the_agent_sets_is_not_lowered():
    with provider() as server:
        done = run(durable(gpt(server)), {"per_run": 1000}, {"max_tokens": 2000})
    assert ("over the limit" in done.error, server.requests) == (True, [])


def test_each_model_of_a_fallback_has_its_own_price():
    with provider(failures=[500]) as server:
        model = FallbackModel(gpt(server), gpt(server, "gpt-4o-mini"))
        assert run(durable(model), {"usd_per_run": 1}).host.usage.usd == 0.000027


def test_a_model_has_the_price_of_its_provider():
    with provider(tokens_in=1000, tokens_out=1000) as server:
        client = OpenAIProvider(**reach(server)).client
        model = CerebrasModel("gpt-oss-120b", provider=CerebrasProvider(openai_client=client))
        assert run(durable(model), {"usd_per_run": 1}).host.usage.usd == 0.0011


def test_bedrocks_retries_each_count_and_its_limit_leaves_room_to_think(monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    fields = {"thinking": {"type": "enabled", "budget_tokens": 8000}}
    with provider(failures=[504]) as server:
        client = boto3.client("bedrock-runtime", endpoint_url=server.url, region_name="us-east-1")
        name = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
        model = BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client))
        settings = {"bedrock_additional_model_requests_fields": fields}
        done = run(durable(model), {"per_run": 500_000}, settings)
    assert (done.result, done.host.usage.model_calls) == ("All is well.", 2)
    assert server.limits[0] > 8000


def test_a_background_response_is_paid_for_when_it_ends():
    with provider(queued_polls=2) as server:
        agent = durable(gpt(server, "gpt-5.4", OpenAIResponsesModel))
        done = run(agent, {"per_day": 5000}, {"openai_background": True, "max_tokens": 4000})
    assert (done.result, len(server.calls), done.host.usage.tokens) == ("All is well.", 1, 120)


def test_a_providers_own_cap_fails_the_run_at_once():
    details = {"error_code": "enforced_spend_limit_reached"}
    body = {
        "type": "error",
        "error": {"type": "rate_limit_error", "message": "No", "details": details},
    }
    with provider(failures=[(429, body)] * 3) as server:
        model = AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(**reach(server, "")))
        done = run(durable(model), {"usd_per_run": 1})
    assert (len(server.requests), "spend limit" in done.error) == (1, True)


def test_gathered_runs_take_turns_at_the_room_with_no_wait():
    async def respond(messages, info):
        await asyncio.sleep(0)
        return ModelResponse(
            [TextPart("Done")], usage=RequestUsage(input_tokens=200, output_tokens=50)
        )

    async def handler(ctx):
        return len(await asyncio.gather(*(agent.run(str(number)) for number in range(12))))

    agent = durable(FunctionModel(respond, model_name="gpt-4o"))
    done = start(handler, agent={"budget": {"usd_per_run": 0.1}}, skip_sleeps=False)
    assert (done.result, done.host.usage.usd) == (12, 0.012)
