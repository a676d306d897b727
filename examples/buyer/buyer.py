"""A pydantic-ai agent that finds what is running out, gets quotes, and orders once you approve."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.request import Request, urlopen

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rota import Context, handler
from rota.pydantic_ai import RotaDurability


class Config(BaseModel):
    url: str


@dataclass
class Shop:
    url: str
    rota: Context

    def call(self, path: str, **body: object) -> Any:
        # The key stays the same if a crash makes this tool call run again.
        headers = {"Content-Type": "application/json", "Idempotency-Key": self.rota.step_key}
        request = Request(self.url + path, json.dumps(body).encode(), headers)
        with urlopen(request, timeout=60) as reply:
            return json.load(reply)


def low_stock(run: RunContext[Shop]) -> Any:
    """The parts that are running out."""
    return run.deps.call("/stock")


def quote(run: RunContext[Shop], part: str) -> Any:
    """The supplier's price for one of a part, in dollars."""
    return run.deps.call("/quote", part=part)


def order(run: RunContext[Shop], part: str, quantity: int) -> Any:
    """Order from the supplier."""
    return run.deps.call("/order", part=part, quantity=quantity)


@handler("restock")
def restock(ctx: Context, config: Config) -> str:
    provider = OpenAIProvider(base_url=f"{config.url}/v1", api_key="unused")
    agent = Agent(
        OpenAIChatModel("gpt-4o", provider=provider, settings={"max_tokens": 500}),
        name="buyer",
        deps_type=Shop,
        tools=[low_stock, quote],
        capabilities=[RotaDurability(approval_timeout="2d")],
    )
    agent.tool(order, requires_approval=True)
    return agent.run_sync("Restock what is running out.", deps=Shop(config.url, ctx)).output
