from pydantic_ai import Agent

import rota


@rota.step
def low_stock() -> list[str]:
    """List the parts that are running out."""
    return ["hinge"]


@rota.step
def quote(part: str) -> float:
    """Get the price of a part."""
    return 1.25


@rota.step(approve=True)
def order(part: str, quantity: int) -> str:
    """Order a part."""
    return "placed"


@rota.handler("restock")
def restock(ctx: rota.Context) -> str:
    agent = Agent("openai-chat:gpt-4o", tools=[low_stock, quote, order])
    return agent.run_sync("Restock what is running out.").output
