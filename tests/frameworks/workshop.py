"""The job that every framework's agent does: two tools that are steps, and a model's script."""

import json
import os
from pathlib import Path

import rota
from tests.frameworks import agents

TASK = "Restock the hinges."


@rota.step
def count(part: str) -> str:
    """Count the stock of a part.

    Args:
        part: Its name.
    """
    note("count")
    # As real results do, it differs each time.
    return f"3 left, as of {os.urandom(4).hex()}"


@rota.step(approve=True)
def order(part: str, quantity: int) -> str:
    """Order a part.

    Args:
        part: Its name.
        quantity: How many.
    """
    note("order")
    return "Placed as no. 7"


def note(tool):
    with Path("tools.log").open("a") as log:
        print(tool, file=log)


def tools_run():
    return log.read_text().split() if (log := Path("tools.log")).exists() else []


def script(body):
    """Frameworks put a tool's result in different places, so this looks for it anywhere."""
    told = json.dumps(body)
    if "3 left" not in told:
        return [("count", {"part": "hinge"})]
    if "no. 7" not in told and "Too dear" not in told:
        return [("order", {"part": "hinge", "quantity": 40})]
    answer = "Ordered." if "no. 7" in told else "Too dear, I hear."
    return [("final_answer", {"answer": answer})] if "final_answer" in told else answer


def handler_on(framework, url):
    run = getattr(agents, framework)(url, [count, order])
    return lambda ctx: run(TASK)


# A worker's process imports this as a user's module of handlers.
if framework := os.environ.get("FRAMEWORK"):
    rota.handler("restock")(handler_on(framework, os.environ["MODEL_URL"]))
