"""Agents inside handlers, on a model that calls tools as it is told."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import count
from types import SimpleNamespace

import pytest
from pydantic_ai import Agent, ApprovalRequired, BinaryContent, RunContext, Tool
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

from rota.pydantic_ai import RotaDurability
from rota.testing import start
from tests.support.web import loopback

PRICE = {"input": 1, "output": 10}
USAGE = RequestUsage(input_tokens=1000, output_tokens=100)


class Script:
    """Each turn lists the tools to call. The answer is the last results, or else the prompt."""

    def __init__(self, *turns, name="mine", failures=(), needs=0):
        self.turns, self.failures, self.needs = turns, list(failures), needs
        self.limits, self.called = [], []
        self.model = FunctionModel(self.respond, stream_function=self.stream, model_name=name)

    async def respond(self, messages, info):
        self.limits.append(limit := (info.model_settings or {}).get("max_tokens"))
        if self.failures:
            raise ModelHTTPError(self.failures.pop(0), "mine")
        if limit and limit < self.needs:
            return ModelResponse([TextPart("Hm")], usage=USAGE, finish_reason="length")
        if (turn := len(messages) // 2) < len(self.turns):
            calls = [ToolCallPart(name, {}, f"call_{n}") for n, name in enumerate(self.turns[turn])]
            return ModelResponse(calls, usage=USAGE)
        said = " ".join(str(part.content) for part in messages[-1].parts)
        return ModelResponse([TextPart(said[:200])], usage=USAGE)

    async def stream(self, messages, info):
        yield (await self.respond(messages, info)).text

    def look(self):
        self.called.append("look")
        return f"seen {len(self.called)}"

    def agent(self, *tools, model=None, others=(), **options):
        capabilities = [*others, RotaDurability(**options)]
        tools = [self.look, *tools]
        return Agent(model or self.model, name="scout", tools=tools, capabilities=capabilities)


def run(agent, prompt="Go", budget=None, settings=None, **options):
    def handler(ctx):
        return agent.run_sync(prompt, deps=ctx, model_settings=settings).output

    return start(handler, agent={"budget": budget or {}}, **options)


def test_a_crash_after_every_step_repeats_no_call():
    script, moments = Script(["look"], ["look"], ["look"]), count()
    agent = script.agent(price=PRICE)
    agent.instructions(lambda: f"The time is {next(moments)}.")
    done = run(agent, crash_after=True)
    assert (done.result, done.crashes, len(script.limits)) == ("seen 3", 7, 4)
    assert [step.name for step in done.steps] == [*["scout.model", "look"] * 3, "scout.model"]
    assert (done.host.usage.tokens, done.host.usage.usd) == (4400, 0.008)


@pytest.mark.parametrize("reading", [datetime.now, time.time])
def test_a_prompt_that_holds_the_clocks_time_is_the_same_prompt_in_a_replay(reading):
    script = Script(["look"])
    agent = script.agent()

    def handler(ctx):
        return agent.run_sync(f"It is {reading()}.").output

    assert (start(handler, crash_after=True).result, len(script.limits)) == ("seen 1", 2)


async def by_iterating(agent):
    async with agent.iter("Go") as running:
        async for _ in running:
            pass
    return running.result.output


async def by_streaming(agent):
    async with agent.run_stream("Go") as running:
        return await running.get_output()


async def in_a_thread(agent):
    with ThreadPoolExecutor() as pool:
        return pool.submit(agent.run_sync, "Go").result().output


@pytest.mark.parametrize("way", [by_iterating, by_streaming, in_a_thread])
def test_every_way_of_running_an_agent_is_durable_and_paid_for(way):
    async def handler(ctx):
        return await way(agent)

    agent = (script := Script()).agent()
    done = start(handler, crash_after=True)
    assert (done.result, len(script.limits), done.host.usage.model_calls) == ("Go", 1, 1)


def test_parallel_runs_keep_their_own_results_in_whatever_order_they_start():
    async def handler(ctx):
        prompts.reverse()
        results = await asyncio.gather(*map(agent.run, prompts))
        ctx.sleep("1m")
        return {prompt: each.output for prompt, each in zip(prompts, results, strict=True)}

    agent, prompts = (script := Script()).agent(), ["a", "b"]
    assert (start(handler).result, len(script.limits)) == ({"a": "a", "b": "b"}, 2)


def test_outside_a_handler_the_agent_is_as_it_was():
    script = Script(["look"])
    assert (script.agent().run_sync("Go").output, script.limits) == ("seen 1", [None, None])


def declared():
    return "sent"


def raising(run: RunContext):
    if not run.tool_call_approved:
        raise ApprovalRequired
    return "sent"


def asking(run: RunContext):
    answer = run.deps.approval("Send?")
    return "sent" if answer else answer.note


async def asking_async(run: RunContext):
    return asking(run)


@pytest.mark.parametrize("send", [declared, raising, asking, asking_async])
def test_tools_wait_for_approval_side_by_side_and_the_model_is_told_of_a_rejection(send):
    script = Script(["send", "look", "send"])
    waiting = run(script.agent(Tool(send, name="send", requires_approval=send is declared)))
    assert (waiting.waiting_for.kind, waiting.waiting_for.others) == ("approval", 1)
    done = waiting.approve().reject("Too dear")
    assert (done.result.count("sent"), done.result.count("Too dear")) == (1, 1)
    assert (script.called, len(script.limits)) == (["look"], 2)


def test_an_approval_that_times_out_denies_the_call():
    tool = Tool(declared, requires_approval=True)
    waiting = run(Script(["declared"]).agent(tool, approval_timeout="1h"))
    assert waiting.approval.question == "May scout call declared?"
    assert "Nobody approved" in waiting.skip().result


@pytest.mark.parametrize("budget", [{"per_run": 100}, {"per_day": 6000}, {"usd_per_run": 0.012}])
def test_an_agent_stops_within_its_budget(budget):
    script = Script(*[["look"]] * 20)
    done = run(script.agent(price=PRICE), budget=budget)
    [(name, ceiling)] = budget.items()
    spent = done.host.usage.usd if "usd" in name else done.host.usage.tokens
    assert (done.status, "over the limit" in done.error) == ("failed", True)
    assert ceiling / 2 < spent <= ceiling or (ceiling, spent) == (100, 0)


def test_a_long_history_is_reserved_for_by_the_tokens_that_it_was_reported_to_take():
    def page():
        return "word " * 400

    script = Script(*[["page"]] * 10)
    options = {"budget": {"per_run": 15_000}, "settings": {"max_tokens": 100}, "crash_after": True}
    assert run(script.agent(page), **options).status == "succeeded"
    assert set(script.limits) == {100}


def test_a_picture_is_not_reserved_for_by_its_bytes():
    picture = BinaryContent(b"x" * 500_000, media_type="image/png")
    assert run(Script().agent(), ["What is this?", picture]).status == "succeeded"


def test_a_reply_that_rotas_own_limit_cut_short_gets_more_room_or_fails():
    script = Script(needs=5000)
    assert (run(script.agent()).result, script.limits) == ("Go", [4096, 16_384])
    assert "3,000 tokens a run" in run(script.agent(), budget={"per_run": 3000}).error


def test_under_a_dollar_budget_a_model_needs_a_price():
    budget = {"usd_per_day": 1}
    assert "no known price" in run(Script().agent(), budget=budget).error
    assert run(Script(name="gpt-4o-mini").agent(), budget=budget).host.usage.usd == 0.00021


def test_a_fallback_model_is_paid_for_at_its_dearest_price():
    cheap, dear = Script(name="gpt-4o-mini", failures=[429]), Script(name="gpt-4o")
    done = run(cheap.agent(model=FallbackModel(cheap.model, dear.model)))
    assert done.host.usage.usd == 0.0035


def test_a_replay_does_not_go_back_to_the_model_that_failed():
    first, second = Script(failures=[503]), Script()
    agent = first.agent(others=[ModelFallback(second.model)], models={"second": second.model})
    assert run(agent, crash_after=True).result == "Go"
    assert (len(first.limits), len(second.limits)) == (1, 1)


@pytest.mark.parametrize(
    ("status", "ending", "paid"), [(429, "succeeded", 1), (504, "succeeded", 2), (401, "failed", 0)]
)
def test_a_passing_failure_is_tried_again_and_paid_for_if_the_model_may_have_worked(
    status, ending, paid
):
    script = Script(failures=[status])
    script.model.client = SimpleNamespace(max_retries=2)
    done = run(script.agent())
    assert (done.status, done.host.usage.model_calls) == (ending, paid)
    assert script.model.client.max_retries == 0


@pytest.mark.parametrize(("code", "calls"), [(429, 3), ("invalid_api_key", 1)])
def test_an_error_under_http_200_is_the_error_that_it_is(code, calls):
    body = json.dumps({"error": {"code": code, "message": "Not now"}})
    with loopback(lambda _: (200, {"Content-Type": "application/json"}, body)) as server:
        model = OpenAIChatModel("mine", provider=OpenAIProvider(base_url=server.url, api_key="k"))
        done = run(Script().agent(model=model))
    assert (len(server.requests), done.host.usage.tokens) == (calls, 0)
    assert "Not now" in done.error


def test_a_result_that_is_not_json_fails_the_run():
    def handle():
        return object()

    assert "not JSON" in run(Script(["handle"]).agent(handle)).error
