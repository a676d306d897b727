"""A full batch in one worker.

The worker function takes ten runs of one built-in handler at once, from a cold start, on moto and
loopback servers. A feed has 500 entries. This is the peak of its processes' memory together, in
which a shared page counts once. The target is three quarters of the default worker's memory.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.report import Row, at_most, size
from rota.ports.runtime import BATCH
from scripts import template
from scripts.emulator import moto_server
from scripts.local_aws import LocalAws, isolated
from tests.support.model_servers import PROTOCOLS
from tests.support.web import Received, loopback

ENTRIES = 500
_MACHINE = "arn:aws:states:us-east-1:123456789012:stateMachine:bench"
_ENTRY = (
    "<item><title>Firm {0} builds home batteries</title><link>https://example.com/{0}</link>"
    "<description>{1}</description><pubDate>gestern</pubDate></item>"
)
_MCP_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shop", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "stock", "inputSchema": {"type": "object"}}]},
}


def _respond(request: Received) -> tuple[int, dict[str, str], str]:
    as_json = {"Content-Type": "application/json"}
    if request.path == "/feed":
        texts = (" ".join(f"storage plant{n}x{word}" for word in range(20)) for n in range(ENTRIES))
        entries = "".join(_ENTRY.format(*each) for each in enumerate(texts))
        return 200, {}, f'<rss version="2.0"><channel>{entries}</channel></rss>'
    if request.path == "/mcp":
        if "id" not in (call := request.json() if request.body else {}):
            return 202 if call else 405, {}, ""
        result = _MCP_RESULTS.get(call["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        return 200, as_json, json.dumps({"jsonrpc": "2.0", "id": call["id"], **reply})
    if request.path == "/chat/completions":
        is_first = "tools" in (asked := request.json()) and len(asked["messages"]) <= 2
        fetch = [("1", "fetch", {"url": f"http://{request.headers['Host']}/page"})]
        return 200, as_json, json.dumps(PROTOCOLS["openai"]("Done.", fetch if is_first else []))
    return 200, {"Content-Type": "text/html"}, "<p>Batteries are in stock.</p>" * 1000


def _configs(url: str) -> dict[str, dict[str, Any]]:
    return {
        "discovery": {"sources": [f"{url}/feed"]},
        "digest": {},
        "report": {},
        "cleanup": {},
        "prompt": {"prompt": "What is new?"},
        "agent": {
            "task": f"Read {url}/page",
            "tools": ["fetch"],
            "mcp": {"shop": {"url": f"{url}/mcp"}},
        },
        "watch": {"url": f"{url}/page", "select": "p"},
        "webhook": {"url": f"{url}/page"},
        "command": {"run": "sleep 1"},
        "step-functions": {"arn": _MACHINE},
    }


@contextmanager
def _stack(name: str) -> Iterator[tuple[Mapping[str, str], str]]:
    with moto_server() as endpoint, loopback(_respond) as web:
        (aws := LocalAws(endpoint)).create_table(name)
        aws.client("stepfunctions").create_state_machine(
            name="bench",
            definition='{"StartAt": "A", "States": {"A": {"Type": "Succeed"}}}',
            roleArn="arn:aws:iam::123456789012:role/bench",
        )
        env = isolated(os.environ) | {
            "AWS_ENDPOINT_URL": endpoint,
            "POWERTOOLS_SERVICE_NAME": "bench",
            "ROTA_TABLE": name,
            "ROTA_QUEUE_URL": aws.create_queue(name),
            "ROTA_ALLOW_NETWORKS": "127.0.0.1/32",
            "ROTA_ALLOW_COMMANDS": "1",
            "ROTA_ALLOW_TARGETS": _MACHINE,
            "ROTA_HANDLER_MEMORY_MB": str(_default("HandlerMemoryMb")),
        }
        with patch.dict(os.environ, env, clear=True):
            yield env, web.url
        aws.client("dynamodb").delete_table(TableName=name)


def _default(parameter: str) -> int:
    return int(template.load()["Parameters"][parameter]["Default"])


def _call(method: str, path: str, body: object = None) -> Any:
    from rota.functions import api

    event = template.event("create-action") | {"rawPath": path, "body": json.dumps(body or {})}
    event["requestContext"]["http"] |= {"method": method, "path": path}
    if (reply := api.handler(event, None))["statusCode"] >= 300:
        raise RuntimeError(reply["body"])
    return json.loads(reply["body"])


def _peak(env: Mapping[str, str], names: list[str]) -> float:
    records = [{"messageId": name, "body": json.dumps({"actionId": name})} for name in names]
    handler = template.properties("WorkerFunction")["Handler"]
    command = [sys.executable, "-m", "scripts.call_handler", handler, "900"]
    quiet, peak = subprocess.DEVNULL, 0
    with psutil.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
    ) as worker:
        with worker.stdin:
            worker.stdin.write(json.dumps({"Records": records}).encode())
        while worker.poll() is None:
            with suppress(psutil.Error):
                tree = [worker, *worker.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
            time.sleep(0.05)
    return peak


def _batch_of(handler: str) -> float:
    names = [f"a{number}" for number in range(BATCH)]
    # A table for each, since moto goes through a whole table for every query.
    with _stack(handler) as (env, url):
        # With no model, discovery ranks by its own embeddings.
        model = {"provider": "openai", "name": "gpt-4o", "url": url}
        own = {} if handler == "discovery" else {"model": model}
        _call("POST", "/agents", {"id": "scout", "name": "Scout", "goal": "Home batteries", **own})
        task = {"scheduledType": handler, "schedule": "daily", **_configs(url)[handler]}
        for name in names:
            _call("POST", "/actions", {"id": name, "agentId": "scout", "taskConfig": task})
        peak = _peak(env, names)
        for name in names:
            (run,) = _call("GET", f"/actions/{name}/runs")["items"]
            if run["status"] != "succeeded" and not run["waitingFor"]:
                raise RuntimeError(f"a run of {handler} is {run['status']}: {run['error']}")
    return peak


def measure(peer: bool) -> list[Row]:
    most = 0.75 * _default("WorkerMemoryMb") * 2**20
    return [at_most(f"Ten runs of `{each}`", _batch_of(each), most, size) for each in _configs("")]
