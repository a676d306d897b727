"""Runs that a release left midway, and the fixtures made from them.

A release that brings a new format runs `python -m tests.stored.midway` once. Stored runs replay
the handlers here, so those must never change.
"""

import json
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass

from rota import TryAgain, handler
from rota.adapters.aws.dynamodb import DynamoDbStore
from rota.ports.store import FORMAT
from rota.ports.web import Response
from tests.stored.sample import HERE
from tests.support.web import loopback
from tests.support.world import World

MACHINE = "arn:aws:states:us-east-1:123456789012:stateMachine:etl"
SETTINGS = {"allow_commands": True, "allow_targets": (MACHINE,)}
MODEL = {
    "provider": "openai",
    "name": "stand-in",
    "url": "https://model.test/v1",
    "price": {"input": 1, "output": 1},
}
INBOX = {"webhook": "https://inbox.test/"}

# All that the handlers and the outside world have been made to do.
done = []


def do(*what):
    done.append(" ".join(map(str, what)))
    return done[-1]


class Customer:
    def __init__(self, name):
        self.name = name

    def draft(self):
        return do("draft", self.name)


@dataclass
class Order:
    part: str
    quantity: int


@handler("midway-steps")
def steps(ctx):
    def outer(name):
        return [ctx.step("inner", do, "inner", name, n) for n in range(2)]

    def note(n):
        ctx.memory.setdefault("seen", []).append(n)
        ctx.memory["count"] = ctx.memory.get("count", 0) + 1
        return do("note", n)

    def order(part) -> Order:
        do("order", part)
        return Order(part, 2)

    results = [ctx.step("plain", do, "plain", n) for n in (1, 1, 2)]
    results += [ctx.step("closure", lambda: do("closure", name)) for name in "ab"]  # noqa: B023
    results += [ctx.step("bound", each.draft) for each in map(Customer, ("ann", "bo"))]
    results += [ctx.step("object", Customer.draft, each) for each in map(Customer, ("cy", "di"))]
    results += [ctx.step("outer", outer, name) for name in "xy"]
    results += [ctx.step("note", note, n) for n in range(3)]
    results.append(ctx.step("ship", lambda o: do("ship", o.part), ctx.step("order", order, "bolt")))
    ctx.sleep("1m")
    results.append(ctx.ask("Sum up", data=results))
    ctx.deliver("Summary", results[-1])
    if ctx.approval("Go on?", data=results):
        results += [ctx.step("closure", lambda: do("closure", name)) for name in "c"]  # noqa: B023
        ctx.sleep("1m")
        results.append(ctx.step("plain", do, "plain", 1))
    return results


@handler("midway-nested")
def nested(ctx):
    def ask(name):
        first = ctx.step("before", lambda: do("before", name))
        return [first, bool(ctx.approval(f"May {name}?")), ctx.step("after", do, "after", name)]

    return [ctx.step("earlier", lambda: do("earlier")), ctx.step("ask", ask, "ann")]


@handler("midway-retry")
def retry(ctx):
    def work(n):
        if n == 2 and ctx.attempt == 1:
            raise TryAgain("busy", after=600)
        return do("work", n, ctx.step_key)

    return [ctx.step("work", lambda: work(n)) for n in range(4)]  # noqa: B023


@handler("midway-failed")
def failed(ctx):
    def count():
        ctx.memory["count"] = ctx.memory.get("count", 0) + 1
        return do("count")

    def last():
        if "mended" not in done:
            raise RuntimeError("not yet")
        return do("last")

    return [ctx.step("count", count), ctx.step("last", last)]


@handler("midway-pydantic")
def shop(ctx):
    from pydantic_ai import Agent, Tool
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from rota.pydantic_ai import RotaDurability

    async def respond(messages, info):
        turn = len(messages) // 2
        do("model", turn)
        parts = [ToolCallPart("look", {}, "c0"), ToolCallPart("buy", {"n": 2}, "c1")]
        part = [*parts, TextPart("Bought")][turn]
        return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=10))

    def look():
        return do("look")

    def buy(n: int):
        return do("buy", n)

    tools = [look, Tool(buy, requires_approval=True)]
    durability = RotaDurability(price={"input": 1, "output": 1})
    agent = Agent(FunctionModel(respond), name="shop", tools=tools, capabilities=[durability])
    return agent.run_sync("Restock").output


@handler("midway-spend")
def spend(ctx):
    with ctx.spend(input_tokens=400, output_tokens=400) as call:
        call.used(input_tokens=400, output_tokens=400)
    return do("spend")


@handler("midway-pooled")
def pooled(ctx):
    return do("pooled", ctx.action_id)


def _web(request):
    """The status, headers and JSON of a reply. Some things go well only once they are mended."""
    is_mended = "mended" in done
    if "engine.test" in request.url:
        if request.method == "GET":
            return 200, {}, {"status": "succeeded" if is_mended else "running"}
        do("start workflow")
        return 202, {"location": "/runs/1"}, {}
    if "model.test" not in request.url:
        do("deliver", json.loads(request.body)["markdown"].partition("\n")[0])
        return 200, {}, {}
    body = json.loads(request.body)
    message = {"role": "assistant", "content": "All is well."}
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        call = {"name": "memory", "arguments": '{"key": "price", "value": "3"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "c", "function": call}]}
    elif body.get("tools") and not is_mended:
        return 429, {"retry-after": "600"}, {}
    do("reply to", body["messages"][-1]["role"])
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return 200, {}, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}


def _step_functions(request):
    execution = MACHINE.replace("stateMachine", "execution") + ":one"
    reply = {"executionArn": execution, "startDate": 0, "type": "STANDARD"}
    if request.headers["x-amz-target"].endswith("StartExecution"):
        do("start execution")
    status = {"status": "SUCCEEDED", "output": "7"} if "mended" in done else {"status": "RUNNING"}
    return 200, {}, json.dumps(reply | status)


@contextmanager
def outside(monkeypatch):
    def send(_, request):
        status, headers, body = _web(request)
        return Response(
            status=status, url=request.url, headers=headers, body=json.dumps(body).encode()
        )

    done.clear()
    monkeypatch.setattr("rota.adapters.web.HttpWeb.send", send)
    with loopback(_step_functions) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SFN", server.url)
        yield


def fill(world):
    agent = {"model": MODEL, "deliver": INBOX, "budget": {"usdPerDay": 1}}
    world.call("POST", "/agents", {"id": "worker", **agent})
    world.call("POST", "/agents", {"id": "poor", "model": MODEL, "budget": {"usdPerDay": 0.001}})
    world.call("POST", "/pools", {"id": "one", "concurrency": 1})

    def start(name, type, config=None, **body):
        world.create(name, "manual", type=type, config=config, body=body)
        world.call("POST", f"/actions/{name}/trigger")

    for name in ("steps", "nested", "retry", "failed", "pydantic"):
        start(name, f"midway-{name}", agentId="worker")
    start("agent", "agent", {"task": "Check.", "tools": ["memory"]}, agentId="worker")
    start("webhook", "webhook", {"url": "https://engine.test/start", "poll": True})
    start("machine", "step-functions", {"arn": MACHINE})
    start("spend", "midway-spend", agentId="poor")
    documents = [
        {"kind": "action", "id": "applied", "type": "command", "schedule": "manual"}
        | {"config": {"run": "echo applied"}}
    ]
    filed = [{"file": "cron.yaml", "document": each} for each in documents]
    world.call("POST", "/apply", {"project": "cron", "documents": filed})
    start("command", "command", {"run": ["echo", "hello"]})
    world.run_for("130s")
    for name in ("holder", "first", "second"):
        start(name, "midway-pooled", pool="one")
        world.claims()
        world.advance("1s")


def write_fixtures():
    import pytest

    from scripts.emulator import moto_server
    from scripts.local_aws import LocalAws, isolated

    stem = f"format-{FORMAT}-midway"
    with moto_server() as endpoint, pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in isolated({}).items():
            monkeypatch.setenv(name, value)
        aws = LocalAws(endpoint)
        aws.create_table("midway")
        client = aws.client("dynamodb")
        stores = {"sqlite": None, "dynamodb": DynamoDbStore(client, "midway")}
        worlds = {name: World(store, **SETTINGS) for name, store in stores.items()}
        for name, world in worlds.items():
            with outside(monkeypatch):
                fill(world)
            actions = [each["id"] for each in world.items("/actions")]
            said = {
                "now": world.clock.now().isoformat(),
                "done": done,
                "runs": {action: world.runs(action) for action in actions},
            }
            (HERE / f"{stem}.{name}.replies.json").write_text(json.dumps(said) + "\n")
        items = client.scan(TableName="midway")["Items"]
    (HERE / f"{stem}.dynamodb.jsonl").write_text("".join(json.dumps(each) + "\n" for each in items))
    with closing(sqlite3.connect(HERE / f"{stem}.sqlite")) as copy:
        worlds["sqlite"].store._db.backup(copy)


if __name__ == "__main__":
    write_fixtures()
