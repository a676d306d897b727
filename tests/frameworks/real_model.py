"""Have a real model call a tool, in the `agent` handler and in LangGraph, under a budget.

The server is OpenAI-compatible and on this machine, such as Ollama or `llama-server --jinja`.
Each run is crashed after every step, so all its replies are also replayed.
"""

import argparse
import json
import os
import sys

import rota
from rota.adapters.models.openai import OpenAiModel
from rota.adapters.web import HttpWeb
from rota.testing import StandInHost, start
from scripts.local_aws import is_loopback
from tests.frameworks import agents

URL, PAGE = "https://shop.example/hinges", "There are 417 hinges in stock."
TASK = f"Fetch the page {URL} and tell me how many hinges are in stock."
AGENT = {"budget": {"per_run": 30_000}}


@rota.step
def fetch(url: str) -> str:
    """Fetch a web page by its URL."""
    return rota.current().fetch(url).text


def is_good(name, run):
    """A small model's answer may be poor, so only its call of the tool is asked for."""
    fetched, usage = [each.url for each in run.host.web.requests], run.host.usage
    print(f"{name}: {run.status} after {run.crashes} crashes, and fetched {fetched}")
    print(
        f"  {usage.model_calls} calls, {usage.tokens} tokens: {json.dumps(run.error or run.result)}"
    )
    is_paid_once = usage.model_calls == len(run.transcript)
    return run.status == "succeeded" and fetched == [URL] and is_paid_once


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the base URL, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--name", default="default", help="the model's name on that server")
    given = parser.parse_args()
    if not is_loopback(given.url):
        parser.error(f"url should be on this machine, not {given.url!r}")
    os.environ.update(agents.OFFLINE)
    options = {"agent": AGENT, "pages": {URL: PAGE}, "crash_after": True}
    host = StandInHost(model=OpenAiModel(HttpWeb(), given.url, given.name, None))
    graph = agents.langgraph(
        given.url.removesuffix("/v1"), [fetch], model=given.name, max_tokens=100
    )
    runs = {
        "agent": start("agent", config={"task": TASK, "max_tokens": 100}, host=host, **options),
        "LangGraph": start(lambda ctx: graph(TASK), **options),
    }
    verdicts = list(map(is_good, runs, runs.values()))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
